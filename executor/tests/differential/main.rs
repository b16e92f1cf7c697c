//! Random functions, each built as a plain `async fn` and as coroutines. All must be refused, or
//! all must log the same events. `DUNLIN_SEED` and `DUNLIN_CASES` choose another run.
#![cfg(not(dunlin_loom))]

mod body;
mod build;
mod signature;

use std::env;

use fastrand::Rng;

use crate::body::Deck;

/// The attribute of each variant, and the module that gives it `guard!` and `address!`.
const VARIANTS: [(&str, &str); 3] = [
    ("", "plain"),
    ("#[dunlin::coroutine]", "real"),
    ("#[dunlin::coroutine(elide)] #[rustfmt::skip]", "real"),
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// The fragments of the `macro_rules!` that declares a case.
#[derive(Default)]
struct Fragments {
    matchers: Vec<String>,
    values: Vec<String>,
}

impl Fragments {
    /// Passes `value` as a fragment of this kind, and gives its name.
    fn add(&mut self, kind: &str, value: &str) -> String {
        let name = format!("$f{}", self.values.len());
        self.matchers.push(format!("[{name}:{kind},]"));
        self.values.push(format!("[{value},]"));
        name
    }
}

/// A module with a function `run`, in which `ATTRIBUTE` stands for the variant's.
fn case(rng: &mut Rng, deck: &mut Deck) -> String {
    let mut fragments = Fragments::default();
    let statements = body::statements(rng, deck, &mut fragments);
    let items = signature::items(rng, &mut fragments, &statements);
    let (matchers, values) = (fragments.matchers.concat(), fragments.values.concat());
    format!("macro_rules! case {{ ($n:ident {matchers}) => {{\n{items}\n}} }}\ncase!(n {values});")
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn a_coroutine_is_accepted_and_behaves_as_the_async_fn() {
    let mut rng = Rng::with_seed(setting("DUNLIN_SEED", 1));
    let mut deck = Deck::default();
    let cases =
        Vec::from_iter((0..setting("DUNLIN_CASES", 120)).map(|_| case(&mut rng, &mut deck)));
    let modules = cases.iter().flat_map(|case| {
        VARIANTS.map(|(attribute, macros)| {
            let case = case.replace("ATTRIBUTE", attribute);
            format!("use crate::{{*, {macros}::*}};\n{case}")
        })
    });
    let outcomes = build::outcomes(&Vec::from_iter(modules));

    let mut differences = Vec::new();
    for (case, outcomes) in cases.iter().zip(outcomes.chunks(VARIANTS.len())) {
        let plain = &outcomes[0];
        // The manual's table: a coroutine's result may elide a lifetime where rustc will not choose.
        if plain.as_ref().is_err_and(|error| error.contains("E0106")) {
            continue;
        }
        let mut variants = VARIANTS.iter().zip(outcomes);
        if let Some(((attribute, _), other)) =
            variants.find(|(_, other)| other.as_ref().ok() != plain.as_ref().ok())
        {
            differences.push(format!(
                "{case}\nasync fn: {plain:?}\n{attribute}: {other:?}"
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));

    let accepted = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let percent = 100 * accepted / outcomes.len();
    assert!((50..95).contains(&percent), "{percent}% were accepted");
}
