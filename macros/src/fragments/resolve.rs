//! After the parse: each fragment is read as what its position calls for, and gets real brackets
//! where it needs them.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::token::Paren;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Expr, ExprParen, Macro, Pat, PatParen, Stmt, Type, TypeParen, parse2};

use super::is_let;
use super::mark::MARKER;
use crate::span::generated;

pub(super) struct Resolver;

impl VisitMut for Resolver {
    // syn prints the brackets that an expression's precedence needs.
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let (attrs, inner) = match expr {
            Expr::Group(group) => {
                let inner = mem::replace(&mut *group.expr, Expr::PLACEHOLDER);
                (mem::take(&mut group.attrs), inner)
            }
            Expr::Macro(call) if is_marker(&call.mac) => {
                (mem::take(&mut call.attrs), expression(&call.mac.tokens))
            }
            _ => return visit_mut::visit_expr_mut(self, expr),
        };
        *expr = with_attributes(attrs, inner);
        self.visit_expr_mut(expr);
    }

    fn visit_stmt_mut(&mut self, stmt: &mut Stmt) {
        if let Stmt::Macro(call) = stmt
            && is_marker(&call.mac)
        {
            let (attrs, content) = (mem::take(&mut call.attrs), &call.mac.tokens);
            let end = call.semi_token.unwrap_or_default();
            let whole = quote!(#(#attrs)* #content #end);
            *stmt = if is_let(content) || parse2::<Macro>(content.clone()).is_ok() {
                parse2(whole.clone()).unwrap_or(Stmt::Expr(Expr::Verbatim(whole), None))
            } else {
                Stmt::Expr(with_attributes(attrs, expression(content)), Some(end))
            };
            return self.visit_stmt_mut(stmt);
        }
        visit_mut::visit_stmt_mut(self, stmt);
    }

    fn visit_pat_mut(&mut self, pat: &mut Pat) {
        let Pat::Macro(call) = pat else {
            visit_mut::visit_pat_mut(self, pat);
            // `&$p` with `mut x` is not `&mut x`.
            if let Pat::Reference(reference) = pat
                && matches!(&*reference.pat, Pat::Ident(name) if name.mutability.is_some())
            {
                bracket_pattern(&mut reference.pat);
            }
            return;
        };
        if is_marker(&call.mac) {
            let (attrs, content) = (mem::take(&mut call.attrs), call.mac.tokens.clone());
            let parsed = Pat::parse_multi_with_leading_vert.parse2(content.clone());
            *pat = parsed.unwrap_or(Pat::Verbatim(content));
            self.visit_pat_mut(pat);
            if matches!(pat, Pat::Or(_) | Pat::Range(_)) {
                bracket_pattern(pat);
            }
            if !attrs.is_empty() {
                *pat = Pat::Verbatim(quote!(#(#attrs)* #pat));
            }
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        *ty = match ty {
            Type::Group(group) => mem::replace(&mut group.elem, Type::Verbatim(quote!())),
            Type::Macro(call) if is_marker(&call.mac) => {
                let content = &call.mac.tokens;
                parse2(content.clone()).unwrap_or_else(|_| Type::Verbatim(content.clone()))
            }
            _ => return visit_mut::visit_type_mut(self, ty),
        };
        self.visit_type_mut(ty);
        // These could take in a `+` that follows, or give up one of their own.
        use Type::{FnPtr, ImplTrait, Ptr, Reference, TraitObject};
        if let FnPtr(_) | ImplTrait(_) | Ptr(_) | Reference(_) | TraitObject(_) = ty {
            *ty = Type::Paren(TypeParen {
                attrs: Vec::new(),
                paren_token: brackets(),
                elem: Box::new(mem::replace(ty, Type::Verbatim(quote!()))),
            });
        }
    }
}

fn is_marker(call: &Macro) -> bool {
    call.path.is_ident(MARKER)
}

/// Brackets that no lint calls needless.
fn brackets() -> Paren {
    Paren(generated(Span::call_site()))
}

/// What syn cannot read is left for rustc to judge.
fn expression(content: &TokenStream) -> Expr {
    parse2(content.clone()).unwrap_or_else(|_| Expr::Verbatim(quote!((#content))))
}

/// Puts attributes on the whole of an expression.
pub(crate) fn with_attributes(attrs: Vec<Attribute>, expr: Expr) -> Expr {
    if attrs.is_empty() {
        return expr;
    }
    Expr::Paren(ExprParen {
        attrs,
        paren_token: brackets(),
        expr: Box::new(expr),
    })
}

fn bracket_pattern(pat: &mut Pat) {
    *pat = Pat::Paren(PatParen {
        attrs: Vec::new(),
        paren_token: brackets(),
        pat: Box::new(mem::replace(pat, Pat::Verbatim(quote!()))),
    });
}
