//! Calls of macros in a body: dunlin's own, and those and addresses in the arguments of others.

use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Expr, Ident, Macro, Token};

use super::rewrite::{Place, Rewriter};
use crate::fragments::{self, Splice, is_punct, refill};

const OURS: [&str; 4] = ["address", "guard", "scope", "side_exit"];

pub(super) fn is_named(call: &Macro, name: &str) -> bool {
    (call.path.segments.last()).is_some_and(|segment| segment.ident == name)
}

/// Makes one of dunlin's macros expand to `code`. The call stays, so its import counts as used.
pub(super) fn mark_rewritten(call: &mut Macro, code: TokenStream) {
    call.tokens = quote!(@rewritten #code);
}

/// The arguments of a macro, if they are a list of expressions.
pub(super) fn parse_arguments(tokens: TokenStream) -> Option<Punctuated<Expr, Token![,]>> {
    let arguments = fragments::parse(tokens, Punctuated::parse_terminated, |visitor, list| {
        list.iter_mut()
            .for_each(|expr| visitor.visit_expr_mut(expr));
    });
    arguments.ok()
}

impl Rewriter<'_> {
    pub(super) fn rewrite_macro(&mut self, call: &mut Macro) {
        if let Some(code) = self.exit(call).or_else(|| self.scope(call)) {
            return mark_rewritten(call, code);
        }
        let addresses = self.addresses();
        let is_relevant = |tokens: TokenStream| {
            mentions(tokens.clone(), &addresses)
                || any_token(tokens, &|tokens| {
                    called(tokens).is_some_and(|name| OURS.iter().any(|ours| name == ours))
                })
        };
        if !is_relevant(call.tokens.clone()) || is_named(call, "stringify") {
            return;
        }
        let place = Place {
            in_macro: true,
            ..self.place
        };
        let mut splice = Splice::default();
        let tokens = (self.found.splicer).hide(&mut splice, call.tokens.clone(), &is_relevant);
        call.tokens = self.within(place, |this| match parse_arguments(tokens.clone()) {
            Some(arguments) => this.rewrite_arguments(arguments, &addresses),
            None => this.rewrite_tokens(tokens),
        });
        self.found.splicer.restore(splice, call);
    }

    /// Rewrites arguments that are expressions, as those of `assert!` and `format!` are.
    fn rewrite_arguments(
        &mut self,
        mut arguments: Punctuated<Expr, Token![,]>,
        addresses: &[Ident],
    ) -> TokenStream {
        let mut captured = Vec::new();
        for argument in &mut arguments {
            match argument {
                Expr::Lit(text) => {
                    let text = text.to_token_stream().to_string();
                    captured.extend(addresses.iter().filter(|name| interpolates(&text, name)));
                }
                // The left of a named argument is no use.
                Expr::Assign(named) if matches!(*named.left, Expr::Path(_)) => {
                    let left = named.left.to_token_stream().to_string();
                    captured.retain(|&name| *name != left);
                    self.visit_expr_mut(&mut named.right);
                }
                _ => self.visit_expr_mut(argument),
            }
        }
        for name in captured {
            let value = self.use_of(name);
            arguments.push(Expr::Verbatim(quote!(#name = #value)));
        }
        arguments.into_token_stream()
    }

    /// Rewrites arguments in a syntax of their own, as those of `select!` are.
    fn rewrite_tokens(&mut self, tokens: TokenStream) -> TokenStream {
        let tokens = Vec::from_iter(tokens);
        let mut output = TokenStream::new();
        let mut index = 0;
        while index < tokens.len() {
            let (before, rest) = tokens.split_at(index);
            if let Some((mut call, length)) = leading_call(rest)
                && !is_named(&call, "address")
            {
                self.rewrite_macro(&mut call);
                call.to_tokens(&mut output);
                index += length;
                continue;
            }
            match &rest[0] {
                TokenTree::Group(group) => output.extend(refill(group, self.rewrite_group(group))),
                TokenTree::Ident(name)
                    if self.is_address(name) && is_an_expression(before, &rest[1..]) =>
                {
                    self.use_of(name).to_tokens(&mut output);
                }
                token => token.to_tokens(&mut output),
            }
            index += 1;
        }
        output
    }

    /// Rewrites the inside of a group, with its scopes if it is a block.
    fn rewrite_group(&mut self, group: &Group) -> TokenStream {
        match syn::parse2::<syn::Block>(group.to_token_stream()) {
            Ok(mut block) if group.delimiter() == Delimiter::Brace => {
                self.visit_block_mut(&mut block);
                let statements = block.stmts;
                quote!(#(#statements)*)
            }
            _ => self.rewrite_tokens(group.stream()),
        }
    }
}

/// Guesses whether a name between these tokens is a variable that is read, and not a field, a path
/// or a pattern.
fn is_an_expression(before: &[TokenTree], after: &[TokenTree]) -> bool {
    let is_member = match before {
        [.., a, b] if is_punct(a, '.') && is_punct(b, '.') => false,
        [.., a, b] if is_punct(a, ':') && is_punct(b, ':') => true,
        [.., last] => is_punct(last, '.') || is_punct(last, '\''),
        [] => false,
    };
    let is_named_here = matches!(after.first(), Some(TokenTree::Punct(next))
        if next.as_char() == ':' || (next.as_char() == '=' && next.spacing() == Spacing::Alone));
    !is_member && !is_named_here
}

/// The macro call that begins these tokens, with its path, and the tokens that it takes.
fn leading_call(tokens: &[TokenTree]) -> Option<(Macro, usize)> {
    let is_in_a_path =
        |token: &&TokenTree| is_punct(token, ':') || matches!(token, TokenTree::Ident(_));
    let name = tokens
        .iter()
        .take_while(is_in_a_path)
        .count()
        .checked_sub(1)?;
    called(&tokens[name..])?;
    let call = syn::parse2(tokens[..name + 3].iter().cloned().collect()).ok()?;
    Some((call, name + 3))
}

/// The name of the macro whose call begins these tokens.
fn called(tokens: &[TokenTree]) -> Option<&Ident> {
    match tokens {
        [TokenTree::Ident(name), bang, TokenTree::Group(_), ..] if is_punct(bang, '!') => {
            Some(name)
        }
        _ => None,
    }
}

/// Whether `test` holds for the tokens from some position on, at any depth.
fn any_token(tokens: TokenStream, test: &impl Fn(&[TokenTree]) -> bool) -> bool {
    let tokens = Vec::from_iter(tokens);
    (0..tokens.len()).any(|index| match &tokens[index] {
        TokenTree::Group(group) => any_token(group.stream(), test),
        _ => test(&tokens[index..]),
    })
}

/// Whether one of the names occurs, by itself or in a format string.
pub(super) fn mentions(tokens: TokenStream, names: &[Ident]) -> bool {
    !names.is_empty()
        && any_token(tokens, &|tokens| match &tokens[0] {
            TokenTree::Ident(ident) => names.contains(ident),
            TokenTree::Literal(text) => {
                let text = text.to_string();
                names.iter().any(|name| interpolates(&text, name))
            }
            _ => false,
        })
}

fn interpolates(format: &str, name: &Ident) -> bool {
    let format = format.replace("{{", "");
    format.contains(&format!("{{{name}}}")) || format.contains(&format!("{{{name}:"))
}

pub(super) enum Suspension {
    None,
    /// There is a macro that may hide an await.
    Possible,
    Certain,
}

/// Whether code may suspend, as far as its tokens tell.
pub(super) fn suspension(code: TokenStream) -> Suspension {
    // The keywords are those that `!(..)` may follow.
    const HARMLESS: &str = "address assert assert_eq assert_ne dbg debug_assert debug_assert_eq \
        debug_assert_ne eprint eprintln format guard matches panic print println side_exit todo \
        unimplemented unreachable vec write writeln if match return while";
    let is_await = |tokens: &[TokenTree]| matches!(&tokens[0], TokenTree::Ident(i) if i == "await");
    let is_unknown_macro = |tokens: &[TokenTree]| {
        called(tokens).is_some_and(|name| !HARMLESS.split(' ').any(|known| name == known))
    };
    if any_token(code.clone(), &is_await) {
        Suspension::Certain
    } else if any_token(code, &is_unknown_macro) {
        Suspension::Possible
    } else {
        Suspension::None
    }
}
