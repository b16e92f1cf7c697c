//! Safe code that leans on its thread in every way, in green threads that move at each suspension.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::{self, catch_unwind};
use std::rc::Rc;
use std::thread;

use dunlin::green;
use dunlin::runtime::{Builder, worker_index};
use dunlin::task::JoinHandle;
use tracing_subscriber::layer::{Identity, SubscriberExt};

const GREEN_THREADS: u64 = 64;
/// A leak of 64 bytes for each of a million moves would pass this.
const MOST_RESIDENT_KIB: u64 = 64 << 10;

pub(crate) type Body = Box<dyn FnOnce() -> u64 + Send>;

thread_local! {
    static NUMBER: Cell<u64> = const { Cell::new(0) };
    static SHARED: Rc<Cell<u64>> = Rc::default();
    static SCRATCH: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}
scoped_tls::scoped_thread_local!(static TENANT: u64);

/// What the green threads throw on purpose.
struct Planned;

pub(crate) fn run(moves: u64) {
    assert_eq!(green::isolation(), green::Isolation::Switch);
    run_with(moves, green::spawn_isolated);
}

/// Any fault ends the process at once, with status 1.
pub(crate) fn run_with(moves: u64, spawn: fn(Body) -> JoinHandle<u64>) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<Planned>() {
            report(panic);
            std::process::exit(1);
        }
    }));
    // A registry with no layer never frees a span.
    let subscriber = tracing_subscriber::registry().with(Identity::new());
    tracing::subscriber::set_global_default(subscriber).expect("the only subscriber");
    let runtime = Builder::new().worker_threads(2).shuffle(true).build();

    let (mut moved, mut peak) = (0, 0);
    runtime.expect("the runtime starts").block_on(async {
        // In waves, so that donors are reused and memory is watched as it goes.
        while moved < moves {
            let wave = (0..GREEN_THREADS).map(|number| spawn(Box::new(move || travel(number))));
            for traveller in Vec::from_iter(wave) {
                moved += traveller.await.expect("it finishes");
            }
            peak = resident_kib().max(peak);
            assert!(peak < MOST_RESIDENT_KIB, "{peak} KiB after {moved} moves");
        }
    });
    println!(
        "{moved} moves in at most {} MiB, on {}",
        peak >> 10,
        allocator()
    );
}

/// The loader only warns of a library that it cannot preload.
fn allocator() -> &'static str {
    let maps = std::fs::read_to_string("/proc/self/maps").expect("Linux has /proc");
    let mut known = ["jemalloc", "mimalloc"].into_iter();
    known
        .find(|name| maps.contains(&format!("/lib{name}.so")))
        .unwrap_or("glibc")
}

/// Returns how often it moved.
fn travel(number: u64) -> u64 {
    let (id, shared, moves) = (thread::current().id(), SHARED.with(Rc::clone), Cell::new(0));
    NUMBER.set(number);
    shared.set(number);
    let suspend = || {
        let before = worker_index();
        green::yield_now();
        moves.set(moves.get() + u64::from(worker_index() != before));
        assert_eq!(NUMBER.get(), number, "another's thread-local");
        assert_eq!(thread::current().id(), id, "another's thread-local");
    };
    suspend();

    let span = tracing::info_span!("tenant", number).entered();
    let mut blocks = HashMap::new();
    for round in 0..100 {
        // Made on one worker and freed on the other, through the allocator's caches.
        blocks.insert(round % 8, vec![number; 1 << (round % 11)]);
        TENANT.set(&number, || {
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.push(round);
                suspend();
                assert_eq!(
                    (scratch.pop(), TENANT.with(|it| *it)),
                    (Some(round), number)
                );
            });
        });
        assert!(SHARED.with(|now| Rc::ptr_eq(now, &shared)));
        assert_eq!((shared.get(), Rc::strong_count(&shared)), (number, 2));
        assert_eq!(tracing::Span::current().id(), span.id());
        assert!(span.id().is_some() && !thread::panicking());
        if round % 25 == 0 {
            unwind_through(&suspend);
        }
    }
    assert!(blocks.values().flatten().all(|&word| word == number));
    moves.get()
}

/// Moves in the middle of a panic.
fn unwind_through(suspend: &dyn Fn()) {
    struct Guard<'a>(&'a dyn Fn());

    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            self.0();
            assert!(thread::panicking());
        }
    }

    let outcome = catch_unwind(panic::AssertUnwindSafe(|| {
        let _guard = Guard(suspend);
        panic::panic_any(Planned);
    }));
    assert!(outcome.is_err() && !thread::panicking());
}

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has /proc");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let number = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
    number.expect("the status has the resident size")
}
