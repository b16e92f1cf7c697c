//! `guard!` and `side_exit!`: each becomes a `break` to the block around the body.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, Macro};

use super::config::Config;
use super::macro_call::{is_named, parse_arguments};
use super::rewrite::{Place, Rewriter};
use crate::span::generated;

/// The local macro that leaves the frame for its operand.
pub(super) const EXIT: &str = "__dunlin_exit";

/// Wraps the body in the block that exits leave, so that its locals have dropped by the time that
/// the frame is left.
pub(super) fn enclose(
    body: TokenStream,
    result: &TokenStream,
    config: &Config,
    span: Span,
) -> TokenStream {
    let (dunlin, frame) = (config.dunlin.at(span), config.frame_type(span));
    let exit = Ident::new(EXIT, span);
    quote_spanned! {span=>
        use #dunlin::frame::__expansion::PlaceInFrame as _;
        let __next: #frame<'_, #result>;
        'exit: { #body }
        #[allow(unreachable_code)]
        return #exit!(__next);
    }
}

impl Rewriter<'_> {
    /// The code for an exit, if this call is one.
    pub(super) fn exit(&mut self, call: &Macro) -> Option<TokenStream> {
        let conditions = match () {
            () if self.config.is_entry => return None,
            () if is_named(call, "guard") => 1,
            () if is_named(call, "side_exit") => 0,
            () => return None,
        };
        let mut arguments = Vec::from_iter(parse_arguments(call.tokens.clone())?);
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
    matches!(expr, Expr::Call(_) | Expr::MethodCall(_))
}
