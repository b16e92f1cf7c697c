//! Fragments in the arguments of a macro, when other parts of those arguments must be rewritten.
//!
//! The macro's syntax is unknown, so no brackets are right for certain. Instead a `macro_rules!`
//! gets the arguments twice: untouched, to pick the fragments from, and as runs of rewritten tokens.
//!
//! ```text
//! m!(a + $e)    splice!([a + $e] [m!] [rewritten +])
//!
//! macro_rules! splice { ([$t:tt + $e:tt] [$($r:tt)*] [$($s:tt)*]) => { $($r)* ($($s)* $e) } }
//! ```

use std::mem;

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::Parse;
use syn::{Expr, Macro};

use super::{is_let, is_punct, opens_arguments, refill};
use crate::span::generated;

/// The splices of one body.
#[derive(Default)]
pub(crate) struct Splicer {
    names: usize,
    /// The macros, which must come before their uses.
    pub(crate) definitions: TokenStream,
}

/// What one splice has been given so far.
#[derive(Default)]
pub(crate) struct Splice {
    stand_ins: Vec<Ident>,
    matcher: TokenStream,
    arguments: TokenStream,
}

impl Splicer {
    /// Replaces each fragment with a name, except that it opens those that need rewriting.
    pub(crate) fn hide(
        &mut self,
        splice: &mut Splice,
        tokens: TokenStream,
        needs_rewriting: &impl Fn(TokenStream) -> bool,
    ) -> TokenStream {
        let trees = Vec::from_iter(tokens.clone());
        let (mut output, mut matcher, mut hid) = (TokenStream::new(), TokenStream::new(), false);
        for (index, tree) in trees.iter().enumerate() {
            let (name, before) = (self.name(), &trees[..index]);
            // Several of these make one token tree for rustc, so they are matched as they are.
            let is_a_part = matches!(tree, TokenTree::Punct(_)) && !is_punct(tree, '$')
                || before.last().is_some_and(|last| is_punct(last, '\''));
            matcher.extend(match is_a_part {
                true => tree.to_token_stream(),
                false => quote!($#name:tt),
            });
            output.extend(match tree {
                TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                    if needs_rewriting(group.stream()) {
                        let content = self.hide(splice, group.stream(), needs_rewriting);
                        open(group.stream(), content, trees.get(index + 1))
                    } else {
                        hid = true;
                        splice.stand_ins.push(name.clone());
                        name.into_token_stream()
                    }
                }
                TokenTree::Group(group) if !opens_arguments(before) => {
                    refill(group, self.hide(splice, group.stream(), needs_rewriting))
                }
                _ => tree.to_token_stream(),
            });
        }
        if hid {
            splice.matcher.extend(quote!([#matcher]));
            splice.arguments.extend(quote!([#tokens]));
        }
        output
    }

    /// Makes a call whose arguments came from [`hide`](Self::hide) get its fragments back.
    pub(crate) fn restore(&mut self, mut splice: Splice, call: &mut Macro) {
        if splice.stand_ins.is_empty() {
            return;
        }
        let transcriber = self.transcriber(&mut splice, call.to_token_stream());
        let (name, matcher) = (self.name(), splice.matcher);
        let definition = quote!(macro_rules! #name { (#matcher) => { #transcriber }; });
        self.definitions.extend(definition);
        (call.path, call.tokens) = (name.into(), splice.arguments);
    }

    /// The user's tokens go in as arguments, since a transcriber would change their hygiene.
    fn transcriber(&mut self, splice: &mut Splice, tokens: TokenStream) -> TokenStream {
        let (mut output, mut run) = (TokenStream::new(), TokenStream::new());
        for tree in tokens {
            let piece = match &tree {
                _ if !splice.is_in(&tree) => {
                    run.extend([tree]);
                    continue;
                }
                TokenTree::Group(group) => refill(group, self.transcriber(splice, group.stream())),
                stand_in => quote!($#stand_in),
            };
            output.extend([self.pass(splice, mem::take(&mut run)), piece]);
        }
        output.extend(self.pass(splice, run));
        output
    }

    fn pass(&mut self, splice: &mut Splice, run: TokenStream) -> TokenStream {
        let name = self.name();
        splice.matcher.extend(quote!([$($#name:tt)*]));
        splice.arguments.extend(quote!([#run]));
        quote!($($#name)*)
    }

    fn name(&mut self) -> Ident {
        self.names += 1;
        format_ident!("__dunlin_splice_{}", self.names)
    }
}

impl Splice {
    fn is_in(&self, tree: &TokenTree) -> bool {
        match tree {
            TokenTree::Ident(name) => self.stand_ins.contains(name),
            TokenTree::Group(group) => group.stream().into_iter().any(|tree| self.is_in(&tree)),
            _ => false,
        }
    }
}

/// The content of a fragment that has code of the body's in it, marked off as well as can be.
fn open(fragment: TokenStream, content: TokenStream, next: Option<&TokenTree>) -> TokenStream {
    use Expr::{Block, Lit, Macro, Path};
    if is_let(&fragment) {
        let is_ended = next.is_none_or(|next| is_punct(next, ';') || is_punct(next, ','));
        return if is_ended { content } else { quote!(#content;) };
    }
    match super::parse(fragment, Expr::parse, |v, expr| v.visit_expr_mut(expr)) {
        Ok(Block(_) | Lit(_) | Macro(_) | Path(_)) | Err(_) => content,
        Ok(_) => quote_spanned!(generated(Span::call_site())=> (#content)),
    }
}
