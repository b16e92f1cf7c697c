//! The fragments of a `macro_rules!` macro, such as `$e:expr`, in an attribute's input.
//!
//! Each arrives in invisible brackets, which rustc ignores in the attribute's output. So `$e * 2`
//! would come to mean `1 + 2 * 2`, unless real brackets take their place.

use std::mem;

use proc_macro2::{Delimiter, Group};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Type, TypeParen};

/// Makes the fragments in what it visits keep their meaning. It leaves the arguments of macros
/// alone, since tokens that are not taken apart keep their brackets.
pub(crate) struct Fragments;

impl VisitMut for Fragments {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        ungroup(expr);
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        if let Type::Group(group) = ty
            && matches!(&*group.elem, Type::TraitObject(object) if object.bounds.len() > 1)
        {
            *ty = Type::Paren(TypeParen {
                attrs: mem::take(&mut group.attrs),
                paren_token: Default::default(),
                elem: group.elem.clone(),
            });
        }
        visit_mut::visit_type_mut(self, ty);
    }
}

/// Takes off invisible brackets, so that syn prints real ones where precedence needs them.
pub(crate) fn ungroup(expr: &mut Expr) {
    while let Expr::Group(group) = expr
        && group.attrs.is_empty()
    {
        *expr = mem::replace(&mut group.expr, Expr::PLACEHOLDER);
    }
}

/// The brackets for a group that is rebuilt among tokens whose syntax is unknown.
pub(crate) fn delimiter(group: &Group) -> Delimiter {
    use Expr::{Binary, Cast, Range, Reference, Unary};
    let is_an_operation = || {
        let expr = syn::parse2(group.stream());
        matches!(
            expr,
            Ok(Binary(_) | Cast(_) | Range(_) | Reference(_) | Unary(_))
        )
    };
    match group.delimiter() {
        Delimiter::None if is_an_operation() => Delimiter::Parenthesis,
        written => written,
    }
}
