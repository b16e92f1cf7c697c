//! The fragments of a `macro_rules!` macro, such as `$e:expr`, in an attribute's input.
//!
//! Each arrives in invisible brackets that do not tell its kind, and that rustc ignores in the
//! attribute's output. So `$e * 2` would come to mean `1 + 2 * 2`. Only tokens that the attribute
//! never takes apart, such as the arguments of most macros, keep their fragments.

mod mark;
mod resolve;
mod splice;

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::VisitMut;
use syn::{Ident, Result};

pub(crate) use self::mark::refill;
pub(crate) use self::resolve::with_attributes;
pub(crate) use self::splice::{Splice, Splicer};

/// Parses syntax in which each fragment keeps its meaning when it is printed again. `visit` passes
/// the result to a visitor.
pub(crate) fn parse<T>(
    tokens: TokenStream,
    parser: impl FnOnce(ParseStream<'_>) -> Result<T>,
    visit: impl FnOnce(&mut dyn VisitMut, &mut T),
) -> Result<T> {
    let Some(marked) = mark::fragments(tokens.clone()) else {
        return parser.parse2(tokens);
    };
    let mut syntax = parser.parse2(marked)?;
    visit(&mut resolve::Resolver, &mut syntax);
    Ok(syntax)
}

pub(crate) fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

/// Whether a group after these tokens is the arguments of a macro or of an attribute.
fn opens_arguments(before: &[TokenTree]) -> bool {
    let is_a_name = |token: &TokenTree| syn::parse2::<Ident>(token.clone().into()).is_ok();
    match before {
        [.., hash] if is_punct(hash, '#') => true,
        [.., name, bang] if is_punct(bang, '!') => match name {
            TokenTree::Group(path) => syn::parse2::<syn::Path>(path.stream())
                .is_ok_and(|_| path.delimiter() == proc_macro2::Delimiter::None),
            _ => is_punct(name, '#') || is_a_name(name),
        },
        [.., TokenTree::Ident(rules), bang, _] => is_punct(bang, '!') && rules == "macro_rules",
        _ => false,
    }
}

/// Whether a fragment is a `let` statement, which comes without its semicolon.
fn is_let(fragment: &TokenStream) -> bool {
    let starts_with_let = |input: ParseStream<'_>| {
        syn::Attribute::parse_outer(input)?;
        input.parse::<syn::Token![let]>()?;
        input.parse::<TokenStream>()
    };
    starts_with_let.parse2(fragment.clone()).is_ok()
}
