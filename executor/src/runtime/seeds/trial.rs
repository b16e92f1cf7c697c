//! One seeded run of a test, and how it ended.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::{Duration, Instant};

use crate::job::{Payload, ignore_panic, message_of};
use crate::runtime::{Builder, Runtime};
use crate::scheduler::context;
use crate::serial::AsSerial;
use crate::serial::seed::{History, RunOptions, Seed};

std::thread_local! {
    /// Whether this thread is in a run that is only a trial.
    static IS_IN_TRIAL: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Test<'a> {
    builder: &'a mut Builder,
    body: &'a mut dyn FnMut(&Runtime) -> Result<(), String>,
}

pub(super) struct Failure {
    pub(super) seed: Seed,
    pub(super) history: History,
    pub(super) payload: Payload,
    pub(super) length: Duration,
    pub(super) has_virtual_time: bool,
}

impl<'a> Test<'a> {
    pub(super) fn new(
        builder: &'a mut Builder,
        body: &'a mut dyn FnMut(&Runtime) -> Result<(), String>,
    ) -> Self {
        static HOOK: Once = Once::new();
        // The hook cannot be changed while a thread unwinds.
        if !std::thread::panicking() {
            HOOK.call_once(wrap_panic_hook);
        }
        Self { builder, body }
    }

    pub(super) fn run(&mut self, options: RunOptions) -> Option<Failure> {
        self.attempt(options).err().map(|failure| *failure)
    }

    /// A run that passes gives a way to its history.
    pub(super) fn attempt(
        &mut self,
        options: RunOptions,
    ) -> Result<impl FnOnce() -> History + use<>, Box<Failure>> {
        let (seed, start) = (options.seed.clone(), Instant::now());
        let outer = IS_IN_TRIAL.replace(options.time_limit.is_some());
        scopeguard::defer!(IS_IN_TRIAL.set(outer));
        self.builder.seed = Some(options);
        let runtime = self
            .builder
            .build()
            .expect("failed to start the dunlin runtime");
        let serial = AsSerial::of(&runtime.handle().0).expect("it has a seed");
        let run = serial.run().expect("it has a seed").clone();
        let has_virtual_time = serial.config().starts_paused;
        let ended = catch_unwind(AssertUnwindSafe(|| (self.body)(&runtime))).and_then(|result| {
            result.map_err(|error| {
                if !IS_IN_TRIAL.get() {
                    eprintln!("Error: {error}");
                }
                Box::new(format!("the run returned a failure: {error}")) as Payload
            })
        });
        let length = start.elapsed();
        let ended = match ended {
            // A panic that nobody joins may yet come to light.
            Ok(()) => catch_unwind(AssertUnwindSafe(|| drop(runtime))),
            Err(payload) => {
                serial.note_failure();
                if !IS_IN_TRIAL.get() && !run.options.is_traced {
                    // Before the shutdown, which may hang.
                    eprintln!(
                        "dunlin: seed {seed} has failed; it runs again, to be checked and shrunk"
                    );
                }
                ignore_panic(|| drop(runtime));
                Err(payload)
            }
        };
        match ended {
            Ok(()) => Ok(move || run.history()),
            Err(payload) => Err(Box::new(Failure {
                seed,
                history: run.history(),
                payload,
                length,
                has_virtual_time,
            })),
        }
    }
}

impl Failure {
    /// The words of its message's first line, but for those with a digit, such as counts and ids.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        let first_line = message_of(&self.payload).and_then(|it| it.lines().next());
        (first_line.unwrap_or_default().split_whitespace())
            .filter(|word| !word.contains(|it: char| it.is_ascii_digit()))
    }
}

/// The hook tells a seeded run where it has panicked, and keeps the panics of trials quiet.
fn wrap_panic_hook() {
    let inner = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let mut is_quiet = IS_IN_TRIAL.try_with(Cell::get) == Ok(true);
        if let Some(serial) = context::scheduler().as_deref().and_then(AsSerial::of) {
            is_quiet |= serial
                .run()
                .is_some_and(|it| it.options.time_limit.is_some());
            (info.location().iter()).for_each(|line| serial.note_panic(line.to_string()));
        }
        if !is_quiet {
            inner(info);
        }
    }));
}
