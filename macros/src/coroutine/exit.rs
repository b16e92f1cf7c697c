//! `guard!` and `side_exit!`: each becomes a `break` to the block around the body.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, Macro, Token};

use super::macro_call::is_named;
use super::rewrite::{Place, Rewriter};
use crate::options::generated;

impl Rewriter<'_> {
    /// The code for an exit, if this call is one.
    pub(super) fn exit(&mut self, call: &Macro) -> Option<TokenStream> {
        let conditions = match () {
            () if is_named(call, "guard") => 1,
            () if is_named(call, "side_exit") => 0,
            () => return None,
        };
        let parser = Punctuated::<Expr, Token![,]>::parse_terminated;
        let mut arguments = Vec::from_iter(call.parse_body_with(parser).ok()?);
        // Other crates have macros with these names, but not with a call in this position.
        if arguments.len() != conditions + 1 || !is_call(&arguments[conditions]) {
            return None;
        }
        if self.place.nested {
            let message = "an exit ends the coroutine's own frame, so it cannot be in a closure, in \
                           a nested `async` block or under `#[instrument]`; move it into the body";
            return Some(Error::new_spanned(&call.path, message).into_compile_error());
        }

        let place = Place {
            in_macro: true,
            ..self.place
        };
        for argument in &mut arguments {
            self.within(place, |this| this.visit_expr_mut(argument));
        }
        self.found.exits = true;

        let continuation = arguments.pop()?;
        let span = generated(continuation.span());
        let dunlin = self.config.dunlin.at(span);
        let convert = match self.config.send {
            true => quote_spanned!(span=> frame),
            false => quote_spanned!(span=> local_frame),
        };
        let result = self.result;
        let exit = quote_spanned! {span=>
            {
                __next = #dunlin::frame::__expansion::Continuation(#continuation).#convert::<#result>();
                break 'exit;
            }
        };
        Some(match arguments.pop() {
            Some(condition) => quote_spanned!(span=> if (#condition) {} else #exit),
            None => exit,
        })
    }
}

fn is_call(expr: &Expr) -> bool {
    match expr {
        Expr::Group(group) => is_call(&group.expr),
        _ => matches!(expr, Expr::Call(_) | Expr::MethodCall(_)),
    }
}
