//! `#[dunlin::main]` and `#[dunlin::test]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ItemFn, Lit, LitBool, Result};

use crate::coroutine::{result_hint, result_type};
use crate::fragments;
use crate::options;
use crate::span::generated;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Main,
    Test,
}

pub(crate) fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (mut workers, mut tokio_pool) = (None, None);
    let dunlin = options::parse(
        options,
        "`worker_threads = N`, `tokio_pool = true` and `crate = path`",
        |name, span, input| {
            match name {
                "worker_threads" => workers = Some(worker_count(options::value(input)?)?),
                "tokio_pool" => tokio_pool = Some(switch(name, span, input)?),
                _ => return Ok(false),
            }
            Ok(true)
        },
    )?;

    let mut function = fragments::parse(item, ItemFn::parse, |visitor, function| {
        visitor.visit_item_fn_mut(function);
    })?;
    check(kind, &function)?;
    function.sig.asyncness = None;
    crate::coroutine::make_outer(&mut function.attrs);
    let ItemFn {
        attrs,
        vis,
        sig,
        block,
        ..
    } = function;

    let span = generated(sig.ident.span());
    let dunlin = dunlin.at(span);
    let test = (kind == Kind::Test).then(|| quote!(#[::core::prelude::v1::test]));
    let mut builder = quote_spanned!(span=> &mut #dunlin::runtime::Builder::new());
    if let Some(count) = workers {
        builder =
            quote_spanned!(span=> #dunlin::runtime::Builder::worker_threads(#builder, #count));
    }
    if let Some(is_on) = tokio_pool {
        builder = quote_spanned!(span=> #dunlin::runtime::Builder::tokio_pool(#builder, #is_on));
    }
    let result = result_type(&sig.output, &dunlin).inferable;
    let hint = result_hint(&result, span);
    let body = quote_spanned! {span=>
        let __body = async {
            #hint
            #[allow(clippy::diverging_sub_expression)]
            let __result: #result = #block;
            #[allow(unreachable_code)]
            return __result;
        };
        let __runtime = ::core::result::Result::expect(
            #dunlin::runtime::Builder::build(#builder),
            "failed to start the dunlin runtime",
        );
        #dunlin::runtime::Runtime::block_on(&__runtime, __body)
    };
    Ok(quote!(#test #(#attrs)* #vis #sig { #body }))
}

fn worker_count(count: Expr) -> Result<Expr> {
    let Expr::Lit(literal) = &count else {
        return Ok(count);
    };
    match &literal.lit {
        Lit::Int(int) if int.base10_parse::<usize>()? > 0 => Ok(count),
        _ => Err(Error::new_spanned(
            count,
            "`worker_threads` must be an integer of at least 1",
        )),
    }
}

/// The `= true` or `= false` after the option `name`, which is at `span`.
fn switch(name: &str, span: Span, input: ParseStream<'_>) -> Result<LitBool> {
    let message = format!("write `{name} = true` or `{name} = false`");
    let value: Expr = options::value(input).map_err(|_| Error::new(span, &message))?;
    syn::parse2(quote!(#value)).map_err(|_| Error::new_spanned(value, message))
}

fn check(kind: Kind, function: &ItemFn) -> Result<()> {
    let sig = &function.sig;
    if sig.asyncness.is_none() {
        let message = "this attribute needs an `async fn`; add `async`";
        return Err(Error::new_spanned(sig.fn_token, message));
    }
    if kind == Kind::Main && sig.ident == "main" && !sig.inputs.is_empty() {
        let message = "`main` cannot take arguments";
        return Err(Error::new_spanned(&sig.inputs, message));
    }
    let mut attrs = function.attrs.iter();
    match attrs.find(|attr| kind == Kind::Test && attr.path().is_ident("test")) {
        Some(attr) => Err(Error::new_spanned(
            attr,
            "`#[dunlin::test]` already makes this a test; remove `#[test]`",
        )),
        None => Ok(()),
    }
}
