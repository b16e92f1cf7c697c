//! `#[dunlin::main]` and `#[dunlin::test]`.

mod settings;

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::Parse;
use syn::{Error, ItemFn, Result, ReturnType};

use self::settings::{Flavor, Settings};
use crate::coroutine::{result_hint, result_type, scope};
use crate::fragments;
use crate::span::generated;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Main,
    Test,
}

pub(crate) fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (settings, path) = Settings::parse(options)?;
    let mut function = fragments::parse(item, ItemFn::parse, |visitor, function| {
        visitor.visit_item_fn_mut(function);
    })?;
    check(kind, &function)?;
    function.sig.asyncness = None;
    crate::coroutine::make_outer(&mut function.attrs);
    let ItemFn {
        attrs,
        vis,
        mut sig,
        mut block,
        ..
    } = function;

    let span = generated(sig.ident.span());
    let dunlin = path.at(span);
    let splices = scope::rewrite_in_entry(&mut block, &sig, path);
    let test = (kind == Kind::Test).then(|| quote!(#[::core::prelude::v1::test]));
    let runtime = quote_spanned!(span=> #dunlin::runtime);
    let mut builder = match settings.flavor {
        Flavor::MultiThread => quote_spanned!(span=> &mut #runtime::Builder::new()),
        _ => quote_spanned!(span=> &mut #runtime::Builder::new_current_thread()),
    };
    for (method, value) in settings.calls {
        builder = quote_spanned!(span=> #runtime::Builder::#method(#builder, #value));
    }
    let result = result_type(&sig.output, &dunlin).inferable;
    let hint = result_hint(&result, span);
    let statements = quote_spanned! {span=>
        #hint
        #[allow(clippy::diverging_sub_expression)]
        let __result: #result = #block;
        #[allow(unreachable_code)]
        return __result;
    };
    // What must come before the runtime, and the call that runs the body.
    let block_on = |owner: TokenStream, runtime_value: TokenStream| {
        let call = quote_spanned!(span=> #runtime::#owner::block_on(#runtime_value, __body));
        let Some(splices) = &splices else {
            return (
                quote_spanned!(span=> let __body = async { #statements };),
                call,
            );
        };
        let local = Ident::new(scope::CHILDREN, span);
        let supervised = quote_spanned! {span=>
            #dunlin::frame::__expansion::entry! {
                |__body| #call, children #local, { #splices #statements }
            }
        };
        (TokenStream::new(), supervised)
    };

    let seeds = match (settings.seed, settings.seeds) {
        (_, Some(count)) => Some(quote_spanned!(span=> #runtime::__Seeds::First(#count))),
        (Some(seed), None) if kind == Kind::Test || sig.ident == "main" => {
            Some(quote_spanned!(span=> #runtime::__Seeds::One(#seed)))
        }
        // Any other function has a caller, who wants its result.
        (Some(seed), None) => {
            builder = quote_spanned!(span=> #runtime::Builder::seed(#builder, #seed));
            None
        }
        (None, None) => None,
    };
    let body = if let Some(seeds) = seeds {
        sig.output = ReturnType::Default;
        let path = format!("::{}", sig.ident);
        let test = match kind {
            Kind::Main => quote!(::core::option::Option::None),
            Kind::Test => quote!(::core::option::Option::Some((
                ::core::option_env!("CARGO_PKG_NAME"),
                ::core::concat!(::core::module_path!(), #path),
            ))),
        };
        let (future, run) = block_on(
            quote_spanned!(span=> Runtime),
            quote_spanned!(span=> __runtime),
        );
        quote_spanned! {span=>
            #runtime::__run_seeds(#builder, #seeds, #test, &mut |__runtime| {
                #[allow(unused_imports)]
                use #runtime::__OtherOutcome as _;
                #runtime::__Outcome({ #future #run }).__check()
            });
        }
    } else {
        let (owner, build) = match settings.flavor {
            Flavor::Local => (
                quote_spanned!(span=> LocalRuntime),
                quote_spanned!(span=> build_local(#builder, ::core::default::Default::default())),
            ),
            _ => (
                quote_spanned!(span=> Runtime),
                quote_spanned!(span=> build(#builder)),
            ),
        };
        let (future, run) = block_on(owner, quote_spanned!(span=> &__runtime));
        quote_spanned! {span=>
            #future
            let __runtime = ::core::result::Result::expect(
                #runtime::Builder::#build,
                "failed to start the dunlin runtime",
            );
            #run
        }
    };
    // `#[test]` is last, so that the macros among the other attributes see it.
    Ok(quote!(#(#attrs)* #test #vis #sig { #body }))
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
    let Some(attr) = attrs.find(|attr| kind == Kind::Test && is_test(attr.path())) else {
        return Ok(());
    };
    let message = if attr.path().is_ident("test") {
        "`#[dunlin::test]` already makes this a test; remove `#[test]`"
    } else {
        "another attribute has already made this a test; put `#[dunlin::test]` above it"
    };
    Err(Error::new_spanned(attr, message))
}

fn is_test(path: &syn::Path) -> bool {
    let names = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    matches!(*names, ["test"] | ["core" | "std", "prelude", _, "test"])
}
