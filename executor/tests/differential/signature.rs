//! Random signatures, in each kind of item, with a call of each.

use fastrand::Rng;

use crate::{Fragments, pick};

/// A type and an argument of it. `text` is a `String` of the caller's.
type Parameter = (&'static str, &'static str);

const ANYWHERE: &[Parameter] = &[
    ("u8", "1"),
    ("&str", "&text"),
    ("&'static str", "\"static\""),
    ("Option<&str>", "Some(&text)"),
    ("std::borrow::Cow<'_, str>", "text.as_str().into()"),
    ("&(dyn Debug + Sync)", "&text"),
    ("Box<dyn Debug + Send + '_>", "Box::new(&text)"),
    ("impl Debug + Send", "&text"),
    ("Vec<impl Debug + Send>", "vec![&text]"),
    ("fn(&str) -> &str", "str::trim"),
    ("<u8 as std::ops::Not>::Output", "1"),
];

/// `#` is the position, which tells their drops apart.
const DROPPING: &[Parameter] = &[
    ("Loud", "Loud(1#)"),
    ("(Loud, Loud)", "(Loud(2#), Loud(3#))"),
    ("(Loud, [u64; 9])", "(Loud(4#), [0; 9])"),
];

const IN_AN_IMPL: &[Parameter] = &[("T", "&text"), ("Vec<T>", "vec![&text]")];

const IN_A_TRAIT: &[Parameter] = &[
    ("Self::Request", "vec![&text]"),
    ("Option<Self::Request>", "Some(vec![&text])"),
    ("Self::Item<'_>", "&text"),
    ("(u8, <Self as Service<T>>::Item<'_>)", "(1, &text)"),
];

/// Each is a receiver and its argument, made from `it`.
const RECEIVERS: &[Parameter] = &[
    ("", ""),
    ("self,", "it,"),
    ("&self,", "&it,"),
    ("&mut self,", "&mut it,"),
    ("self: Box<Self>,", "Box::new(it),"),
    ("self: Pin<&mut Self>,", "Pin::new(&mut it),"),
    ("self: &Arc<Self>,", "&Arc::new(it),"),
    ("#[cfg(false)] &self,", ""),
    ("#[cfg(true)] &self,", "&it,"),
];

/// Each is an attribute, and whether the parameter remains.
const CONDITIONS: &[(&str, bool)] = &[
    ("#[cfg(true)]", true),
    ("#[cfg(any())]", false),
    ("#[cfg_attr(all(), cfg(any()))]", false),
    ("#[cfg_attr(any(), cfg(any()))]", true),
    (
        "#[cfg_attr(true, allow(unused), cfg_attr(true, cfg(false)))]",
        false,
    ),
    ("#[allow(unused)] #[cfg(true)] #[cfg(not(false))]", true),
];

const GENERICS: &[&str] = &[
    "",
    "",
    "<'x>",
    "<#[cfg(false)] U: Missing>",
    "<#[cfg(false)] 'x>",
];

/// A function `f` with these statements, and a function `run` that calls it.
pub(crate) fn items(rng: &mut Rng, fragments: &mut Fragments, statements: &str) -> String {
    let home = rng.usize(..3);
    let types = [ANYWHERE, IN_AN_IMPL, &IN_A_TRAIT.repeat(3)][..=home].concat();
    let (receiver, this) = match home {
        0 => ("", ""),
        1 if rng.u8(..4) == 0 => ("self: Box<Holder<'h, T>>,", "Box::new(it),"),
        _ => pick(rng, RECEIVERS),
    };
    let (mut declared, mut defined) = (receiver.to_owned(), receiver.to_owned());
    let mut arguments = this.to_owned();
    for index in 0..rng.usize(..6) {
        let choices = pick(rng, &[DROPPING, &types, &types]);
        let (ty, argument) = pick(rng, choices);
        let (ty, argument) = match rng.u8(..8) {
            0 => (fragments.add("ty", ty), argument),
            1 => {
                let referent = pick(rng, &["impl Sync + Debug", "dyn Sync + Debug", "String"]);
                (format!("&{}", fragments.add("ty", referent)), "&text")
            }
            _ => (ty.to_owned(), argument),
        };
        let mut pattern = pick(rng, &["p#", "p#", "mut p#", "_", "ref p#"]).to_owned();
        if ty.starts_with("(Loud") && rng.bool() {
            pattern = pick(rng, &["(p#, _)", "(_, p#)", "(ref p#, ..)"]).to_owned();
        }
        pattern = pattern.replace('#', &index.to_string());
        if rng.u8(..5) == 0 {
            pattern = fragments.add("pat", &pattern);
        }
        let (condition, remains) = match rng.u8(..4) {
            0 => pick(rng, CONDITIONS),
            _ => ("", true),
        };
        declared += &format!("{condition} _: {ty}, ");
        defined += &format!("{condition} {pattern}: {ty}, ");
        if remains {
            arguments += &format!("{}, ", argument.replace('#', &index.to_string()));
        }
    }

    let generics = pick(rng, GENERICS);
    let result = match rng.u8(..6) {
        0 => "&str",
        _ => "&'static str",
    };
    let head = |inputs| format!("ATTRIBUTE async fn f{generics}({inputs}) -> {result}");
    let function = format!("{} {{\n{statements}\n\"end\" }}", head(&defined));
    let (items, path) = match home {
        0 => (function, "f"),
        1 => (
            format!(
                "struct Holder<'h, T>(&'h str, Option<T>, Loud);
                impl<'h, T: Send + Sync> Holder<'h, T> {{ {function} }}
                fn make(name: &str) -> Holder<'_, &String> {{ Holder(name, None, Loud(0)) }}"
            ),
            "Holder::<&String>::f",
        ),
        _ => (
            format!(
                "trait Service<T> {{ type Request; type Item<'i>; {}; }}
                impl<T: Send> Service<T> for Loud {{
                    type Request = Vec<T>;
                    type Item<'i> = &'i str;
                    {function}
                }}
                fn make(_: &str) -> Loud {{ Loud(0) }}",
                head(&declared)
            ),
            "<Loud as Service<&String>>::f",
        ),
    };
    let it = if home == 0 { "()" } else { "make(&name)" };
    format!(
        "{items}\n{}",
        caller(rng, it, &format!("{path}({arguments})"))
    )
}

/// Some callers end a borrow too soon, which the signature may or may not allow.
fn caller(rng: &mut Rng, it: &str, call: &str) -> String {
    let polls = pick(rng, &[0, 2, 99, 99, 99, 99, 99, 99]);
    let steps = match rng.u8(..10) {
        0 => format!("let future = {call}; drop(text); log(drive({polls}, future));"),
        1 => format!("let result = drive({polls}, {call}); drop(text); log(result);"),
        _ => format!("log(drive({polls}, {call}));"),
    };
    format!(
        "pub fn run() {{
            let (name, text) = (String::new(), String::new());
            let mut it = {it};
            {steps}
        }}"
    )
}
