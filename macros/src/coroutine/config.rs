//! The options of `#[coroutine]`.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::{Error, Expr, ExprLit, ExprPath, Lit, Result};

use crate::options::{self, DunlinPath, value};

const KNOWN: &str = "`align = N`, `allocator = STATIC`, `elide`, `?Send` and `crate = path`";

/// The most that `#[repr(align)]` accepts.
const MAX_ALIGN: usize = 1 << 29;

pub(super) struct Config {
    pub(super) align: Option<usize>,
    pub(super) allocator: Option<ExprPath>,
    pub(super) elide: bool,
    pub(super) send: bool,
    /// The attribute has already moved itself below the function's other attributes.
    pub(super) deferred: bool,
    /// The body is that of `main` or of a test, in which only scopes are rewritten.
    pub(super) is_entry: bool,
    pub(super) dunlin: DunlinPath,
}

impl Config {
    pub(super) fn parse(tokens: TokenStream) -> Result<Self> {
        let (mut align, mut allocator, mut elide) = (None, None, None);
        let (mut send, mut deferred) = (true, false);
        let dunlin = options::parse(tokens, KNOWN, |name, span, input| {
            match name {
                "align" => align = Some(alignment(value(input)?)?),
                "allocator" => allocator = Some(allocator_path(value(input)?)?),
                "elide" => elide = Some(span),
                "?Send" => send = false,
                "__deferred" => deferred = true,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if let (Some(span), Some(_)) = (elide, &allocator) {
            let message = "an elided frame is never allocated; remove `elide` or `allocator`";
            return Err(Error::new(span, message));
        }
        Ok(Self {
            align,
            allocator,
            elide: elide.is_some(),
            send,
            deferred,
            is_entry: false,
            dunlin,
        })
    }

    pub(super) fn of_entry(dunlin: DunlinPath) -> Self {
        Self {
            align: None,
            allocator: None,
            elide: false,
            send: false,
            deferred: false,
            is_entry: true,
            dunlin,
        }
    }

    pub(super) fn frame_type(&self, span: Span) -> TokenStream {
        let dunlin = self.dunlin.at(span);
        match self.send {
            true => quote_spanned!(span=> #dunlin::Frame),
            false => quote_spanned!(span=> #dunlin::LocalFrame),
        }
    }
}

fn alignment(value: Expr) -> Result<usize> {
    if let Expr::Lit(ExprLit {
        lit: Lit::Int(int), ..
    }) = &value
        && let Ok(align @ ..=MAX_ALIGN) = int.base10_parse()
        && align.is_power_of_two()
    {
        return Ok(align);
    }
    let message = "`align` must be a power of two, written as an integer, and at most 2^29";
    Err(Error::new_spanned(value, message))
}

fn allocator_path(value: Expr) -> Result<ExprPath> {
    match value {
        Expr::Path(path) => Ok(path),
        _ => Err(Error::new_spanned(
            value,
            "`allocator` must be the path of a `static` that implements `FrameAllocator`",
        )),
    }
}
