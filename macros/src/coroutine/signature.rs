//! The ramp's signature: its result, and the lifetime that every argument must outlive.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericParam, Lifetime, LifetimeParam, ReceiverKind, ReturnType, Signature, Token, Type,
    TypeParamBound, WherePredicate, parse_quote_spanned,
};

use super::config::Config;
use super::macro_call::mentions;
use super::parameters::is_cfg;
use crate::options::generated;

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
    if let Type::Never(_) = ungrouped(ty) {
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
pub(super) fn make_ramp(sig: &mut Signature, config: &Config) -> ResultType {
    let span = generated(sig.ident.span());
    sig.asyncness = None;
    let fresh = name_elided_lifetimes(sig);
    let result = result_type(&sig.output, &config.dunlin.at(span));
    let written = &result.written;
    let future = if config.elide {
        // This `impl` belongs to edition 2024, so it captures every lifetime.
        let send = (config.send).then(|| quote_spanned!(span=> + ::core::marker::Send));
        quote_spanned!(span=> impl ::core::future::Future<Output = #written> #send)
    } else {
        let (frame, lifetime) = (config.frame_type(span), frame_lifetime(sig, &fresh, span));
        quote_spanned!(span=> #frame<#lifetime, #written>)
    };
    sig.output = ReturnType::Type(Token![->](span), Box::new(Type::Verbatim(future)));
    result
}

/// Gives each elided lifetime in the parameters a name of its own, and resolves those in the result
/// by the usual rules. One shared name would not do, since `&mut &str` is invariant.
fn name_elided_lifetimes(sig: &mut Signature) -> Vec<Lifetime> {
    let (mut fresh, mut seen) = (Vec::new(), Vec::new());
    let mut of_receiver = None;
    for input in &mut sig.inputs {
        let mut visitor = Lifetimes(|lifetime: &mut Lifetime| {
            if lifetime.ident == "_" {
                *lifetime = Lifetime::new(
                    &format!("'dunlin_{}", fresh.len()),
                    generated(lifetime.span()),
                );
                fresh.push(lifetime.clone());
            }
            seen.push(lifetime.clone());
        });
        match input {
            FnArg::Typed(typed) => visitor.visit_type_mut(&mut typed.ty),
            FnArg::Receiver(receiver) => {
                match &mut receiver.kind {
                    ReceiverKind::Reference(and, lifetime, _) => visitor.reference(and, lifetime),
                    ReceiverKind::Typed(_, ty) => visitor.visit_type_mut(ty),
                    _ => {}
                }
                of_receiver = seen.first().cloned();
            }
        }
    }

    seen.dedup_by(|a, b| a.ident == b.ident);
    if let Some(source) = of_receiver.or_else(|| seen.pop().filter(|_| seen.is_empty())) {
        let resolve = |lifetime: &mut Lifetime| {
            if lifetime.ident == "_" {
                *lifetime = source.clone();
            }
        };
        Lifetimes(resolve).visit_return_type_mut(&mut sig.output);
    }
    for lifetime in &fresh {
        declare(sig, lifetime);
    }
    fresh
}

/// Chooses the lifetime of the frame, and bounds the arguments by it.
///
/// The macro cannot see the generics of an enclosing `impl` or trait, so the bounds name whole
/// argument types. They depend on nothing but the signature, so a trait and its `impl`s agree. The
/// function's own type parameters are bounded too, since an exit may carry values of them.
fn frame_lifetime(sig: &mut Signature, fresh: &[Lifetime], span: Span) -> Lifetime {
    let type_params: Vec<_> = (sig.generics.type_params())
        .filter(|param| !param.attrs.iter().any(is_cfg))
        .map(|param| param.ident.clone())
        .collect();

    // A sole borrow of all those types needs no bound, which keeps the function higher-ranked.
    if let ([sole], 1) = (fresh, sig.inputs.len())
        && outer_borrow(&sig.inputs[0]).is_some_and(|outer| outer.ident == sole.ident)
        && (type_params.chunks(1)).all(|param| mentions(sig.inputs.to_token_stream(), param))
    {
        return sole.clone();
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
        let mut unnameable = typed.attrs.iter().any(is_cfg);
        for_each_impl_trait(&mut typed.ty, |opaque| {
            if let Type::ImplTrait(inner) = opaque {
                inner
                    .bounds
                    .insert(0, TypeParamBound::Lifetime(frame.clone()));
            }
            *opaque = Type::Verbatim(quote_spanned!(span=> (#opaque)));
            unnameable = true;
        });
        some_type_is_unnameable |= unnameable;
        let ty = &typed.ty;
        match ungrouped(ty) {
            _ if unnameable => {}
            // Without brackets, the `for<..>` of a function pointer would bind the whole predicate.
            Type::FnPtr(_) => outliving.push(quote_spanned!(span=> (#ty,))),
            // And `where <T>` would begin a list of generics.
            Type::Path(path) if path.qself.is_some() => {
                outliving.push(quote_spanned!(span=> (#ty,)))
            }
            _ => outliving.push(ty.to_token_stream()),
        }
    }
    if some_type_is_unnameable {
        outliving.extend(
            sig.generics
                .lifetimes()
                .map(|p| p.lifetime.to_token_stream()),
        );
    }

    declare(sig, &frame);
    let bound = |subject| -> WherePredicate { parse_quote_spanned!(span=> #subject: #frame) };
    let predicates = &mut sig.generics.make_where_clause().predicates;
    predicates.extend(outliving.into_iter().map(bound));
    frame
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
    match ungrouped(ty) {
        Type::Reference(reference) => reference.lifetime.as_ref(),
        _ => None,
    }
}

fn declare(sig: &mut Signature, lifetime: &Lifetime) {
    let position = sig.generics.lifetimes().count();
    let param = GenericParam::Lifetime(LifetimeParam::new(lifetime.clone()));
    sig.generics.params.insert(position, param);
}

pub(super) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        _ => ty,
    }
}

/// Visits the lifetimes that belong to the signature, with `'_` filled in for a bare `&`.
struct Lifetimes<F>(F);

impl<F: FnMut(&mut Lifetime)> Lifetimes<F> {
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
