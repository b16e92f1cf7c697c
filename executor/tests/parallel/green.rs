//! Joins in green threads, whose closures may wait, move and be cancelled.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dunlin::parallel::join;
use dunlin::runtime::{Builder, Runtime, worker_index};
use dunlin::task::{JoinHandle, migrate_to};
use dunlin::{green, task};

use crate::beside::Hog;
use crate::support::{Drops, OnDrop, eventually, in_children, isolated};
use crate::{fib, join_with_theft, runtime};

fn spawn<T: Send + 'static>(
    runtime: &Runtime,
    f: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let _current = runtime.handle().enter();
    // SAFETY: the tests lend nothing to a thread-local.
    unsafe { green::spawn(f) }
}

#[test]
fn either_closure_may_wait() {
    isolated(|| {
        let runtime = runtime(2);
        let waits = || {
            green::sleep(Duration::from_millis(2));
            green::yield_now();
            green::wait(dunlin::spawn(async { 7 })).unwrap()
                + green::scope(|it| it.spawn(|| fib(10)).join().unwrap())
        };
        let thread = spawn(&runtime, move || {
            [join(waits, waits), join_with_theft(waits, waits)]
        });
        assert_eq!(runtime.block_on(thread).unwrap(), [(62, 62); 2]);
    });
}

#[test]
fn a_stolen_closure_may_wait_for_work_that_needs_its_owners_worker() {
    isolated(|| {
        let runtime = runtime(2);
        let thread = spawn(&runtime, || {
            let home = worker_index().unwrap();
            let visit = || green::wait(dunlin::spawn(async move { migrate_to(home).await }));
            join_with_theft(|| (), visit).1
        });
        runtime.block_on(thread).unwrap().unwrap();
    });
}

#[test]
fn joins_of_many_green_threads_interleave_and_move() {
    fn tree(depth: u32) -> u64 {
        if depth == 0 {
            green::yield_now();
            return fib(5);
        }
        let (a, b) = join(|| tree(depth - 1), || tree(depth - 1));
        a + b
    }

    isolated(|| {
        let runtime = Builder::new()
            .worker_threads(3)
            .shuffle(true)
            .build()
            .unwrap();
        runtime.block_on(async {
            // SAFETY: the closure holds only `Send` values, and calls only dunlin.
            let threads =
                Vec::from_iter((0..20).map(|_| unsafe { green::spawn_migrating(|| tree(7)) }));
            for thread in threads {
                assert_eq!(thread.await.unwrap(), 128 * 5);
            }
        });
    });
}

#[test]
fn an_abort_or_a_shutdown_unwinds_both_closures() {
    let cases = Vec::from_iter((0..8).map(|case| [1, 2, 4].map(|bit| case & bit != 0)));
    let ended = in_children(&cases, |&[is_stolen, first_waits, is_shutdown]| {
        let (runtime, drops, waiting) = (runtime(2), Drops::new(), Arc::new(AtomicUsize::new(0)));
        let (theirs, counted) = (drops.clone(), waiting.clone());
        let thread = spawn(&runtime, move || {
            let branch = |waits: bool| {
                let (token, counted) = (theirs.token(), &counted);
                move || {
                    let _token = token;
                    if waits {
                        counted.fetch_add(1, SeqCst);
                        green::wait(pending::<()>());
                    }
                }
            };
            match is_stolen {
                true => join_with_theft(branch(first_waits), branch(true)),
                false => join(branch(first_waits), branch(true)),
            };
        });
        eventually(|| waiting.load(SeqCst) > 0);
        if is_shutdown {
            drop(runtime);
        } else {
            thread.abort();
            assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
        }
        assert_eq!(drops.count(), 2);
    });
    for (case, ended) in cases.iter().zip(ended) {
        assert!(ended.returned(), "{case:?}\n{}", ended.stderr);
    }
}

#[test]
fn an_abort_reaches_a_closure_that_has_been_stolen_back_and_forth() {
    fn pass_on(thefts: u32, waiting: &AtomicUsize) {
        if thefts == 0 {
            waiting.fetch_add(1, SeqCst);
            return green::wait(pending());
        }
        join_with_theft(|| (), || pass_on(thefts - 1, waiting));
    }

    isolated(|| {
        let runtime = runtime(2);
        for thefts in 2..6 {
            let waiting = Arc::new(AtomicUsize::new(0));
            let theirs = waiting.clone();
            let thread = spawn(&runtime, move || pass_on(thefts, &theirs));
            eventually(|| waiting.load(SeqCst) == 1);
            thread.abort();
            assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn green_threads_run_beside_a_computation() {
    isolated(|| {
        let (runtime, hog) = (runtime(2), Hog::default());
        runtime.block_on(spawn(&runtime, || ())).unwrap();
        let theirs = hog.clone();
        runtime.spawn(async move { theirs.compute(2) });
        hog.await_threads(2);
        runtime.block_on(async {
            let naps = || (0..10).for_each(|_| green::sleep(Duration::from_millis(1)));
            // SAFETY: the closure holds only `Send` values, and calls only dunlin.
            unsafe { green::spawn_migrating(naps) }.await.unwrap();
            task::spawn_pinned(|| async {}).await.unwrap();
        });
        hog.stop();
    });
}

/// Joins as it is dropped, and gives a thief the time to take the second closure, which waits.
fn flush_on_drop(flushed: &AtomicUsize) -> impl Drop {
    OnDrop(|| {
        let flush = || {
            green::yield_now();
            green::sleep(Duration::from_millis(1));
            flushed.fetch_add(1, SeqCst);
        };
        join(|| std::thread::sleep(Duration::from_millis(100)), flush);
    })
}

#[test]
fn the_closures_of_a_destructors_join_may_wait_during_an_abort() {
    #[derive(Debug)]
    enum Guard {
        OutsideAnyJoin,
        InFirstClosure,
        InStolenClosure,
    }

    let cases = [
        Guard::OutsideAnyJoin,
        Guard::InFirstClosure,
        Guard::InStolenClosure,
    ];
    let ended = in_children(&cases, |guard| {
        static WAITING: AtomicUsize = AtomicUsize::new(0);
        static FLUSHED: AtomicUsize = AtomicUsize::new(0);

        fn guarded() {
            let _guard = flush_on_drop(&FLUSHED);
            WAITING.fetch_add(1, SeqCst);
            green::wait(pending())
        }

        let body: fn() = match guard {
            Guard::OutsideAnyJoin => guarded,
            Guard::InFirstClosure => || join(guarded, || ()).0,
            Guard::InStolenClosure => || join_with_theft(|| (), guarded).1,
        };
        let runtime = runtime(3);
        let thread = {
            let _current = runtime.handle().enter();
            green::spawn_isolated(body)
        };
        eventually(|| WAITING.load(SeqCst) == 1);
        thread.abort();
        assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
        assert_eq!(FLUSHED.load(SeqCst), 1);
    });
    let failed = cases.iter().zip(ended).filter(|(_, it)| !it.returned());
    let failed = Vec::from_iter(failed);
    assert!(failed.is_empty(), "{failed:#?}");
}

fn spawn_isolated<T: Send + 'static>(runtime: &Runtime, f: fn() -> T) -> JoinHandle<T> {
    let _current = runtime.handle().enter();
    green::spawn_isolated(f)
}

#[test]
fn stolen_closures_that_wait_leave_their_cpus_to_other_joins() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);

    fn wait_for_ever() {
        WAITING.fetch_add(1, SeqCst);
        green::wait(pending())
    }

    isolated(|| {
        let runtime = runtime(2);
        for count in 1..=4 {
            spawn_isolated(&runtime, || join_with_theft(|| (), wait_for_ever));
            eventually(|| WAITING.load(SeqCst) == count);
        }
        let other = runtime.spawn(async { join_with_theft(|| 1, || 2) });
        assert_eq!(runtime.block_on(other).unwrap(), (1, 2));
    });
}

#[test]
fn an_abort_reaches_a_stolen_closure_whose_waits_are_always_ready() {
    static HAS_BEGUN: AtomicUsize = AtomicUsize::new(0);

    fn never_pending() {
        let semaphore = tokio::sync::Semaphore::new(1);
        loop {
            HAS_BEGUN.store(1, SeqCst);
            drop(green::wait(semaphore.acquire()));
        }
    }

    isolated(|| {
        let runtime = runtime(2);
        let thread = spawn_isolated(&runtime, || join_with_theft(|| (), never_pending));
        eventually(|| HAS_BEGUN.load(SeqCst) == 1);
        thread.abort();
        assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
    });
}

#[test]
fn uninterruptible_covers_a_stolen_closure_inside_any_outer_join() {
    static STAGE: AtomicUsize = AtomicUsize::new(0);

    fn outlast_the_abort() {
        STAGE.store(1, SeqCst);
        while STAGE.load(SeqCst) == 1 {
            green::yield_now();
        }
        (0..20).for_each(|_| green::sleep(Duration::from_millis(1)));
        STAGE.store(3, SeqCst);
    }

    fn shielded() {
        green::uninterruptible(|| join_with_theft(|| (), outlast_the_abort));
        green::wait(pending())
    }

    let cases: [fn(); _] = [
        shielded,
        || join(shielded, || ()).0,
        || join_with_theft(|| (), shielded).1,
    ];
    let ended = in_children(&cases, |&body| {
        let runtime = runtime(2);
        let thread = spawn_isolated(&runtime, body);
        eventually(|| STAGE.load(SeqCst) == 1);
        thread.abort();
        STAGE.store(2, SeqCst);
        assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
        assert_eq!(STAGE.load(SeqCst), 3);
    });
    assert!(ended.iter().all(|it| it.returned()), "{ended:#?}");
}

#[test]
fn a_join_is_as_deep_and_as_parallel_in_an_unwind() {
    static DEPTH: AtomicUsize = AtomicUsize::new(0);

    fn left(depth: usize) -> usize {
        match depth {
            0 => join_with_theft(|| 0, || ()).0,
            _ => join(|| left(depth - 1), || 1).0 + 1,
        }
    }

    fn joins_on_drop() {
        let _guard = OnDrop(|| DEPTH.store(left(50_000), SeqCst));
        std::panic::resume_unwind(Box::new(()))
    }

    let ended = in_children(&[true, false], |&is_isolated| {
        let runtime = runtime(2);
        let thread = if is_isolated {
            spawn_isolated(&runtime, joins_on_drop)
        } else {
            spawn(&runtime, joins_on_drop)
        };
        assert!(runtime.block_on(thread).unwrap_err().is_panic());
        assert_eq!(DEPTH.load(SeqCst), 50_000);
    });
    assert!(ended.iter().all(|it| it.returned()), "{ended:#?}");
}

#[test]
fn an_abort_reaches_a_thief_that_holds_what_the_owners_clean_up_needs() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    static LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    fn wait_for_ever() {
        WAITING.fetch_add(1, SeqCst);
        green::wait(pending())
    }

    fn holds() {
        let _held = green::wait(LOCK.lock());
        wait_for_ever();
    }

    fn needs() {
        let _clean_up = OnDrop(|| drop(green::wait(LOCK.lock())));
        wait_for_ever();
    }

    let cases: [fn(); _] = [
        || _ = join_with_theft(needs, holds),
        // The owner helps with the inner join's second closure.
        || _ = join_with_theft(|| (), || join_with_theft(holds, needs)),
    ];
    let ended = in_children(&cases, |&body| {
        let runtime = runtime(2);
        let thread = spawn_isolated(&runtime, body);
        eventually(|| WAITING.load(SeqCst) == 2);
        thread.abort();
        assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
    });
    assert!(ended.iter().all(|it| it.returned()), "{ended:#?}");
}

#[test]
fn a_stolen_closure_may_migrate_as_its_owner_may() {
    isolated(|| {
        fn visit(worker: usize) -> usize {
            green::wait(migrate_to(worker));
            worker_index().unwrap()
        }

        let runtime = runtime(2);
        let stolen = || join_with_theft(|| (), || [0, 1, 0].map(visit)).1;
        let visited = runtime.block_on(spawn_isolated(&runtime, stolen));
        assert_eq!(visited.unwrap(), [0, 1, 0]);
    });
}

#[test]
fn a_closure_inside_block_in_place_may_not_suspend_even_if_it_is_stolen() {
    isolated(|| {
        fn blocks() {
            task::block_in_place(|| join_with_theft(|| (), green::yield_now));
        }

        let runtime = runtime(2);
        let thread = spawn_isolated(&runtime, || join(blocks, || ()));
        assert!(runtime.block_on(thread).unwrap_err().is_panic());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn compute_threads_beyond_one_for_each_worker_end_when_they_are_idle() {
    const LEAVES: usize = 16;

    fn meet(leaves: usize, arrived: &AtomicUsize) {
        if leaves > 1 {
            join(|| meet(leaves / 2, arrived), || meet(leaves / 2, arrived));
            return;
        }
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < LEAVES {
            green::sleep(Duration::from_millis(1));
        }
    }

    isolated(|| {
        use crate::support::limits::threads;

        let runtime = runtime(2);
        let thread = spawn(&runtime, || meet(LEAVES, &AtomicUsize::new(0)));
        runtime.block_on(thread).unwrap();
        let at_most = threads() - LEAVES / 2;
        eventually(|| threads() <= at_most);
        assert_eq!(
            runtime.block_on(async { join_with_theft(|| 1, || 2) }),
            (1, 2)
        );
    });
}
