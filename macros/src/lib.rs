//! The attribute macros of dunlin. Use them through that crate.

mod coroutine;
mod entry;
mod fragments;
mod options;
mod span;

use proc_macro::TokenStream;

/// This macro comes from `dunlin-macros`. Use it as `#[dunlin::coroutine]`.
#[proc_macro_attribute]
pub fn coroutine(options: TokenStream, item: TokenStream) -> TokenStream {
    or_unchanged(coroutine::expand(options.into(), item.clone().into()), item)
}

/// This macro comes from `dunlin-macros`. Use it as `#[dunlin::main]`.
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = entry::expand(entry::Kind::Main, options.into(), item.clone().into());
    or_unchanged(expanded, item)
}

/// This macro comes from `dunlin-macros`. Use it as `#[dunlin::test]`.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = entry::expand(entry::Kind::Test, options.into(), item.clone().into());
    or_unchanged(expanded, item)
}

/// After an error the item is still emitted, so that editors and its callers keep working.
fn or_unchanged(expanded: syn::Result<proc_macro2::TokenStream>, item: TokenStream) -> TokenStream {
    match expanded {
        Ok(tokens) => tokens.into(),
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
