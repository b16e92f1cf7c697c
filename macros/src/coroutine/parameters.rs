//! The way of the arguments from the ramp's parameters to the patterns that the user wrote.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{FnArg, Ident, Pat, Signature};

/// Every argument but `self` travels in a tuple.
pub(super) struct Parameters {
    /// The tuple, in the ramp.
    pub(super) tuple: TokenStream,
    /// The pattern that takes it apart, in the body.
    pub(super) slots: TokenStream,
    /// Statements that bind the user's patterns, as the compiler does for an `async fn`.
    pub(super) bindings: TokenStream,
}

impl Parameters {
    /// Leaves only a plain name for each parameter in the signature.
    pub(super) fn take_from(sig: &mut Signature, span: Span) -> Self {
        let (mut names, mut slots, mut bindings) = (Vec::new(), Vec::new(), TokenStream::new());
        for (index, input) in sig.inputs.iter_mut().enumerate() {
            let FnArg::Typed(parameter) = input else {
                continue;
            };
            let slot = format_ident!("__argument_{index}", span = span);
            let variable = variable(&parameter.pat).cloned();
            if variable.is_none() {
                // What the pattern leaves unbound drops right after what it binds.
                bindings.extend(quote_spanned!(span=> #[allow(unused_mut)] let mut #slot = #slot;));
            }
            let name = variable.unwrap_or_else(|| slot.clone());
            let pattern = mem::replace(&mut *parameter.pat, Pat::Verbatim(quote!(#name)));
            // Lint levels go with the pattern.
            let attrs = mem::take(&mut parameter.attrs);
            bindings.extend(quote_spanned!(span=> #(#attrs)* let #pattern = #slot;));
            names.push(name);
            slots.push(slot);
        }
        Self {
            tuple: quote_spanned!(span=> (#(#names,)*)),
            slots: quote_spanned!(span=> (#(#slots,)*)),
            bindings,
        }
    }
}

/// The name, if the pattern is `x` or `mut x`. With a capital, it may be a unit struct.
fn variable(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(pat) if pat.by_ref.is_none() && pat.subpat.is_none() => {
            Some(&pat.ident).filter(|name| !name.to_string().starts_with(char::is_uppercase))
        }
        _ => None,
    }
}
