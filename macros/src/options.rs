//! What the attributes' option lists have in common.

use proc_macro_crate::FoundCrate;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Error, Expr, Ident, LitStr, Path, Result, Token};

use crate::fragments;

/// Parses `name`, `?name` and `name = value`, separated by commas, and returns the path of dunlin.
///
/// `option` gets each name, with its `?`, and parses the value if there is one. It returns false for
/// a name that is not among those `known`.
pub(crate) fn parse(
    tokens: TokenStream,
    known: &str,
    mut option: impl FnMut(&str, Span, ParseStream<'_>) -> Result<bool>,
) -> Result<DunlinPath> {
    let mut dunlin = None;
    let mut seen = Vec::new();
    let list = |input: ParseStream<'_>| {
        while !input.is_empty() {
            let maybe = input.parse::<Option<Token![?]>>()?.map_or("", |_| "?");
            let Ok(ident) = Ident::parse_any(input) else {
                return Err(input.error(format!("expected an option: {known}")));
            };
            let (name, span) = (format!("{maybe}{ident}"), ident.span());
            if seen.contains(&name) {
                return Err(Error::new(span, format!("`{name}` is given twice")));
            }
            if name == "crate" {
                input.parse::<Token![=]>()?;
                dunlin = Some(match input.parse::<Option<LitStr>>()? {
                    Some(quoted) => quoted.parse()?,
                    None => Path::parse_mod_style(input)?,
                });
            } else if !option(&name, span, input)? {
                let message = format!("unknown option `{name}`; the options are {known}");
                return Err(Error::new(span, message));
            }
            seen.push(name);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(())
    };
    list.parse2(tokens)?;
    Ok(dunlin.map_or_else(DunlinPath::from_manifest, DunlinPath::Given))
}

/// Parses `= value`.
pub(crate) fn value(input: ParseStream<'_>) -> Result<Expr> {
    input.parse::<Token![=]>()?;
    let value = input.parse::<Expr>()?.into_token_stream();
    fragments::parse(value, Expr::parse, |visitor, expr| {
        visitor.visit_expr_mut(expr)
    })
}

/// How the user's crate names dunlin.
pub(crate) enum DunlinPath {
    Given(Path),
    Dependency(String),
}

impl DunlinPath {
    fn from_manifest() -> Self {
        Self::Dependency(match proc_macro_crate::crate_name("dunlin") {
            Ok(FoundCrate::Name(name)) => name,
            Ok(FoundCrate::Itself) | Err(_) => "dunlin".to_owned(),
        })
    }

    /// The path, placed so that errors about what follows it point to `span`.
    pub(crate) fn at(&self, span: Span) -> TokenStream {
        match self {
            Self::Given(path) => path.to_token_stream(),
            Self::Dependency(name) => {
                let (root, name) = (Token![::](span), Ident::new(name, span));
                quote!(#root #name)
            }
        }
    }
}
