//! The options of `#[dunlin::main]` and `#[dunlin::test]`, and which of them conflict.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::ParseStream;
use syn::{Error, Expr, Lit, LitBool, LitStr, Result};

use crate::options::{self, DunlinPath};

const KNOWN: &str = "`flavor`, `worker_threads`, `start_paused`, `seed`, `seeds`, `shuffle`, \
                     `tokio_pool`, `on_unjoined_panic`, `name` and `crate`";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Flavor {
    #[default]
    MultiThread,
    CurrentThread,
    Local,
}

#[derive(Default)]
pub(super) struct Settings {
    pub(super) flavor: Flavor,
    pub(super) seed: Option<Expr>,
    pub(super) seeds: Option<Expr>,
    /// Calls of the builder's methods of the same names.
    pub(super) calls: Vec<(syn::Ident, TokenStream)>,
    /// The options that have an effect, as messages name them.
    active: Vec<(&'static str, Span)>,
}

const CURRENT_THREAD: &str = "flavor = \"current_thread\"";
const LOCAL: &str = "flavor = \"local\"";

const CONFLICTS: [(&[&str], &[&str], &str); 4] = [
    (
        &["seed"],
        &["seeds"],
        "give one seed, or the number of seeds to try",
    ),
    (
        &["seed", "seeds"],
        &[LOCAL],
        "a seed does not order local tasks",
    ),
    (
        &["worker_threads", "shuffle"],
        &[CURRENT_THREAD, LOCAL],
        "that flavour has no workers; use `flavor = \"multi_thread\"`",
    ),
    (
        &["tokio_pool"],
        &["seed", "seeds", "start_paused", CURRENT_THREAD, LOCAL],
        "tokio's tasks would run on threads and a clock of their own",
    ),
];

impl Settings {
    pub(super) fn parse(tokens: TokenStream) -> Result<(Self, DunlinPath)> {
        let mut settings = Self::default();
        let dunlin = options::parse(tokens, KNOWN, |name, span, input| {
            settings.parse_one(name, span, input)
        })?;
        settings.check()?;
        Ok((settings, dunlin))
    }

    fn parse_one(&mut self, name: &str, span: Span, input: ParseStream<'_>) -> Result<bool> {
        let mut call = |value| self.calls.push((syn::Ident::new(name, span), value));
        let active = match name {
            "flavor" => {
                self.flavor = flavor(span, input)?;
                match self.flavor {
                    Flavor::MultiThread => None,
                    Flavor::CurrentThread => Some(CURRENT_THREAD),
                    Flavor::Local => Some(LOCAL),
                }
            }
            "name" => {
                let text = string(name, span, input)?;
                if text.value().trim().is_empty() {
                    return Err(Error::new_spanned(text, "`name` cannot be empty"));
                }
                call(quote!(#text));
                None
            }
            "worker_threads" => {
                let count = integer(name, 1, input)?;
                call(quote!(#count));
                Some("worker_threads")
            }
            "on_unjoined_panic" => {
                let hook: Expr = options::value(input)?;
                call(quote!(#hook));
                None
            }
            "seed" => {
                self.seed = Some(integer(name, 0, input)?);
                Some("seed")
            }
            "seeds" => {
                self.seeds = Some(integer(name, 1, input)?);
                Some("seeds")
            }
            _ => {
                let switches = ["start_paused", "shuffle", "tokio_pool"];
                let Some(name) = switches.into_iter().find(|&it| it == name) else {
                    return Ok(false);
                };
                let is_on = switch(name, span, input)?;
                call(quote!(#is_on));
                is_on.value.then_some(name)
            }
        };
        self.active.extend(active.map(|name| (name, span)));
        Ok(true)
    }

    fn check(&self) -> Result<()> {
        let find = |names: &[&str]| self.active.iter().find(|(name, _)| names.contains(name));
        for (some, others, why) in CONFLICTS {
            if let (Some((one, span)), Some((other, _))) = (find(some), find(others)) {
                let message = format!("`{one}` conflicts with `{other}`: {why}");
                return Err(Error::new(*span, message));
            }
        }
        Ok(())
    }
}

fn flavor(span: Span, input: ParseStream<'_>) -> Result<Flavor> {
    let text = string("flavor", span, input)?;
    match &*text.value() {
        "multi_thread" => Ok(Flavor::MultiThread),
        "current_thread" => Ok(Flavor::CurrentThread),
        "local" => Ok(Flavor::Local),
        _ => Err(Error::new_spanned(
            text,
            "no such flavour; write \"multi_thread\", \"current_thread\" or \"local\"",
        )),
    }
}

/// Any expression will do, but a literal must be an integer of at least `least`.
fn integer(name: &str, least: u64, input: ParseStream<'_>) -> Result<Expr> {
    let value = options::value(input)?;
    let is_good = match &value {
        Expr::Lit(literal) => {
            matches!(&literal.lit, Lit::Int(int) if int.base10_parse::<u64>()? >= least)
        }
        Expr::Unary(unary) => !matches!(unary.op, syn::UnOp::Neg(_)),
        _ => true,
    };
    let message = format!("`{name}` must be an integer of at least {least}");
    match is_good {
        true => Ok(value),
        false => Err(Error::new_spanned(value, message)),
    }
}

fn switch(name: &str, span: Span, input: ParseStream<'_>) -> Result<LitBool> {
    literal(
        span,
        input,
        format!("write `{name} = true` or `{name} = false`"),
    )
}

fn string(name: &str, span: Span, input: ParseStream<'_>) -> Result<LitStr> {
    literal(
        span,
        input,
        format!("write `{name} = \"..\"`, with a string"),
    )
}

/// The `= value` after the option at `span`.
fn literal<T: syn::parse::Parse>(span: Span, input: ParseStream<'_>, message: String) -> Result<T> {
    let value: Expr = options::value(input).map_err(|_| Error::new(span, &message))?;
    syn::parse2(quote!(#value)).map_err(|_| Error::new_spanned(value, message))
}
