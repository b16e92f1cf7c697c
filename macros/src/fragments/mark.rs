//! Before the parse: a fragment that syn would look into becomes the call of a marker macro, which
//! can stand for an expression, a statement, a pattern or a type alike.

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{
    Expr, Item, ItemMacro, Lifetime, Lit, PathArguments, TraitBound, TypePath, Visibility, parse2,
};

use super::{is_let, is_punct, opens_arguments};

pub(super) const MARKER: &str = "__dunlin_fragment";

/// The tokens with their fragments marked, or `None` if they have none.
pub(super) fn fragments(tokens: TokenStream) -> Option<TokenStream> {
    let tokens = Vec::from_iter(tokens);
    let mut replacements = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let TokenTree::Group(group) = token else {
            continue;
        };
        let before = &tokens[..index];
        if group.delimiter() == Delimiter::None {
            let content = fragments(group.stream()).unwrap_or_else(|| group.stream());
            let marked = mark(group, content, before.last(), tokens.get(index + 1));
            replacements.push((index, marked));
        } else if !opens_arguments(before)
            && let Some(content) = fragments(group.stream())
        {
            replacements.push((index, refill(group, content)));
        }
    }
    if replacements.is_empty() {
        return None;
    }
    let mut streams = Vec::from_iter(tokens.into_iter().map(TokenStream::from));
    for (index, replacement) in replacements {
        streams[index] = replacement;
    }
    Some(TokenStream::from_iter(streams))
}

/// A group like `group` around other tokens.
pub(crate) fn refill(group: &Group, content: TokenStream) -> TokenStream {
    let mut refilled = Group::new(group.delimiter(), content);
    refilled.set_span(group.span());
    refilled.into_token_stream()
}

fn mark(
    fragment: &Group,
    content: TokenStream,
    previous: Option<&TokenTree>,
    next: Option<&TokenTree>,
) -> TokenStream {
    if let Ok(mut ty) = parse2::<TypePath>(content.clone()) {
        // With `::<`, the path is right in an expression and in a pattern too.
        for segment in &mut ty.path.segments {
            if let PathArguments::AngleBracketed(arguments) = &mut segment.arguments {
                arguments.colon2_token.get_or_insert_default();
            }
        }
        return refill(fragment, ty.into_token_stream());
    }
    if is_block_like(&content) {
        match previous {
            // syn would take a block after `..` for that of a `for`, which only one can be.
            Some(dot) if is_punct(dot, '.') && next.is_some_and(may_follow_a_range) => {}
            // A label that begins it is not that of the `break`.
            Some(TokenTree::Ident(keyword)) if keyword == "break" => {}
            Some(TokenTree::Punct(operator)) if !matches!(operator.as_char(), ';' | '>') => {
                return refill(fragment, content);
            }
            // It may begin a statement or an arm, which it then ends, as it does with no brackets.
            _ => return content,
        }
    } else if parse2::<ItemMacro>(content.clone()).is_ok_and(|item| item.semi_token.is_some()) {
        // In brackets, syn would take it for the start of an expression.
        return content;
    } else if is_a_bound(&content, previous) || is_self_contained(&content) {
        return refill(fragment, content);
    }
    // A call with braces needs no semicolon to end a statement, and nor does a `$s:stmt`.
    let marker = Ident::new(MARKER, Span::call_site());
    match is_let(&content) || next.is_some_and(cannot_continue_an_expression) {
        true => quote!(#marker! { #content }),
        false => quote!(#marker!(#content)),
    }
}

/// `Fn(A)` is a path only where a bound is due. Elsewhere it is a call.
fn is_a_bound(content: &TokenStream, previous: Option<&TokenTree>) -> bool {
    previous.is_some_and(|previous| match previous {
        TokenTree::Ident(keyword) => keyword == "impl" || keyword == "dyn",
        _ => ['+', ':', '>'].iter().any(|&c| is_punct(previous, c)),
    }) && parse2::<TraitBound>(content.clone()).is_ok()
}

/// Whether syn finds the fragment's end by itself. These also stand where no macro call can.
fn is_self_contained(content: &TokenStream) -> bool {
    let tokens = || content.clone();
    tokens().into_iter().nth(1).is_none()
        || parse2::<Lit>(tokens()).is_ok()
        || parse2::<Lifetime>(tokens()).is_ok()
        || parse2::<Visibility>(tokens()).is_ok()
        || parse2::<Item>(tokens()).is_ok()
}

fn is_block_like(content: &TokenStream) -> bool {
    use Expr::{Block, Const, ForLoop, If, Loop, Match, Unsafe, While};
    matches!(
        parse2(content.clone()),
        Ok(Block(_) | Const(_) | ForLoop(_) | If(_) | Loop(_) | Match(_) | Unsafe(_) | While(_))
    )
}

fn may_follow_a_range(next: &TokenTree) -> bool {
    !is_punct(next, ';') && !matches!(next, TokenTree::Ident(_))
}

fn cannot_continue_an_expression(next: &TokenTree) -> bool {
    match next {
        TokenTree::Ident(word) => word != "as" && word != "else",
        TokenTree::Literal(_) => true,
        TokenTree::Group(group) => matches!(group.delimiter(), Delimiter::Brace | Delimiter::None),
        TokenTree::Punct(punct) => match punct.as_char() {
            '!' => punct.spacing() == Spacing::Alone,
            symbol => matches!(symbol, '#' | '\'' | ':'),
        },
    }
}
