//! The hygiene of generated code.

use proc_macro2::Span;

/// The span for generated code that stands for the user's code at `span`. Errors point there, the
/// user's lints stay quiet, and the user's code cannot name the variables and labels.
///
/// The user's constants and unit structs are still seen, and would turn a binding of the same name
/// into a pattern. So the names of generated variables begin with `__`.
pub(crate) fn generated(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
