//! The ramp's signature: its result, and the lifetime that every argument must outlive.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::token::Paren;
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericParam, Lifetime, LifetimeParam, ReceiverKind, ReturnType, Signature, Token, Type,
    TypeParamBound, TypeParen, TypePath,
};

use super::config::Config;
use super::macro_call::mentions;
use crate::fragments::is_punct;
use crate::span::generated;

pub(crate) struct ResultType {
    /// As a generic argument in the signature.
    written: TokenStream,
    /// As a type in the body, with `_` for each `impl Trait`.
    pub(crate) inferable: TokenStream,
}

pub(crate) fn result_type(output: &ReturnType, dunlin: &TokenStream) -> ResultType {
    let plain = |written: TokenStream| ResultType {
        inferable: written.clone(),
        written,
    };
    let ReturnType::Type(_, ty) = output else {
        return plain(quote!(()));
    };
    if let Type::Never(_) = unbracketed(ty) {
        return plain(quote!(#dunlin::frame::__expansion::Never));
    }
    let mut inferable = (**ty).clone();
    for_each_impl_trait(&mut inferable, |opaque| {
        *opaque = Type::Verbatim(Token![_](opaque.span()).to_token_stream());
    });
    ResultType {
        written: ty.to_token_stream(),
        inferable: inferable.to_token_stream(),
    }
}

/// Turns the signature of an `async fn` into that of its ramp.
pub(super) fn of_ramp(mut sig: Signature, config: &Config) -> TokenStream {
    let span = generated(sig.ident.span());
    // rustc suggests a missing bound at the end of what is generated, so put that where one would go.
    let end = generated(last_span(sig.to_token_stream()));
    let fresh = name_elided_lifetimes(&mut sig);
    let written = result_type(&sig.output, &config.dunlin.at(span)).written;
    sig.asyncness = None;
    sig.output = ReturnType::Default;
    let clause = sig.generics.where_clause.take();
    let predicates = clause.iter().flat_map(|clause| &clause.predicates);
    let (future, bounds) = if config.elide {
        // This `impl` belongs to edition 2024, so it captures every lifetime.
        let send = (config.send).then(|| quote_spanned!(span=> + ::core::marker::Send));
        let future = quote_spanned!(span=> impl ::core::future::Future<Output = #written> #send);
        (future, TokenStream::new())
    } else {
        let (lifetime, bounds) = frame_lifetime(&mut sig, &fresh, span, end);
        let frame = config.frame_type(span);
        let mut future = quote_spanned!(end=> #frame<#lifetime, #written>);
        let projecting = projecting_types(&mut sig);
        if !projecting.is_empty() {
            let dunlin = config.dunlin.at(span);
            future = quote_spanned! {end=>
                #dunlin::frame::__expansion::Holding<#lifetime, (#(#projecting,)*), #future>
            };
        }
        (future, bounds)
    };
    let predicates = quote_spanned!(span=> #(#predicates,)* #bounds);
    let keyword = (!predicates.is_empty()).then(|| Token![where](end));
    quote_spanned!(span=> #sig -> #future #keyword #predicates)
}

/// The span of the last token, but for a trailing comma.
fn last_span(tokens: TokenStream) -> Span {
    let last = tokens.into_iter().filter(|t| !is_punct(t, ',')).last();
    last.map_or_else(Span::call_site, |token| token.span())
}

/// Gives each elided lifetime in the parameters a name of its own. One shared name would not do,
/// since `&mut &str` is invariant.
///
/// If the parameters have only one lifetime, the result's elided ones take it, even where rustc would
/// refuse to choose. Any other choice is left to rustc, which makes it as for the `async fn`.
fn name_elided_lifetimes(sig: &mut Signature) -> Vec<Lifetime> {
    let (mut fresh, mut seen) = (Vec::new(), Vec::new());
    let mut visitor = Lifetimes(|lifetime: &mut Lifetime| {
        if lifetime.ident == "_" {
            let name = format!("'dunlin_{}", fresh.len());
            *lifetime = Lifetime::new(&name, generated(lifetime.span()));
            fresh.push(lifetime.clone());
        }
        seen.push(lifetime.clone());
    });
    for input in &mut sig.inputs {
        visitor.parameter(input);
    }
    seen.dedup_by(|a, b| a.ident == b.ident);
    if let [sole] = &seen[..] {
        let resolve = |lifetime: &mut Lifetime| {
            if lifetime.ident == "_" {
                *lifetime = sole.clone();
            }
        };
        Lifetimes(resolve).visit_return_type_mut(&mut sig.output);
    }
    for lifetime in &fresh {
        declare(sig, lifetime);
    }
    fresh
}

/// Chooses the lifetime of the frame, and gives the predicates that bound the arguments by it.
///
/// The macro cannot see the generics of an enclosing `impl` or trait, so the bounds name whole
/// argument types. They depend on nothing but the signature, so a trait and its `impl`s agree. The
/// function's own type parameters are bounded too, since an exit may carry values of them.
fn frame_lifetime(
    sig: &mut Signature,
    fresh: &[Lifetime],
    span: Span,
    end: Span,
) -> (Lifetime, TokenStream) {
    let type_params = Vec::from_iter(sig.generics.type_params().map(|param| param.ident.clone()));

    // A sole borrow of all those types needs no bound, which keeps the function higher-ranked.
    if let ([sole], 1) = (fresh, sig.inputs.len())
        && outer_borrow(&sig.inputs[0]).is_some_and(|outer| outer.ident == sole.ident)
        && (type_params.chunks(1)).all(|param| mentions(sig.inputs.to_token_stream(), param))
    {
        return (sole.clone(), TokenStream::new());
    }

    let frame = Lifetime::new("'dunlin_frame", span);
    let mut outliving: Vec<_> = type_params.iter().map(ToTokens::to_token_stream).collect();
    let mut some_type_is_unnameable = false;
    for input in &mut sig.inputs {
        if let Some(outer) = outer_borrow(input) {
            outliving.push(outer.to_token_stream());
            continue;
        }
        let FnArg::Typed(typed) = input else {
            outliving.push(match input {
                FnArg::Receiver(syn::Receiver {
                    kind: ReceiverKind::Typed(_, ty),
                    ..
                }) => ty.to_token_stream(),
                _ => quote_spanned!(span=> Self),
            });
            continue;
        };
        let ty = &mut *typed.ty;
        if bound_impl_traits(ty, &frame) {
            some_type_is_unnameable = true;
            continue;
        }
        outliving.push(match unbracketed(ty) {
            // Without brackets, the `for<..>` of a function pointer would bind the whole predicate,
            // and `where <T>` would begin a list of generics.
            Type::FnPtr(_) | Type::Path(TypePath { qself: Some(_), .. }) => {
                quote_spanned!(span=> (#ty,))
            }
            _ => ty.to_token_stream(),
        });
    }
    if some_type_is_unnameable {
        let lifetimes = sig.generics.lifetimes();
        outliving.extend(lifetimes.map(|param| param.lifetime.to_token_stream()));
    }

    declare(sig, &frame);
    let bounds = quote_spanned!(end=> #(#outliving: 'dunlin_frame),*);
    (frame, bounds)
}

/// Makes each `impl Trait` in a type outlive the frame, and says whether there is one.
fn bound_impl_traits(ty: &mut Type, frame: &Lifetime) -> bool {
    let mut found = false;
    for_each_impl_trait(ty, |opaque| {
        if let Type::ImplTrait(inner) = opaque {
            (inner.bounds).insert(0, TypeParamBound::Lifetime(frame.clone()));
        }
        *opaque = Type::Paren(TypeParen {
            attrs: Vec::new(),
            paren_token: Paren(frame.span()),
            elem: Box::new(opaque.clone()),
        });
        found = true;
    });
    found
}

/// The types of the parameters that own a value of an associated type, and that can be named.
fn projecting_types(sig: &mut Signature) -> Vec<TokenStream> {
    let owned = (sig.inputs.iter_mut()).filter(|input| outer_borrow(input).is_none());
    let types = owned.filter_map(|input| {
        let FnArg::Typed(typed) = input else {
            return None;
        };
        let mut can_be_named = true;
        for_each_impl_trait(&mut typed.ty, |_| can_be_named = false);
        (can_be_named && has_an_associated_type(&mut typed.ty)).then(|| typed.ty.to_token_stream())
    });
    types.collect()
}

/// Whether a path in the type goes on from a type: `<T>::A`, or `T::A` with a capital `T`.
fn has_an_associated_type(ty: &mut Type) -> bool {
    struct Search(bool);

    impl VisitMut for Search {
        fn visit_type_path_mut(&mut self, ty: &mut TypePath) {
            let segments = &ty.path.segments;
            self.0 |= ty.qself.is_some()
                || segments.len() > 1
                    && (segments[0].ident.to_string()).starts_with(char::is_uppercase);
            visit_mut::visit_type_path_mut(self, ty);
        }
    }

    let mut search = Search(false);
    search.visit_type_mut(ty);
    search.0
}

/// The first parameter that plainly is not `'static`. rustc finds any other.
pub(super) fn first_borrow(sig: &Signature) -> Option<&FnArg> {
    let is_bounded =
        |it: &LifetimeParam| !it.bounds.is_empty() || sig.generics.where_clause.is_some();
    sig.inputs.iter().find(|&input| {
        let mut borrows = false;
        let mut visitor = Lifetimes(|lifetime: &mut Lifetime| {
            let mut declared = sig.generics.lifetimes();
            let is_free =
                |it: &LifetimeParam| it.lifetime.ident == lifetime.ident && !is_bounded(it);
            borrows |= lifetime.ident == "_" || declared.any(is_free);
        });
        visitor.parameter(&mut input.clone());
        borrows
    })
}

/// The lifetime of a parameter that is a reference. All that it refers to outlives that.
fn outer_borrow(input: &FnArg) -> Option<&Lifetime> {
    let ty = match input {
        FnArg::Typed(typed) => &typed.ty,
        FnArg::Receiver(receiver) => match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, _) => return lifetime.as_ref(),
            ReceiverKind::Typed(_, ty) => ty,
            _ => return None,
        },
    };
    match unbracketed(ty) {
        Type::Reference(reference) => reference.lifetime.as_ref(),
        _ => None,
    }
}

fn declare(sig: &mut Signature, lifetime: &Lifetime) {
    let position = sig.generics.lifetimes().count();
    let param = GenericParam::Lifetime(LifetimeParam::new(lifetime.clone()));
    sig.generics.params.insert(position, param);
}

fn unbracketed(ty: &Type) -> &Type {
    match ty {
        Type::Paren(paren) => unbracketed(&paren.elem),
        _ => ty,
    }
}

/// Visits the lifetimes that belong to the signature, with `'_` filled in for a bare `&`.
struct Lifetimes<F>(F);

impl<F: FnMut(&mut Lifetime)> Lifetimes<F> {
    fn parameter(&mut self, input: &mut FnArg) {
        match input {
            FnArg::Typed(typed) => self.visit_type_mut(&mut typed.ty),
            FnArg::Receiver(receiver) => match &mut receiver.kind {
                ReceiverKind::Reference(and, lifetime, _) => self.reference(and, lifetime),
                ReceiverKind::Typed(_, ty) => self.visit_type_mut(ty),
                _ => {}
            },
        }
    }

    fn reference(&mut self, and: &Token![&], lifetime: &mut Option<Lifetime>) {
        (self.0)(lifetime.get_or_insert_with(|| Lifetime::new("'_", and.span)));
    }
}

impl<F: FnMut(&mut Lifetime)> VisitMut for Lifetimes<F> {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        (self.0)(lifetime);
    }

    fn visit_type_reference_mut(&mut self, ty: &mut syn::TypeReference) {
        self.reference(&ty.and_token, &mut ty.lifetime);
        self.visit_type_mut(&mut ty.elem);
    }

    // `fn(&T)`, `Fn(&T)` and array lengths have elision scopes of their own.
    fn visit_type_fn_ptr_mut(&mut self, _: &mut syn::TypeFnPtr) {}

    fn visit_parenthesized_generic_arguments_mut(
        &mut self,
        _: &mut syn::ParenthesizedGenericArguments,
    ) {
    }

    fn visit_expr_mut(&mut self, _: &mut syn::Expr) {}
}

/// Visits each outermost `impl Trait` in a type.
fn for_each_impl_trait(ty: &mut Type, visit: impl FnMut(&mut Type)) {
    struct ImplTraits<F>(F);

    impl<F: FnMut(&mut Type)> VisitMut for ImplTraits<F> {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => (self.0)(ty),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }

        fn visit_expr_mut(&mut self, _: &mut syn::Expr) {}
    }

    ImplTraits(visit).visit_type_mut(ty);
}
