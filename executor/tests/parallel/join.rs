//! What a join means: results, panics, depth, thefts and locks.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use dunlin::parallel::join;
use dunlin::runtime::{Builder, Handle};

use crate::support::{Drops, OnDrop, eventually, isolated};
use crate::{Caller, fib, for_each_caller, join_with_theft, run, runtime, spin_until};

fn sort(keys: &mut [u32]) {
    if keys.len() > 1 {
        let (low, _, high) = keys.select_nth_unstable(keys.len() / 2);
        join(|| sort(low), || sort(high));
    }
}

#[test]
fn closures_borrow_and_run_in_parallel_from_any_thread() {
    for_each_caller(|caller| {
        caller.call(&caller.runtime(2), || {
            let mut keys = Vec::from_iter((0..20_000).map(|_| fastrand::u32(..)));
            let mut expected = keys.clone();
            sort(&mut keys);
            expected.sort_unstable();
            assert_eq!(keys, expected);

            let (here, there) =
                join_with_theft(|| thread::current().id(), || thread::current().id());
            assert_eq!(here, thread::current().id());
            assert_ne!(here, there);
        });
    });
}

#[test]
fn with_no_runtime_they_run_in_turn() {
    let order = Mutex::new(Vec::new());
    let note = |name| order.lock().unwrap().push((name, thread::current().id()));
    join(|| join(|| note(1), || note(2)), || note(3));
    let here = thread::current().id();
    assert_eq!(*order.lock().unwrap(), [(1, here), (2, here), (3, here)]);
}

#[test]
fn on_a_serial_runtime_they_run_in_turn() {
    let runtimes = [
        Builder::new_current_thread().build(),
        Builder::new().worker_threads(2).seed(1).build(),
    ];
    for runtime in runtimes.map(Result::unwrap) {
        let in_turn = || {
            let has_begun = AtomicBool::new(false);
            let a = || {
                thread::sleep(Duration::from_millis(20));
                !has_begun.load(SeqCst)
            };
            join(a, || has_begun.store(true, SeqCst)).0
        };
        for caller in [Caller::Task, Caller::BlockOn, Caller::BlockingJob] {
            let is_in_turn = runtime.block_on(caller.start(in_turn));
            assert!(is_in_turn, "{caller:?}");
        }
    }
}

#[test]
fn they_run_after_the_runtime_has_shut_down() {
    let handle = runtime(2).handle().clone();
    let _current = handle.enter();
    assert_eq!(fib(15), 610);
}

#[test]
fn both_run_and_the_first_panic_resumes() {
    fn check(can_steal: bool) {
        for case in 0..16 {
            let [a_fails, b_fails, is_stolen, is_nested] = [1, 2, 4, 8].map(|bit| case & bit != 0);
            let (drops, runs) = (Drops::new(), AtomicUsize::new(0));
            let branch = |name: &'static str, fails| {
                let (captured, drops, runs) = (drops.token(), &drops, &runs);
                move || {
                    let (_captured, outcome) = (captured, drops.token());
                    runs.fetch_add(1, SeqCst);
                    if fails {
                        resume_unwind(Box::new((name, outcome)));
                    }
                    outcome
                }
            };
            let (a, b) = (branch("a", a_fails), branch("b", b_fails));
            let both = || match is_stolen && can_steal {
                true => join_with_theft(a, b),
                false => join(a, b),
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| match is_nested {
                true => join(both, || ()).0,
                false => both(),
            }));
            type Payload = (&'static str, crate::support::DropToken);
            let culprit = outcome.err().map(|it| it.downcast::<Payload>().unwrap().0);
            assert_eq!(culprit, a_fails.then_some("a").or(b_fails.then_some("b")));
            assert_eq!((runs.into_inner(), drops.count()), (2, 4));
        }
    }

    for_each_caller(|caller| {
        check(false);
        caller.call(&caller.runtime(2), || check(true));
    });
}

#[test]
fn a_panic_waits_for_the_stolen_closure() {
    run(&runtime(2), async {
        let (is_unwinding, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let a = || {
            let _note = OnDrop(|| is_unwinding.store(true, SeqCst));
            resume_unwind(Box::new(()))
        };
        let b = || {
            spin_until(|| is_unwinding.load(SeqCst));
            thread::sleep(Duration::from_millis(20));
            has_ended.store(true, SeqCst);
        };
        assert!(catch_unwind(|| join_with_theft(a, b)).is_err());
        assert!(has_ended.load(SeqCst));
    });
}

#[test]
fn a_destructor_may_join_during_an_unwind() {
    run(&runtime(2), async {
        let sum = AtomicUsize::new(0);
        let failed = catch_unwind(|| {
            let _joins = OnDrop(|| {
                let (a, b) = join_with_theft(|| fib(10), || fib(11));
                sum.store((a + b) as usize, SeqCst);
            });
            resume_unwind(Box::new(()))
        });
        assert!(failed.is_err());
        assert_eq!(sum.into_inner(), 144);
    });
}

#[test]
fn depth_is_limited_only_by_memory() {
    fn left(depth: u32) -> u32 {
        match depth {
            0 => 0,
            _ => join(|| left(depth - 1), || 1).0 + 1,
        }
    }
    fn right(depth: u32) -> u32 {
        match depth {
            0 => 0,
            _ => join(|| 1, || right(depth - 1)).1 + 1,
        }
    }

    for_each_caller(|caller| {
        let depths = caller.call(&caller.runtime(2), || (left(50_000), right(50_000)));
        assert_eq!(depths, (50_000, 50_000));
    });
}

#[test]
fn a_long_leaf_hides_no_older_offer() {
    const OFFERS: usize = 1500;

    fn descend(depth: usize, done: &AtomicUsize) {
        match depth {
            OFFERS => spin_until(|| done.load(SeqCst) == OFFERS),
            _ => _ = join(|| descend(depth + 1, done), || done.fetch_add(1, SeqCst)),
        }
    }

    run(&runtime(2), async {
        for _ in 0..5 {
            // Joins that nobody steals have the owner do without its fences, where it can.
            assert_eq!(fib(24), 46_368);
            descend(0, &AtomicUsize::new(0));
        }
    });
}

#[test]
fn a_waiting_owner_helps_with_the_stolen_closure() {
    run(&runtime(2), async {
        let inner = || {
            // By now the owner sleeps.
            thread::sleep(Duration::from_millis(20));
            join_with_theft(|| (), || thread::current().id()).1
        };
        assert_eq!(join_with_theft(|| (), inner).1, thread::current().id());
    });
}

#[test]
fn a_waiting_owner_runs_nothing_else() {
    let runtime = runtime(2);
    let others = Arc::new(Mutex::new(HashSet::new()));
    let (handle, seen) = (runtime.handle().clone(), others.clone());
    let owner = run(&runtime, async move {
        let note = move || _ = seen.lock().unwrap().insert(thread::current().id());
        let while_the_owner_waits = || {
            let other_request = handle.spawn(async move {
                join(|| thread::sleep(Duration::from_millis(30)), &note);
                note();
            });
            spin_until(|| other_request.is_finished());
        };
        join_with_theft(|| (), while_the_owner_waits);
        thread::current().id()
    });
    let others = others.lock().unwrap();
    assert!(!others.is_empty() && !others.contains(&owner));
}

#[test]
fn a_lock_around_joins_in_many_requests_does_not_deadlock() {
    const REQUESTS: u64 = 100;

    for_each_caller(|caller| {
        let (runtime, total) = (caller.runtime(2), Arc::new(Mutex::new(0)));
        thread::scope(|scope| {
            for _ in 0..REQUESTS {
                let (runtime, total) = (&runtime, total.clone());
                scope.spawn(move || {
                    caller.call(runtime, move || {
                        let mut total = total.lock().unwrap();
                        *total += fib(17);
                    });
                });
            }
        });
        assert_eq!(*total.lock().unwrap(), REQUESTS * 1597);
    });
}

#[test]
fn no_more_threads_compute_than_there_are_workers() {
    fn leaves(depth: u32, busy: &AtomicUsize, most: &AtomicUsize) {
        if depth > 0 {
            join(
                || leaves(depth - 1, busy, most),
                || leaves(depth - 1, busy, most),
            );
        } else {
            most.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
            thread::sleep(Duration::from_millis(1));
            busy.fetch_sub(1, SeqCst);
        }
    }

    for (caller, workers) in [
        (Caller::Task, 1),
        (Caller::BlockOn, 1),
        (Caller::BlockOn, 2),
    ] {
        let most = caller.call(&runtime(workers), || {
            let most = AtomicUsize::new(0);
            leaves(6, &AtomicUsize::new(0), &most);
            most.into_inner()
        });
        assert!(
            most <= workers,
            "{caller:?}: {most} threads for {workers} workers"
        );
    }
}

#[test]
fn a_stolen_closure_may_block_on_the_runtime() {
    let nap =
        || Handle::current().block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
    isolated(|| _ = Caller::BlockingJob.call(&runtime(2), move || join_with_theft(nap, nap)));
}

#[test]
fn a_shutdown_lets_a_computation_end() {
    for_each_caller(|caller| {
        let runtime = caller.runtime(2);
        let (handle, stage) = (runtime.handle().clone(), Arc::new(AtomicUsize::new(0)));
        let theirs = stage.clone();
        let compute = move || {
            let half = || {
                theirs.fetch_add(1, SeqCst);
                // Once spawns are refused, the shutdown has begun.
                while !Handle::current()
                    .spawn(std::future::pending::<()>())
                    .is_finished()
                {
                    thread::sleep(Duration::from_millis(1));
                }
                fib(20)
            };
            let (a, b) = join_with_theft(|| theirs.fetch_add(1, SeqCst), half);
            assert_eq!((a < 2, b, fib(20)), (true, 6765, 6765));
            theirs.store(usize::MAX, SeqCst);
        };
        thread::spawn(move || caller.call_on(&handle, compute));
        eventually(|| stage.load(SeqCst) == 2);
        drop(runtime);
        eventually(|| stage.load(SeqCst) == usize::MAX);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_stack_or_thread_to_be_had_they_run_in_turn() {
    use crate::support::is_emulated;
    use crate::support::limits::{set_limit, status_bytes};

    if is_emulated() {
        return;
    }
    isolated(|| {
        let mut builder = Builder::new();
        let runtime = builder
            .worker_threads(2)
            .thread_stack_size(1 << 30)
            .build()
            .unwrap();
        let leave_room_for = |stacks: usize| {
            let limit = status_bytes("VmSize:") + (stacks << 30) + (512 << 20);
            set_limit(libc::RLIMIT_AS as _, limit as _);
        };
        // First the caller gets no stack, and then only its thief and its backup get none.
        for stacks in [0, 1] {
            leave_room_for(stacks);
            let (a, b) = run(&runtime, async {
                let slow = || {
                    thread::sleep(Duration::from_millis(30));
                    (thread::current().id(), fib(10))
                };
                join(slow, slow)
            });
            assert_eq!((a, a.1), (b, 55));
        }
    });
}

#[test]
fn joins_and_forks_nest() {
    #[dunlin::coroutine]
    async fn tree(depth: u32) -> u64 {
        if depth == 0 {
            return fib(12);
        }
        let (a, b) = dunlin::fork::join(tree(depth - 1), tree(depth - 1)).await;
        a + b
    }

    assert_eq!(run(&runtime(3), tree(8)), 256 * 144);
    for workers in [1, 2] {
        let in_tokios_task = async { tokio::spawn(tree(8)).await.unwrap() };
        assert_eq!(run(&runtime(workers), in_tokios_task), 256 * 144);
    }
}

#[test]
fn a_threads_hooks_and_destructors_may_join() {
    static SUM: AtomicUsize = AtomicUsize::new(0);
    static EXPECTED: AtomicUsize = AtomicUsize::new(0);

    fn add() {
        EXPECTED.fetch_add(610, SeqCst);
        SUM.fetch_add(fib(15) as usize, SeqCst);
    }

    thread_local!(static AT_EXIT: OnDrop<fn()> = const { OnDrop(add) });

    isolated(|| {
        let mut builder = Builder::new();
        builder.on_thread_start(|| AT_EXIT.with(|_| add()));
        let runtime = builder.on_thread_stop(add).worker_threads(2).build();
        run(&runtime.unwrap(), async { add() });
        eventually(|| SUM.load(SeqCst) == EXPECTED.load(SeqCst) && SUM.load(SeqCst) >= 7 * 610);
    });
}

#[test]
fn a_stolen_closure_may_drop_the_runtime() {
    isolated(|| {
        let runtime = runtime(2);
        let (handle, (sender, receiver)) = (runtime.handle().clone(), std::sync::mpsc::channel());
        handle.spawn(async move { sender.send(join_with_theft(|| fib(20), || drop(runtime)).0) });
        assert_eq!(receiver.recv(), Ok(6765));
    });
}

#[test]
fn the_rest_of_a_list_is_stolen_back_and_forth() {
    fn length(items: u32) -> u32 {
        match items {
            0 => 0,
            _ => join_with_theft(|| (), || length(items - 1)).1 + 1,
        }
    }

    for workers in [2, 3] {
        assert_eq!(run(&runtime(workers), async { length(500) }), 500);
    }
}
