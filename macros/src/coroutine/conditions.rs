//! `cfg` and `cfg_attr` on a function's parameters and generics, which only rustc can decide.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, GenericParam, Meta, Signature, Token};

/// If the signature has a condition, gives the signature where the first one holds and where it
/// does not, each after the attribute that selects it.
pub(super) fn split(sig: &mut Signature) -> Option<[(TokenStream, Signature); 2]> {
    let (owner, position, condition) = attributes(sig).enumerate().find_map(|(owner, attrs)| {
        let mut attrs = attrs.iter().enumerate();
        attrs.find_map(|(position, attr)| Some((owner, position, Condition::of(attr)?)))
    })?;
    let replaced_by = |replacements: Vec<Attribute>| {
        let mut sig = sig.clone();
        if let Some(attrs) = attributes(&mut sig).nth(owner) {
            attrs.splice(position..=position, replacements);
        }
        sig
    };
    let (holds, fails) = match condition.attributes {
        Some(attributes) => (replaced_by(attributes), replaced_by(Vec::new())),
        None => (replaced_by(Vec::new()), without(sig.clone(), owner)),
    };
    let predicate = condition.predicate;
    Some([
        (quote!(#[cfg(#predicate)]), holds),
        (quote!(#[cfg(not(#predicate))]), fails),
    ])
}

struct Condition {
    predicate: TokenStream,
    /// What a `cfg_attr` stands for.
    attributes: Option<Vec<Attribute>>,
}

impl Condition {
    fn of(attr: &Attribute) -> Option<Self> {
        let list = attr.meta.require_list().ok()?;
        let is_cfg_attr = list.path.is_ident("cfg_attr");
        if !is_cfg_attr && !list.path.is_ident("cfg") {
            return None;
        }
        let parser = |input: ParseStream<'_>| {
            let mut predicate = TokenStream::new();
            while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                predicate.extend([input.parse::<TokenTree>()?]);
            }
            let metas = Punctuated::<Meta, Token![,]>::parse_terminated(input)?;
            let attribute = |meta| Attribute {
                meta,
                ..attr.clone()
            };
            Ok(Self {
                predicate,
                attributes: is_cfg_attr.then(|| metas.into_iter().map(attribute).collect()),
            })
        };
        parser.parse2(list.tokens.clone()).ok()
    }
}

/// The attributes of each generic parameter, and then of each parameter.
fn attributes(sig: &mut Signature) -> impl Iterator<Item = &mut Vec<Attribute>> {
    let generics = sig.generics.params.iter_mut().map(|param| match param {
        GenericParam::Lifetime(param) => &mut param.attrs,
        GenericParam::Type(param) => &mut param.attrs,
        GenericParam::Const(param) => &mut param.attrs,
    });
    generics.chain(sig.inputs.iter_mut().map(|input| match input {
        FnArg::Receiver(receiver) => &mut receiver.attrs,
        FnArg::Typed(typed) => &mut typed.attrs,
    }))
}

/// Removes one of the parameters, counted as [`attributes`] gives them.
fn without(mut sig: Signature, owner: usize) -> Signature {
    let mut positions = 0..;
    let mut is_kept = || positions.next() != Some(owner);
    sig.generics.params = (sig.generics.params.into_iter().filter(|_| is_kept())).collect();
    sig.inputs = sig.inputs.into_iter().filter(|_| is_kept()).collect();
    sig
}
