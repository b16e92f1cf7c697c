//! `address!`: each use of its binding becomes a fresh access, through a lender that is `!Send`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprPath, Ident, Local, Macro, Pat, Stmt};

use super::macro_call::{Suspension, is_named, mark_rewritten, mentions, suspension};
use super::rewrite::{Rewriter, Variable, error};
use crate::span::generated;

/// The local macro that gives a reference to a new lender.
pub(super) const LENDER: &str = "__dunlin_lender";

/// The call is the user's for rustc, so that errors about the lender point to `span`.
fn new_lender(span: Span) -> TokenStream {
    let lender = Ident::new(LENDER, span);
    quote_spanned!(span=> #lender!())
}

impl Rewriter<'_> {
    pub(super) fn is_address(&self, name: &Ident) -> bool {
        let mut innermost_first = self.variables.iter().rev();
        (innermost_first.find(|variable| variable.name == *name)).is_some_and(|v| v.is_address)
    }

    pub(super) fn addresses(&self) -> Vec<Ident> {
        let visible = |v: &&Variable| v.is_address && self.is_address(&v.name);
        let addresses = self.variables.iter().filter(visible);
        addresses.map(|variable| variable.name.clone()).collect()
    }

    /// Rewrites `let name = address!(KEY)`, if that is what this is.
    pub(super) fn bind_address(&mut self, local: &mut Local) -> bool {
        let (pattern, ty) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Some(&typed.ty)),
            pattern => (pattern, None),
        };
        let (Pat::Ident(binding), Some(init)) = (pattern, &mut local.init) else {
            return false;
        };
        let Expr::Macro(call) = &mut *init.expr else {
            return false;
        };
        let Some(is_address) = self.rewrite_address_call(&mut call.mac) else {
            return false;
        };
        self.variables.push(Variable {
            name: binding.ident.clone(),
            is_address,
        });
        if let Some(ty) = ty.filter(|_| is_address) {
            // The annotation describes the uses, so check it against one.
            let span = generated(ty.span());
            let used = self.access(quote_spanned!(span=> __address), ty.span());
            *init.expr = Expr::Verbatim(quote_spanned! {span=>
                { let __address = #call; if false { let _: #ty = #used; } __address }
            });
            local.pat = pattern.clone();
        }
        true
    }

    /// Rewrites a name that is bound to an address, or a call of `address!` that is used at once.
    pub(super) fn rewrite_address_use(&mut self, expr: &mut Expr) -> bool {
        match expr {
            Expr::Path(path) => match self.bound_name(path) {
                Some(name) => *expr = self.use_of(name),
                None => return false,
            },
            Expr::Macro(call) => match self.rewrite_address_call(&mut call.mac) {
                Some(true) => {
                    let span = call.mac.path.span();
                    *expr = Expr::Verbatim(self.access(call.to_token_stream(), span));
                }
                Some(false) => {}
                None => return false,
            },
            _ => return false,
        }
        true
    }

    pub(super) fn use_of(&self, name: &Ident) -> Expr {
        if self.place.nested {
            let message = format!(
                "`{name}` comes from `address!`, so it cannot be used in a closure or a nested \
                 `async` block; use `KEY.with(|value| ..)` there"
            );
            return error(Error::new(name.span(), message));
        }
        Expr::Verbatim(self.access(quote!(#name), name.span()))
    }

    /// A lender to declare before the first of the `rest` of a block, so that this `let` may keep a
    /// reference. It lives to the end of the block, so it is given only where nothing suspends.
    pub(super) fn lender(&self, rest: &[Stmt]) -> Option<Stmt> {
        let init = match rest {
            [Stmt::Local(local), ..] => &local.init.as_ref()?.expr,
            _ => return None,
        };
        let addresses = self.addresses();
        if addresses.is_empty() || self.place.nested || self.place.in_macro {
            return None;
        }
        if !mentions(init.to_token_stream(), &addresses) {
            return None;
        }
        let span = generated(init.span());
        let lender = new_lender(init.span());
        let report = match (suspension(quote!(#(#rest)*)), self.is_reference(init)) {
            (Suspension::None, _) | (Suspension::Possible, true) => None,
            (Suspension::Certain, true) => {
                let message = "this reference to a thread-local is still in scope at a later \
                               `.await`, after which the coroutine may be on another thread; copy \
                               the value out, or end the reference in an inner block";
                Some(Error::new_spanned(init, message).into_compile_error())
            }
            (_, false) => return None,
        };
        let statement = quote_spanned!(span=> #report let __lender = #lender;);
        Some(Stmt::Item(syn::Item::Verbatim(statement)))
    }

    /// Whether this is plainly a reference to a thread-local, or to a part of one.
    fn is_reference(&self, expr: &Expr) -> bool {
        let mut place = match expr {
            Expr::Reference(reference) => &*reference.expr,
            Expr::Path(_) => expr,
            _ => return false,
        };
        loop {
            place = match place {
                Expr::Path(path) => return self.bound_name(path).is_some(),
                Expr::Field(field) => &field.base,
                Expr::Index(index) => &index.expr,
                Expr::Paren(paren) => &paren.expr,
                Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Deref(_)) => &unary.expr,
                _ => return false,
            }
        }
    }

    fn bound_name<'p>(&self, path: &'p ExprPath) -> Option<&'p Ident> {
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.is_address(name).then_some(name)
    }

    /// A reference to the running thread's value.
    fn access(&self, address: TokenStream, used_at: Span) -> TokenStream {
        let span = generated(used_at);
        let lender = match self.place.lent && !self.place.in_macro {
            true => quote_spanned!(span=> __lender),
            false => new_lender(used_at),
        };
        let dunlin = self.config.dunlin.at(span);
        quote_spanned!(span=> #dunlin::tls::__address::ThreadLocalBorrow::get(#lender, #address))
    }

    /// If this is `address!(KEY)`, makes it give an `Address` or an error, and says whether it is
    /// the former.
    pub(super) fn rewrite_address_call(&mut self, call: &mut Macro) -> Option<bool> {
        if !is_named(call, "address") || self.config.is_entry {
            return None;
        }
        let key: ExprPath = call.parse_body().ok()?;
        let refusal = if !self.config.send {
            "`address!` needs a `Send` coroutine, in which the compiler can check its references; \
             remove `?Send`, or use `KEY.with(|value| ..)`"
        } else if self.place.nested {
            "`address!` cannot be used in a closure, in a nested `async` block or under \
             `#[instrument]`; use `KEY.with(|value| ..)` there"
        } else {
            let span = generated(key.span());
            let dunlin = self.config.dunlin.at(span);
            let code = quote_spanned!(span=> #dunlin::tls::__address::Address::new(|| &#key));
            mark_rewritten(call, code);
            self.found.addresses = true;
            return Some(true);
        };
        let error = Error::new_spanned(&call.path, refusal);
        mark_rewritten(call, error.into_compile_error());
        Some(false)
    }
}
