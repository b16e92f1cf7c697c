//! `#[coroutine]`: parsing the input, and putting the pieces of the output together.
//!
//! ```text
//! fn f<'dunlin_frame>(x: X) -> Frame<'dunlin_frame, T> where X: 'dunlin_frame {
//!     let arguments = (x,);
//!     let body = move |claim, scope| async move {
//!         let next;
//!         'exit: {
//!             let (x,) = claim.take();
//!             return { /* the user's block, rewritten */ };
//!         }
//!         scope.exit(next).await
//!     };
//!     unsafe { ramp(arguments, body) }
//! }
//! ```

mod address;
mod config;
mod exit;
mod macro_call;
mod parameters;
mod rewrite;
mod signature;

use proc_macro2::{Literal, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::VisitMut;
use syn::{
    AttrStyle, Attribute, Block, Error, Receiver, ReceiverKind, Result, Signature, TraitItemFn,
    Visibility,
};

use self::config::Config;
use self::parameters::Parameters;
use self::rewrite::Rewriter;
use self::signature::ResultType;
pub(crate) use self::signature::result_type;
use crate::fragments::Fragments;
use crate::options::generated;

/// A free function, a method, or a trait's method with or without a body.
struct Function {
    attrs: Vec<Attribute>,
    vis: Visibility,
    sig: Signature,
    block: Option<Block>,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut attrs = Attribute::parse_outer(input)?;
        let vis = input.parse()?;
        let start = input.span();
        if !(input.fork().parse::<Signature>()).is_ok_and(|sig| sig.asyncness.is_some()) {
            let message = "`#[coroutine]` goes on an `async fn`; in a trait or an `impl`, put it \
                           on each method";
            return Err(Error::new(start, message));
        }
        let mut function: TraitItemFn = input.parse()?;
        Fragments.visit_trait_item_fn_mut(&mut function);
        attrs.extend(function.attrs);
        Ok(Self {
            attrs,
            vis,
            sig: function.sig,
            block: function.default,
        })
    }
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let config = Config::parse(options.clone())?;
    let Function {
        mut attrs,
        vis,
        mut sig,
        block,
    } = syn::parse2(item)?;
    make_outer(&mut attrs);

    // Macros such as `#[instrument]` must see the `async fn` and not the ramp, so go after them.
    if !config.deferred && attrs.iter().any(may_be_a_macro) {
        let dunlin = config.dunlin.at(Span::call_site());
        let block = block.map_or_else(|| quote!(;), |block| quote!(#block));
        return Ok(quote!(#(#attrs)* #[#dunlin::coroutine(__deferred, #options)] #vis #sig #block));
    }

    let result = signature::make_ramp(&mut sig, &config);
    let ramp = match block {
        Some(block) => {
            let statements = ramp(&mut sig, block, &result, &config);
            quote!({ #statements })
        }
        None => quote!(;),
    };
    let quiet = quote! {
        #[allow(
            mismatched_lifetime_syntaxes,
            clippy::diverging_sub_expression,
            clippy::extra_unused_lifetimes,
            clippy::multiple_bound_locations,
            clippy::no_effect_underscore_binding,
            clippy::type_repetition_in_bounds,
            clippy::used_underscore_binding
        )]
    };
    Ok(quote!(#quiet #(#attrs)* #vis #sig #ramp))
}

/// Moves `#![..]` from a function's block to the function.
pub(crate) fn make_outer(attrs: &mut [Attribute]) {
    for attr in attrs {
        attr.style = AttrStyle::Outer;
    }
}

fn may_be_a_macro(attr: &Attribute) -> bool {
    const COMMON: [&str; 6] = ["doc", "inline", "cold", "allow", "expect", "must_use"];
    !COMMON.iter().any(|name| attr.path().is_ident(name))
}

/// A dead `return` that gives an `async` block its type before the user's `return`s and `?`s, which
/// can then coerce to it.
pub(crate) fn result_hint(ty: &TokenStream, span: Span) -> TokenStream {
    quote_spanned! {span=>
        #[allow(unreachable_code)]
        if let ::core::option::Option::Some(__result) = ::core::option::Option::None::<#ty> {
            return __result;
        }
    }
}

/// The statements of the ramp.
fn ramp(sig: &mut Signature, block: Block, result: &ResultType, config: &Config) -> TokenStream {
    let span = generated(sig.ident.span());
    let dunlin = config.dunlin.at(span);
    let support = quote_spanned!(span=> #dunlin::frame::__expansion);
    let parameters = Parameters::take_from(sig, config, span);
    let body = body(sig, block, &parameters, result, config);
    let pack = &parameters.pack;

    if parameters.captured {
        return quote!(#pack #body);
    }
    if config.elide {
        let align = config.align.map(Literal::usize_unsuffixed);
        let align = align.map(|align| quote!(#[repr(align(#align))]));
        return quote_spanned! {span=>
            #pack
            let __body = #support::elided_body(&__arguments, move |__claim| #body);
            {
                #align
                struct Align;
                unsafe { #support::Elided::<_, _, _, Align>::new(__arguments, __body) }
            }
        };
    }

    let align = config.align.unwrap_or(1);
    let source = match &config.allocator {
        Some(allocator) => quote_spanned!(span=> || &#allocator),
        None => quote_spanned!(span=> #support::pool),
    };
    let ramp = match config.send {
        true => quote_spanned!(span=> ramp),
        false => quote_spanned!(span=> local_ramp),
    };
    quote_spanned! {span=>
        #pack
        let __body = #support::body(&__arguments, move |__claim, __scope| #body);
        let __source = #source;
        unsafe { #support::#ramp::<#align, _, _, _, _, _>(__source, __arguments, __body) }
    }
}

/// The `async` block.
fn body(
    sig: &Signature,
    mut block: Block,
    parameters: &Parameters,
    result: &ResultType,
    config: &Config,
) -> TokenStream {
    let span = generated(sig.ident.span());
    let dunlin = config.dunlin.at(span);
    let support = quote_spanned!(span=> #dunlin::frame::__expansion);
    let ty = &result.inferable;
    let found = Rewriter::rewrite(&mut block, sig, ty, config);
    let unpack = &parameters.unpack;

    let mut run = quote_spanned! {span=>
        #unpack
        let __result: #ty = #block;
        #[allow(unreachable_code)]
        return __result;
    };
    if found.addresses {
        run = address::enclose(run, config, span);
    }
    if found.exits {
        let frame = config.frame_type(span);
        run = quote_spanned! {span=>
            use #support::PlaceInFrame as _;
            let __next: #frame<'_, #ty>;
            'exit: { #run }
            #[allow(unreachable_code)]
            return __scope.exit(__next).await;
        };
    }
    let links = (found.links).then(|| quote_spanned!(span=> use #support::PollAsUsual as _;));
    let hint = result_hint(ty, span);
    // `self` is captured whole, and first, so that it drops after the other arguments. A reference
    // has no drop, and left out of a body that ignores it, it asks for no `Sync` or `Send`.
    let may_drop = |receiver: &&Receiver| !matches!(receiver.kind, ReceiverKind::Reference(..));
    let receiver = sig.receiver().filter(may_drop).map(|receiver| {
        let this = receiver.self_token;
        quote_spanned!(span=> let _ = &#this;)
    });
    let body = quote_spanned!(span=> async move { #links #receiver #hint #run });

    if !(config.elide && found.exits) {
        return body;
    }
    quote_spanned! {span=>
        async move {
            let __exit = unsafe { #support::ElidedExit::new() };
            let __scope = &__exit;
            __exit.run(#body).await
        }
    }
}
