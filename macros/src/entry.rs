//! `#[dunlin::main]` and `#[dunlin::test]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, ItemFn, Lit, Result, Token};

use crate::coroutine::{result_hint, result_type};
use crate::fragments::Fragments;
use crate::options::{self, generated};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Main,
    Test,
}

pub(crate) fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut workers = None;
    let dunlin = options::parse(
        options,
        "`worker_threads = N` and `crate = path`",
        |name, _, input| {
            if name == "worker_threads" {
                input.parse::<Token![=]>()?;
                workers = Some(worker_count(input.parse()?)?);
            }
            Ok(name == "worker_threads")
        },
    )?;

    let mut function: ItemFn = syn::parse2(item)?;
    check(kind, &function)?;
    Fragments.visit_item_fn_mut(&mut function);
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
    let workers = workers.map(|count| quote_spanned!(span=> .worker_threads(#count)));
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
        #dunlin::runtime::Builder::new()
            #workers
            .build()
            .expect("failed to start the dunlin runtime")
            .block_on(__body)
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
