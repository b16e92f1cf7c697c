//! The walk over a coroutine's block, which tracks scopes and links awaits.

use std::mem;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Error, Expr, ExprAwait, Ident, Signature};

use super::config::Config;
use crate::fragments::{Splicer, with_attributes};
use crate::span::generated;

/// The local macro that awaits its operand, and links it into the chain if it is a frame.
pub(super) const LINK: &str = "__dunlin_await";

/// What the rewritten block needs around it.
#[derive(Default)]
pub(super) struct Found {
    pub(super) links: bool,
    pub(super) exits: bool,
    pub(super) addresses: bool,
    pub(super) scopes: bool,
    /// There is a `return`, a `?`, or a macro that may hide one.
    pub(super) early_returns: bool,
    pub(super) splicer: Splicer,
}

/// Where the walk is.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// In a closure, an `async` block or a `const` block: code that is not the body's own.
    pub(super) nested: bool,
    /// In a macro's arguments, which may end up anywhere.
    pub(super) in_macro: bool,
    /// In the block of a `scope!`, where each wake must reach this frame: a child may have panicked.
    pub(super) in_scope: bool,
    /// In a `let` whose references to thread-locals may last to the end of the block.
    pub(super) lent: bool,
}

/// A variable in scope.
pub(super) struct Variable {
    pub(super) name: Ident,
    pub(super) is_address: bool,
}

pub(super) struct Rewriter<'a> {
    pub(super) config: &'a Config,
    pub(super) sig: &'a Signature,
    /// The result's type.
    pub(super) result: &'a TokenStream,
    pub(super) place: Place,
    /// Innermost last.
    pub(super) variables: Vec<Variable>,
    pub(super) found: Found,
}

impl<'a> Rewriter<'a> {
    pub(super) fn rewrite(
        block: &mut Block,
        sig: &'a Signature,
        result: &'a TokenStream,
        config: &'a Config,
    ) -> Found {
        let mut rewriter = Self {
            config,
            sig,
            result,
            place: Place::default(),
            variables: Vec::new(),
            found: Found::default(),
        };
        rewriter.visit_block_mut(block);
        rewriter.found
    }

    /// Runs `walk` in another place, and forgets the variables that it declares.
    pub(super) fn within<R>(&mut self, place: Place, walk: impl FnOnce(&mut Self) -> R) -> R {
        let (outer, declared) = (mem::replace(&mut self.place, place), self.variables.len());
        let result = walk(self);
        self.place = outer;
        self.variables.truncate(declared);
        result
    }

    fn scoped(&mut self, walk: impl FnOnce(&mut Self)) {
        self.within(self.place, walk);
    }

    /// The await with a link, where one is possible.
    fn link(&mut self, expr: &mut ExprAwait) -> Option<Expr> {
        if self.config.elide && self.calls_itself(&expr.base) {
            let message = "an elided frame cannot contain itself; remove `elide` from a \
                           coroutine that recurses";
            *expr.base = error(Error::new_spanned(&expr.base, message));
        }
        let Place {
            nested,
            in_macro,
            in_scope,
            ..
        } = self.place;
        if self.config.elide || self.config.is_entry || nested || in_macro || in_scope {
            return None;
        }
        self.found.links = true;
        let end = expr.await_token.span;
        // Brackets that the await needed would draw a warning around an argument.
        let operand = match &*expr.base {
            Expr::Paren(paren) if paren.attrs.is_empty() => paren.expr.to_token_stream(),
            Expr::Block(block) => quote_spanned!(generated(end)=> (#block)),
            operand => operand.to_token_stream(),
        };
        // The call spans the user's expression, so errors point there.
        let start = operand.clone().into_iter().next()?.span();
        let link = Ident::new(LINK, start);
        let call = Expr::Verbatim(quote_spanned!(end=> #link!(#operand)));
        Some(with_attributes(mem::take(&mut expr.attrs), call))
    }

    fn calls_itself(&self, expr: &Expr) -> bool {
        let is_method = self.sig.receiver().is_some();
        let is_just = |expr: &Expr, name: &str| matches!(expr, Expr::Path(path) if path.qself.is_none() && path.path.is_ident(name));
        match expr {
            Expr::Call(call) => !is_method && is_just(&call.func, &self.sig.ident.to_string()),
            Expr::MethodCall(call) => {
                is_method && call.method == self.sig.ident && is_just(&call.receiver, "self")
            }
            _ => false,
        }
    }
}

/// An expression that reports `error`.
pub(super) fn error(error: Error) -> Expr {
    let error = error.into_compile_error();
    Expr::Verbatim(quote::quote!((#error)))
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        self.found.early_returns |=
            matches!(expr, Expr::Return(_) | Expr::Try(_) | Expr::Verbatim(_));
        if self.rewrite_address_use(expr) {
            return;
        }
        match expr {
            Expr::Await(awaited) => {
                self.visit_expr_mut(&mut awaited.base);
                if let Some(linked) = self.link(awaited) {
                    *expr = linked;
                }
            }
            Expr::Closure(_) | Expr::Async(_) | Expr::Const(_) => {
                let place = Place {
                    nested: true,
                    ..self.place
                };
                self.within(place, |this| visit_mut::visit_expr_mut(this, expr));
            }
            Expr::If(branch) => {
                self.scoped(|this| {
                    this.visit_expr_mut(&mut branch.cond);
                    this.visit_block_mut(&mut branch.then_branch);
                });
                if let Some((_, otherwise)) = &mut branch.else_branch {
                    self.visit_expr_mut(otherwise);
                }
            }
            Expr::While(_) => self.scoped(|this| visit_mut::visit_expr_mut(this, expr)),
            Expr::ForLoop(each) => self.scoped(|this| {
                this.visit_expr_mut(&mut each.expr);
                this.visit_pat_mut(&mut each.pat);
                this.visit_block_mut(&mut each.body);
            }),
            Expr::Let(test) => {
                self.visit_expr_mut(&mut test.expr);
                self.visit_pat_mut(&mut test.pat);
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let place = Place {
            lent: false,
            ..self.place
        };
        self.within(place, |this| {
            let mut index = 0;
            while index < block.stmts.len() {
                let lender = this.lender(&block.stmts[index..]);
                this.place.lent = lender.is_some();
                this.visit_stmt_mut(&mut block.stmts[index]);
                if let Some(lender) = lender {
                    block.stmts.insert(index, lender);
                    index += 1;
                }
                index += 1;
            }
        });
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        if self.bind_address(local) {
            return;
        }
        if let Some(init) = &mut local.init {
            self.visit_local_init_mut(init);
        }
        self.visit_pat_mut(&mut local.pat);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| visit_mut::visit_arm_mut(this, arm));
    }

    fn visit_pat_ident_mut(&mut self, pat: &mut syn::PatIdent) {
        self.variables.push(Variable {
            name: pat.ident.clone(),
            is_address: false,
        });
        visit_mut::visit_pat_ident_mut(self, pat);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        self.visit_expr_mut(&mut field.expr);
        if !matches!(field.expr, Expr::Path(_)) {
            // The shorthand `Struct { name }` has no room for a rewritten value.
            field.colon_token.get_or_insert_default();
        }
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        self.found.early_returns = true;
        self.rewrite_macro(call);
    }

    // Items, types and attributes are not code that the body runs.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
