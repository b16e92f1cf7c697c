//! The attribute macros of dunlin. Depend on that crate, which re-exports and documents them as
//! `#[dunlin::coroutine]`, `#[dunlin::main]` and `#[dunlin::test]`.

mod coroutine;
mod entry;
mod fragments;
mod manual;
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

/// The text of a page of dunlin's manual, for rustdoc. It is no part of the public interface.
#[doc(hidden)]
#[proc_macro]
pub fn __manual_page(path: TokenStream) -> TokenStream {
    let page = manual::expand(path.into());
    page.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// After an error the item is still emitted, so that editors and its callers keep working.
fn or_unchanged(expanded: syn::Result<proc_macro2::TokenStream>, item: TokenStream) -> TokenStream {
    match expanded {
        Ok(tokens) => tokens.into(),
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
