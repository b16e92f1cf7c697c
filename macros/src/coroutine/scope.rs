//! `task::scope!`: its closure becomes a block of the body, under a local macro that guards it.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Block, Error, Expr, ExprClosure, Macro, Signature};

use super::config::Config;
use super::macro_call::{is_named, parse_arguments};
use super::rewrite::{Place, Rewriter};
use super::signature::first_borrow;
use crate::options::DunlinPath;
use crate::span::generated;

/// The local macro that runs a block with children.
pub(crate) const CHILDREN: &str = "__dunlin_children";

/// Rewrites the scopes in the block of `main` or of a test. If there are any, it returns the items
/// that must come before that block.
pub(crate) fn rewrite_in_entry(
    block: &mut Block,
    sig: &Signature,
    dunlin: DunlinPath,
) -> Option<TokenStream> {
    let mut rewritten = block.clone();
    let found = Rewriter::rewrite(
        &mut rewritten,
        sig,
        &TokenStream::new(),
        &Config::of_entry(dunlin),
    );
    found.scopes.then(|| {
        *block = rewritten;
        found.splicer.definitions
    })
}

impl Rewriter<'_> {
    /// What to give `scope!` in place of its closure, if this call is one.
    pub(super) fn scope(&mut self, call: &Macro) -> Option<TokenStream> {
        let module = call.path.segments.iter().nth_back(1);
        // Other crates have macros of this name.
        if !is_named(call, "scope") || module.is_some_and(|it| it.ident != "task") {
            return None;
        }
        let arguments = Vec::from_iter(parse_arguments(call.tokens.clone())?);
        let Ok([Expr::Closure(mut closure)]) = <[Expr; 1]>::try_from(arguments) else {
            return None;
        };
        if let Err(error) = self.check_scope(call, &closure) {
            // An entry point keeps its own block unless this is set.
            self.found.scopes |= self.config.is_entry;
            return Some(error.into_compile_error());
        }
        self.found.scopes = true;
        let place = Place {
            in_scope: true,
            ..self.place
        };
        self.within(place, |this| {
            this.visit_pat_mut(&mut closure.inputs[0]);
            this.visit_expr_mut(&mut closure.body);
        });
        let (pattern, body, span) = (&closure.inputs[0], &closure.body, call.path.span());
        // A block's statements come out of its braces, which would draw a warning.
        let body = match &**body {
            Expr::Block(it) if it.attrs.is_empty() && it.label.is_none() => it
                .block
                .stmts
                .iter()
                .map(ToTokens::to_token_stream)
                .collect(),
            body => body.to_token_stream(),
        };
        let (local, span) = (Ident::new(CHILDREN, span), generated(span));
        Some(quote_spanned!(span=> #local, __scope, { let #pattern = __scope; #body }))
    }

    fn check_scope(&self, call: &Macro, closure: &ExprClosure) -> syn::Result<()> {
        if self.place.nested {
            let message = "a scope cannot be in a closure, in a nested `async` block or under \
                           `#[instrument]`; move it into the body, or into a `#[dunlin::coroutine]` \
                           of its own";
            return Err(Error::new_spanned(&call.path, message));
        }
        if closure.inputs.len() != 1
            || closure.asyncness.is_some()
            || closure.capture.is_some()
            || !matches!(closure.output, syn::ReturnType::Default)
        {
            let message = "write `|scope| { .. }`, with no `async`, `move` or result type: the \
                           block is part of this function, and can await";
            return Err(Error::new(closure.inputs_begin.span(), message));
        }
        match first_borrow(self.sig).filter(|_| !self.config.is_entry) {
            Some(parameter) => Err(Error::new_spanned(
                parameter,
                "a coroutine with a `scope!` cannot borrow from its caller, who could leak it while \
                 children run; take an owned value or an `Arc`, or open the scope in the caller and \
                 take its `&Scope<'env>`",
            )),
            None => Ok(()),
        }
    }
}
