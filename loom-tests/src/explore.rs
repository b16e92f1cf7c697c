//! Runs a model, and checks that it got to the interleavings that it was written for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{Write, stderr};
use std::sync::Once;
use std::time::Instant;
use std::{panic, process, thread};

use dunlin::__loom::explore_stale_loads;

#[derive(Default)]
struct Exploration {
    executions: u64,
    seen: BTreeSet<&'static str>,
    has_race: bool,
    mirrored: bool,
}

// std's, so that all of a model's threads share it: loom runs them on the test's thread.
thread_local! {
    static EXPLORATION: RefCell<Option<Exploration>> = const { RefCell::new(None) };
}

fn with_exploration<R>(access: impl FnOnce(&mut Exploration) -> R) -> R {
    EXPLORATION.with_borrow_mut(|current| access(current.as_mut().expect("no model is running")))
}

/// Runs `model` in every interleaving with up to `preemptions` preemptions, or with up to
/// `LOOM_MAX_PREEMPTIONS` if that is more. Some execution must call [`saw`] with each of `expected`.
///
/// Any panic in the model ends the process, since dunlin contains the panics of tasks and would
/// contain loom's verdict with them. A model that wants a task to panic uses `resume_unwind`.
pub fn explore(preemptions: usize, expected: &[&'static str], model: fn()) {
    explore_stale_loads(true);
    run(preemptions, expected, model);
}

/// As [`explore`], but dunlin's loads are never stale. It is for models that would otherwise be too
/// large, and whose orderings have smaller models.
pub fn explore_schedules(preemptions: usize, expected: &[&'static str], model: fn()) {
    explore_stale_loads(false);
    run(preemptions, expected, model);
}

fn run(preemptions: usize, expected: &[&'static str], model: fn()) {
    exit_on_panic();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.max(Some(preemptions));
    builder.max_branches = builder.max_branches.max(4000);
    let counted = move || {
        with_exploration(|exploration| exploration.executions += 1);
        model();
    };

    let start = Instant::now();
    EXPLORATION.set(Some(Exploration::default()));
    builder.check(counted);
    if with_exploration(|exploration| exploration.has_race) {
        with_exploration(|exploration| exploration.mirrored = true);
        builder.check(counted);
    }
    let Exploration {
        executions, seen, ..
    } = EXPLORATION.take().expect("it was set above");
    println!("{executions} executions in {:.2?}", start.elapsed());

    let missed = Vec::from_iter(expected.iter().filter(|&event| !seen.contains(event)));
    assert!(
        missed.is_empty(),
        "no execution saw {missed:?}, only {seen:?}"
    );
}

/// Records that this execution got to `event`.
pub fn saw(event: &'static str) {
    with_exploration(|exploration| exploration.seen.insert(event));
}

/// Runs `a` and `b` on two threads.
///
/// loom remembers only the last access to an atomic, so a thread that reads one and then writes it
/// can hide its race with an earlier reader. [`explore`] therefore starts from either side in turn.
pub fn race<A: 'static, B: 'static>(
    a: impl FnOnce() -> A + 'static,
    b: impl FnOnce() -> B + 'static,
) -> (A, B) {
    let mirrored = with_exploration(|exploration| {
        exploration.has_race = true;
        exploration.mirrored
    });
    if mirrored {
        let (a, b) = (loom::thread::spawn(a), b());
        (a.join().unwrap(), b)
    } else {
        let (b, a) = (loom::thread::spawn(b), a());
        (a, b.join().unwrap())
    }
}

fn exit_on_panic() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let ordinary = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let running = EXPLORATION.with_borrow(|current| Some(current.as_ref()?.executions));
            let Some(execution) = running else {
                return ordinary(panic);
            };
            let test = thread::current();
            let model = test.name().unwrap_or("a model");
            // Not `eprintln!`, whose output the test harness would keep to itself.
            let _ = writeln!(stderr(), "\n{model}, in execution {execution}, {panic}");
            process::exit(101);
        }));
    });
}
