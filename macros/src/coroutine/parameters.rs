//! The way of the arguments from the ramp's parameters to the patterns that the user wrote.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Attribute, FnArg, Ident, Meta, Pat, Signature, Type};

use super::config::Config;
use super::signature::ungrouped;

pub(super) struct Parameters {
    /// In the ramp: gathers every argument but `self` into the tuple `__arguments`.
    pub(super) pack: TokenStream,
    /// In the body: binds the patterns, as the compiler does for an `async fn`.
    pub(super) unpack: TokenStream,
    /// The body captures the tuple itself, as an `async fn` would, and has no use for a `__claim`.
    pub(super) captured: bool,
}

impl Parameters {
    /// Leaves only a plain name for each parameter in the signature.
    pub(super) fn take_from(sig: &mut Signature, config: &Config, span: Span) -> Self {
        // With no frame to lay out, a second copy of a few words is cheaper than a stage.
        let captured = config.elide && config.align.is_none() && sig.inputs.iter().all(is_a_word);
        let tuple = match captured {
            true => quote_spanned!(span=> __arguments),
            false => quote_spanned!(span=> __claim.take()),
        };
        let (mut packed, mut slots) = (Vec::new(), Vec::new());
        let (mut stand_ins, mut bindings) = (TokenStream::new(), TokenStream::new());
        for (index, input) in sig.inputs.iter_mut().enumerate() {
            let FnArg::Typed(parameter) = input else {
                continue;
            };
            let slot = format_ident!("__argument_{index}", span = span);
            let variable = variable(&parameter.pat).cloned();
            let name = variable.as_ref().unwrap_or(&slot);
            let pattern = std::mem::replace(&mut *parameter.pat, Pat::Verbatim(quote!(#name)));

            // Lint levels go with the pattern.
            let attrs = parameter.attrs.clone();
            parameter.attrs.retain(is_cfg);
            if variable.is_none() {
                // What the pattern leaves unbound drops right after what it binds.
                bindings.extend(quote_spanned!(span=> #[allow(unused_mut)] let mut #slot = #slot;));
            }
            bindings.extend(quote_spanned!(span=> #(#attrs)* let #pattern = #slot;));

            // A tuple pattern cannot have a `cfg`, so an absent parameter travels as `()`.
            let conditions: Vec<_> = parameter.attrs.iter().filter_map(condition).collect();
            if conditions.is_empty() {
                packed.push(name.clone());
            } else {
                stand_ins.extend(quote_spanned! {span=>
                    #[cfg(all(#(#conditions),*))]
                    let #slot = #name;
                    #[cfg(not(all(#(#conditions),*)))]
                    let #slot = ();
                });
                packed.push(slot.clone());
            }
            slots.push(slot);
        }
        Self {
            pack: quote_spanned!(span=> #stand_ins let __arguments = (#(#packed,)*);),
            unpack: quote_spanned!(span=> let (#(#slots,)*) = #tuple; #bindings),
            captured,
        }
    }
}

/// Whether a parameter adds at most a reference or a number to the tuple.
fn is_a_word(input: &FnArg) -> bool {
    const SCALARS: &str = "bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize";
    let FnArg::Typed(parameter) = input else {
        return true;
    };
    match ungrouped(&parameter.ty) {
        Type::Reference(_) => true,
        Type::Path(ty) => SCALARS.split(' ').any(|name| ty.path.is_ident(name)),
        _ => false,
    }
}

pub(super) fn is_cfg(attr: &Attribute) -> bool {
    attr.path().is_ident("cfg")
}

fn condition(attr: &Attribute) -> Option<&TokenStream> {
    match &attr.meta {
        Meta::List(list) => Some(&list.tokens),
        _ => None,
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
