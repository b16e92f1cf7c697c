//! Random statements, with a fragment of each kind in each place where it could lose its meaning.

use fastrand::Rng;

use crate::{Fragments, pick};

/// A kind of fragment, its values, and statements that use it as `@`. A case's variable is `n` in
/// the values and `$n` in the statements.
type Kind = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
);

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    ("expr", &[
        "1 + 2", "-3", "n - 1", "n as i64", "n | 8", "*&n", "if n > 2 { 1 } else { 2 }", "{ 4 }",
        "match n { 0 => 5, _ => 6 }", "child(n).await", "child(1).await - pause(2).await",
        "Wrap { value: 3i64 }.value", "i64::abs(2) + 1", "(|| 1i64)() + 1", "{ let _l = Loud(9); 1i64 }",
    ], &[
        "log(@ * 2);", "log(10 - @);", "log(0i64 + -@);", "log(match $n { 2 => @, _ => 0 });", "for x in 0..@ { log(x); }", "log(i64::abs(@));", "log(@ as u8);",
        "log((@ < 3, 3 < @));", "if @ == 3 { log(0); }", "$n += @ * child(@).await;",
        "log(i64::abs(#[allow(unused)] @) * child(1).await);", "match @ { 3 => log(3), other => log(other) }",
        "let Some(x) = Some(@) else { panic!() }; log(x);", "for x in 0..@ % 3 { log(x); }",
    ]),
    ("expr", &["-3", "SEVEN", "4", "{ 1 + 1 }"], &[
        "log(std::any::type_name::<Count<@>>());", "log(const { 2 * @ });",
    ]),
    ("expr", &["|| 1", "move || 1 + 1", "Wrap { value: || 3 }.value", "|| -> i64 { 4 }"], &[
        "log(@());", "log(@() + child(1).await);",
    ]),
    ("expr", &["1..3", "(1..3).rev()", "[1, 2].into_iter()", "2..=2"], &[
        "log(@.count());", "for x in @ { log(child(x).await); }",
    ]),
    ("expr", &["n > 1 || n < 0", "n == 2", "n > 0 && n < 0", "Wrap { value: n } == Wrap { value: 2 }"], &[
        "log(!@);", "log(false && @);", "if @ { log(1); }", "log(@.then_some(1));",
        "if let true = @ && $n > 0 { log(2); }", "guard!(@ || $n > 0, fallback());",
    ]),
    ("stmt", &[
        "let n = n + 1", "let mut n: i64 = child(n).await", "n += 2", "log(n)", "if n > 1 { n = 0 }",
        "let Some(_) = Some(n) else { panic!() }", "#[cfg(false)] let n = 0", "const _: () = ();",
        "let _loud = Loud(8)", "assert!(n < 9999)",
    ], &["@;", "@ log($n);", "{ @ @ log($n); }", "#[cfg(false)] @;", "{ @ }"]),
    ("pat", &["1 | 2", "1..=3", "_", "0 | 3..", "mut x", "x @ 2", "-1", "| 2", "SEVEN"], &[
        "if let whole AT @ = $n { log(whole); }", "log(match &$n { &@ => 1, _ => 0 });",
        "log(matches!([$n], [@]));", "if let Some(@) | Some(@) = Some($n) { log(1); }",
    ]),
    ("pat_param", &["x", "_", "(a, _)", "(ref a, mut b)"], &[
        "let @ = (Loud(6), Loud(7)); log(0);", "(|@| log(1))((Loud(6), Loud(7)));",
    ]),
    ("ty", &[
        "dyn Debug + Sync", "u8", "Vec<u8>", "fn() -> u8", "&'static (dyn Debug + Sync)", "[u8]",
        "<u8 as std::ops::Not>::Output", "&'static dyn Debug",
    ], &[
        "log(std::any::type_name::<&@>());", "log(size_of::<*const @>());", "log(size_of::<fn() -> Box<@>>());",
        "log(std::any::type_name::<dyn Fn() -> &'static @>());", "log(std::any::type_name::<dyn Fn(u8) -> *const @>());",
    ]),
    ("ty", &["u8", "i64", "std::primitive::usize"], &["log($n as @ < 3);", "log(<@>::MAX);"]),
    ("path", &["Some<i64>", "Some", "Option<i64>::Some"], &[
        "log(@($n));", "if let @(value) = Some($n) { log(value); }",
    ]),
    ("path", &["Fn(u8) -> u8", "AsRef<str>", "Debug"], &["log(size_of::<&(dyn @ + Send)>());"]),
    ("block", &["{ 1 }", "{ child(n).await }", "{ let _loud = Loud(5); pause(n).await }"], &[
        "log(@ + 1);", "log(if $n > 0 @ else @);", "log(async @.await);",
    ]),
    ("block", &["{ log(1) }", "{ child(n).await; }"], &[
        "@ log(2);", "match $n { 2 => @ _ => {} }", "for _ in 0..2 @", "@ -1;",
    ]),
    ("literal", &["-2i64", "2i64"], &["log(@.pow(2));", "log(matches!($n, @..=5));", "log(1 - @);"]),
    ("lifetime", &["'outer"], &["@: loop { loop { child(0).await; break @; } }"]),
    ("item", &["fn item() -> i64 { 3 }", "use std::env::args as item;", "const fn item() -> u8 { 1 }"], &[
        "{ @ log(size_of_val(&item())); }",
    ]),
    ("meta", &["cfg(false)", "cfg(all())", "allow(unused)", "cfg_attr(true, cfg(false))"], &[
        "#[@] log(1);", "#[@] child(1).await;",
    ]),
    ("vis", &["", "pub(crate)"], &["{ @ struct Local(@ u8); log(Local(1).0); }"]),
    ("tt", &["(1 + 2)", "n"], &["log(@ * 2);"]),
    ("ident", &["other"], &["let @ = child($n).await; log(@);"]),
];

/// Where a statement `%` may stand.
const PLACES: &[&str] = &[
    "%",
    "%",
    "{ let _local = Loud(4); % }",
    "foreign!(guard!(true, fallback()) => %);",
    "foreign!(guard!($n != 3, fallback()) => { % });",
    "{ let key = address!(KEY); crate::foreign!(log(*key) => { % }); }",
    "{ let key = address!(KEY); assert!(*key == 7 && { % true }); }",
];

/// Deals every value with every use before it repeats one, since a fault often shows in one pair.
#[derive(Default)]
pub(crate) struct Deck(Vec<[&'static str; 3]>);

impl Deck {
    fn deal(&mut self, rng: &mut Rng) -> [&'static str; 3] {
        if self.0.is_empty() {
            for &(kind, values, uses) in KINDS {
                for &value in values {
                    (self.0).extend(uses.iter().map(|&statement| [kind, value, statement]));
                    (self.0).push([kind, value, "trees!(guard!(true, fallback()); @ + @);"]);
                }
            }
            rng.shuffle(&mut self.0);
        }
        self.0.pop().unwrap()
    }
}

pub(crate) fn statements(rng: &mut Rng, deck: &mut Deck, fragments: &mut Fragments) -> String {
    let mut statements = String::new();
    for _ in 0..8 {
        let [kind, value, statement] = deck.deal(rng);
        let fragment = fragments.add(kind, value);
        let statement = statement.replace('@', &fragment).replace(" AT ", " @ ");
        let placed = pick(rng, PLACES).replace('%', &statement);
        statements += &format!("{{ let mut $n: i64 = 2; {placed} log($n); }}\n");
    }
    let exit = pick(rng, &["", "", "guard!(false, fallback());"]);
    statements + exit
}
