//! `#[coroutine]`: parsing the input, and putting the pieces of the output together.
//!
//! ```text
//! fn f<'dunlin_frame>(x: X) -> Frame<'dunlin_frame, T> where X: 'dunlin_frame {
//!     framed!(sendable, 1, (x,), (slot,), link link, exit exit, {
//!         let next;
//!         'exit: {
//!             let x = slot;
//!             return { /* the user's block, with `link!(a)` for `a.await` */ };
//!         }
//!         exit!(next)
//!     })
//! }
//! ```
//!
//! The output is safe code. `framed!` is dunlin's, and is sound whatever it is given, so a mistake
//! here can change what a program means but cannot cause undefined behaviour.

mod address;
mod conditions;
mod config;
mod exit;
mod macro_call;
mod parameters;
mod rewrite;
pub(crate) mod scope;
mod signature;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::ParseStream;
use syn::{
    AttrStyle, Attribute, Block, Error, Receiver, ReceiverKind, Result, Signature, TraitItemFn,
    Visibility,
};

use self::config::Config;
use self::parameters::Parameters;
use self::rewrite::{Found, Rewriter};
pub(crate) use self::signature::result_type;
use crate::fragments;
use crate::span::generated;

/// Parses a free function, a method, or a trait's method with or without a body.
fn parse_function(input: ParseStream<'_>) -> Result<(Visibility, TraitItemFn)> {
    let mut attrs = Attribute::parse_outer(input)?;
    let vis = input.parse()?;
    let start = input.fork();
    match input.parse::<TraitItemFn>() {
        Ok(mut function) if function.sig.asyncness.is_some() => {
            attrs.append(&mut function.attrs);
            make_outer(&mut attrs);
            function.attrs = attrs;
            Ok((vis, function))
        }
        Err(error) if start.fork().parse::<Signature>().is_ok() => Err(error),
        _ => Err(Error::new(
            start.span(),
            "`#[coroutine]` goes on an `async fn`; in a trait or an `impl`, put it on each method",
        )),
    }
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let config = Config::parse(options.clone())?;
    let (vis, function) = fragments::parse(item, parse_function, |visitor, (_, function)| {
        visitor.visit_trait_item_fn_mut(function);
    })?;
    let (attrs, mut sig, block) = (function.attrs, function.sig, function.default);
    let ending = || {
        block
            .as_ref()
            .map_or_else(|| quote!(;), |block| quote!(#block))
    };
    let attribute = || {
        let dunlin = config.dunlin.at(Span::call_site());
        quote!(#dunlin::coroutine)
    };

    // rustc keeps one of the two, and calls the attribute on it again.
    if let Some(cases) = conditions::split(&mut sig) {
        let (attribute, ending) = (attribute(), ending());
        let case = |(cfg, sig)| quote!(#cfg #[#attribute(#options)] #(#attrs)* #vis #sig #ending);
        return Ok(cases.into_iter().map(case).collect());
    }
    // Macros such as `#[instrument]` must see the `async fn` and not the ramp, so go after them.
    if !config.deferred && attrs.iter().any(may_be_a_macro) {
        let (attribute, ending) = (attribute(), ending());
        return Ok(quote!(#(#attrs)* #[#attribute(__deferred, #options)] #vis #sig #ending));
    }

    let span = generated(sig.ident.span());
    let result = result_type(&sig.output, &config.dunlin.at(span));
    let ramp = match block {
        Some(block) => ramp(&mut sig, block, &result.inferable, &config),
        None => quote!(;),
    };
    let sig = signature::of_ramp(sig, &config);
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
        #[allow(unreachable_code, clippy::empty_loop)]
        if false {
            let __result: #ty = loop {};
            return __result;
        }
    }
}

/// The ramp's block.
fn ramp(sig: &mut Signature, mut block: Block, ty: &TokenStream, config: &Config) -> TokenStream {
    let span = generated(sig.ident.span());
    let Parameters {
        tuple,
        slots,
        bindings,
    } = Parameters::take_from(sig, span);
    let found = Rewriter::rewrite(&mut block, sig, ty, config);
    let body = body(sig, &bindings, &block, ty, &found, config);

    // A reference has no drop, and left out of a body that ignores it, it asks for no `Sync`.
    let may_drop = |receiver: &&Receiver| !matches!(receiver.kind, ReceiverKind::Reference(..));
    let receiver = sig.receiver().filter(may_drop).map(|receiver| {
        let this = receiver.self_token;
        quote!(receiver #this,)
    });
    let allocator = (config.allocator.iter()).map(|path| quote!(allocator #path,));
    let wanted = [
        (found.links, "link", rewrite::LINK),
        (found.exits, "exit", exit::EXIT),
        (found.addresses, "lender", address::LENDER),
        (found.scopes, "children", scope::CHILDREN),
    ];
    let local_macros = wanted.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    let local_macros = local_macros.map(|(_, role, name)| {
        let (role, name) = (Ident::new(role, span), Ident::new(name, span));
        quote!(#role #name,)
    });
    let align = Literal::usize_unsuffixed(config.align.unwrap_or(1));
    let kind = Ident::new(if config.send { "sendable" } else { "local" }, span);
    // Only a frame on the heap can outlast its owner, as it must if one of its own children drops it.
    let is_elided = config.elide && !found.scopes;
    let make = Ident::new(if is_elided { "elided" } else { "framed" }, span);
    let dunlin = config.dunlin.at(span);
    let call = quote_spanned! {span=>
        #dunlin::frame::__expansion::#make! {
            #kind, #align, #tuple, #slots, #receiver #(#allocator)* #(#local_macros)* { #body }
        }
    };
    quote!({ #call })
}

/// The statements of the `async` block.
fn body(
    sig: &Signature,
    bindings: &TokenStream,
    block: &Block,
    ty: &TokenStream,
    found: &Found,
    config: &Config,
) -> TokenStream {
    let span = generated(sig.ident.span());
    let mut run = quote_spanned! {span=>
        #bindings
        let __result: #ty = #block;
        #[allow(unreachable_code)]
        return __result;
    };
    if found.exits {
        run = exit::enclose(run, ty, config, span);
    }
    let splices = &found.splicer.definitions;
    let hint = found.early_returns.then(|| result_hint(ty, span));
    quote!(#splices #hint #run)
}
