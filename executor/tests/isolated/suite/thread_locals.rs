//! Everything that belongs to a thread stays with the green thread.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::panic::{catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;

use dunlin::green::{self, Blocking};
use dunlin::runtime::{Runtime, worker_index};
use dunlin::task;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::{run, run_many, spawn};
use crate::support::{OnDrop, isolated};
use crate::{finish, runtime, shuffling};

/// Suspends, and comes back on the other of two workers.
fn change_workers() {
    let other = 1 - worker_index().unwrap();
    green::wait(task::migrate_to(other));
    assert_eq!(worker_index(), Some(other));
}

/// A stream that gives `text` a byte at a time, so that nearly every read suspends.
fn trickle(runtime: &Runtime, text: String) -> Blocking<DuplexStream> {
    let (mut near, far) = tokio::io::duplex(1);
    runtime.spawn(async move { near.write_all(text.as_bytes()).await.unwrap() });
    Blocking::new(far)
}

#[test]
fn an_rc_in_a_thread_local_is_shared_with_nobody() {
    thread_local!(static SHARED: Rc<Cell<usize>> = Rc::default());

    let all = Arc::new(tokio::sync::Barrier::new(8));
    let ids = run_many(&runtime(2), 8, move |number| {
        let (id, mine) = (thread::current().id(), SHARED.with(Rc::clone));
        mine.set(number);
        green::wait(all.wait());
        for _ in 0..50 {
            change_workers();
            assert!(SHARED.with(|now| Rc::ptr_eq(now, &mine)));
            assert_eq!((mine.get(), Rc::strong_count(&mine)), (number, 2));
            assert_eq!((thread::current().id(), dunlin::tls::thread_id()), (id, id));
        }
        id
    });
    assert_eq!(HashSet::<_>::from_iter(ids).len(), 8);
}

#[test]
fn a_polled_future_sees_the_green_threads_own_and_a_task_does_not() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(0) });

    run(&runtime(1), || {
        MARK.set(1);
        assert_eq!(green::wait(async { MARK.get() }), 1);
        assert_eq!(green::wait(dunlin::spawn(async { MARK.get() })).unwrap(), 0);
        let pinned = task::spawn_pinned(|| async { MARK.get() });
        assert_eq!(green::wait(pinned).unwrap(), 0);
    });
}

#[test]
fn a_borrow_may_be_lent_to_a_thread_local_across_a_move() {
    scoped_tls::scoped_thread_local!(static TENANT: usize);
    dunlin::thread_local!(static OURS: RefCell<usize> = const { RefCell::new(0) });
    thread_local!(static SLOW: usize = { change_workers(); 7 });

    run_many(&runtime(2), 4, |number| {
        TENANT.set(&number, || {
            OURS.with_borrow_mut(|ours| {
                *ours = number;
                (0..20).for_each(|_| change_workers());
                assert_eq!((TENANT.with(|it| *it), *ours), (number, number));
            });
        });
        assert_eq!(SLOW.with(|it| *it), 7);
    });
}

#[test]
fn errno_survives_a_move() {
    run_many(&runtime(2), 4, |number| {
        let error = match number % 2 {
            0 => std::fs::File::open("/no/such/file").unwrap_err(),
            _ => std::fs::create_dir(std::env::temp_dir()).unwrap_err(),
        };
        (0..20).for_each(|_| green::yield_now());
        let now = io::Error::last_os_error();
        assert_eq!(now.raw_os_error(), error.raw_os_error());
    });
}

#[test]
fn one_that_is_unwinding_may_move_and_nobody_else_seems_to_panic() {
    run_many(&runtime(2), 4, |number| {
        for _ in 0..20 {
            let unwinds = number % 2 == 0;
            let outcome = catch_unwind(|| {
                let _guard = OnDrop(|| {
                    green::yield_now();
                    let task = dunlin::spawn(async { thread::panicking() });
                    assert!(!green::wait(task).unwrap());
                    assert_eq!(thread::panicking(), unwinds);
                });
                if unwinds {
                    resume_unwind(Box::new(()));
                }
            });
            assert_eq!((outcome.is_err(), thread::panicking()), (unwinds, false));
            change_workers();
        }
    });
}

#[test]
fn each_has_its_own_scratch_buffer_while_it_reads() {
    thread_local!(static SCRATCH: RefCell<String> = const { RefCell::new(String::new()) });

    fn library_read(mut input: impl Read) -> String {
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.clear();
            input.read_to_string(scratch).unwrap();
            scratch.clone()
        })
    }

    let runtime = shuffling();
    let readers = ["a", "b", "c"].map(|letter| {
        let input = trickle(&runtime, letter.repeat(100));
        (letter, spawn(&runtime, || library_read(input)))
    });
    for (letter, reader) in readers {
        assert_eq!(finish(&runtime, reader).unwrap(), letter.repeat(100));
    }
}

#[test]
fn each_tenants_events_are_in_its_own_span() {
    /// An event's target, with the names of the spans around it.
    type Entry = (&'static str, Vec<&'static str>);

    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<Entry>>>);

    impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
        fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
            let spans = context.event_scope(event).into_iter().flatten();
            let entry = (
                event.metadata().target(),
                spans.map(|it| it.name()).collect(),
            );
            self.0.lock().unwrap().push(entry);
        }
    }

    macro_rules! tenant {
        ($name:literal) => {{
            #[tracing::instrument(name = $name, skip_all)]
            fn parse(input: Blocking<DuplexStream>) {
                (BufReader::new(input).lines()).for_each(|_| tracing::info!(target: $name, "line"));
            }
            parse as fn(_)
        }};
    }

    isolated(|| {
        let log = Log::default();
        let subscriber = tracing_subscriber::registry().with(log.clone());
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let runtime = shuffling();
        let parsers = [tenant!("red"), tenant!("green"), tenant!("blue")].map(|parse| {
            let input = trickle(&runtime, "line\n".repeat(30));
            spawn(&runtime, move || parse(input))
        });
        (parsers.into_iter()).for_each(|parser| finish(&runtime, parser).unwrap());

        let mut log = log.0.lock().unwrap();
        log.retain(|(target, _)| !target.starts_with("dunlin"));
        assert_eq!(log.len(), 90);
        assert!(
            log.iter().all(|(tenant, spans)| *spans == [*tenant]),
            "{log:?}"
        );
    });
}

#[test]
fn scoped_children_have_their_own() {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

    run(&runtime(2), || {
        NUMBER.set(usize::MAX);
        let mut results = [0; 6];
        green::scope(|scope| {
            for (number, result) in results.iter_mut().enumerate() {
                scope.spawn(move || {
                    NUMBER.set(number);
                    (0..10).for_each(|_| change_workers());
                    *result = NUMBER.get();
                });
            }
        });
        assert_eq!((results, NUMBER.get()), ([0, 1, 2, 3, 4, 5], usize::MAX));
    });
}

#[test]
fn a_guard_that_one_has_leaked_does_not_reach_the_next() {
    let (ours, other) = (runtime(1), runtime(3));
    let handle = other.handle().clone();
    run(&ours, move || std::mem::forget(handle.enter()));
    let workers = || dunlin::runtime::Handle::current().metrics().num_workers();
    assert_eq!(run(&ours, workers), 1);
}
