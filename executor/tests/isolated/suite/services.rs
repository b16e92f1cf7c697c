//! The rest of the runtime, as an isolated green thread sees it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dunlin::runtime::{Builder, Handle};
use dunlin::{fork, green, task};
use futures_util::FutureExt;

use super::{builder, run, run_many, spawn, spawn_until_checkpoint, wait_for_ever};
use crate::support::panic_message;
use crate::{finish, runtime, shuffling};

#[test]
fn it_spawns_and_awaits_every_kind_of_work() {
    let sum = run(&shuffling(), || {
        green::sleep(Duration::from_millis(1));
        green::wait(tokio::time::sleep(Duration::from_millis(1)));
        let (left, right) = green::wait(fork::join(async { 1 }, async { 2 }));
        (left + right)
            + green::wait(dunlin::spawn(async { 4 })).unwrap()
            + green::wait(tokio::spawn(async { 8 })).unwrap()
            + green::wait(task::spawn_blocking(|| 16)).unwrap()
            + green::wait(builder().spawn_isolated(|| 32).unwrap()).unwrap()
            + task::block_in_place(|| 64)
            + Handle::current()
                .block_on(dunlin::spawn(async { 128 }))
                .unwrap()
    });
    assert_eq!(sum, 255);
}

#[test]
fn it_knows_its_id_and_keeps_its_task_locals() {
    dunlin::task_local!(static NUMBER: usize);

    let runtime = shuffling();
    let asker = spawn(&runtime, task::id);
    assert_eq!(asker.id(), finish(&runtime, asker).unwrap());
    run_many(&runtime, 4, |number| {
        assert!(NUMBER.try_with(|_| ()).is_err());
        NUMBER.sync_scope(number, || {
            for _ in 0..20 {
                green::yield_now();
                assert_eq!(green::wait(async { NUMBER.get() }), number);
            }
        });
    });
}

#[test]
fn a_panic_goes_to_the_handle() {
    let runtime = runtime(1);
    let failing = spawn(&runtime, || {
        green::yield_now();
        panic!("broken")
    });
    let error = finish(&runtime, failing).unwrap_err();
    assert_eq!(panic_message(error.into_panic()), "broken");
    assert!(!run(&runtime, std::thread::panicking));
}

#[test]
fn waits_that_are_always_ready_let_others_run_and_can_be_aborted() {
    let runtime = runtime(1);
    let greedy = spawn_until_checkpoint(&runtime, |ready| {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        ready();
        loop {
            sender.send(()).unwrap();
            green::wait(receiver.recv());
        }
    });
    greedy.abort();
    assert!(finish(&runtime, greedy).unwrap_err().is_cancelled());
}

#[test]
fn it_may_suspend_under_guards_from_enter() {
    let (ours, other) = (shuffling(), runtime(3));
    let other = other.handle().clone();
    run_many(&ours, 4, move |number| {
        let _guard = (number % 2 == 0).then(|| other.enter());
        for _ in 0..20 {
            green::yield_now();
            assert_eq!(Handle::current().metrics().num_workers(), 3 - number % 2);
        }
    });
}

#[test]
fn it_cannot_suspend_where_its_worker_is_borrowed() {
    fn refusal(attempt: impl FnOnce()) -> String {
        panic_message(catch_unwind(AssertUnwindSafe(attempt)).unwrap_err())
    }

    run(&shuffling(), || {
        let in_poll = refusal(|| green::wait(async { green::yield_now() }));
        assert!(in_poll.contains("inside a future's poll"), "{in_poll}");
        let in_place = refusal(|| task::block_in_place(green::yield_now));
        assert!(in_place.contains("inside `block_in_place`"), "{in_place}");
        let blocked = refusal(|| Handle::current().block_on(async { green::yield_now() }));
        assert!(blocked.contains("inside `block_on`"), "{blocked}");
        let moving = refusal(|| green::wait(async { green::on_own_thread(|| ()) }));
        assert!(moving.contains("inside a future's poll"), "{moving}");
        green::yield_now();
    });
}

/// A fork refers to its worker while it polls, and calls the waker that it is given.
#[test]
fn a_fork_that_is_polled_by_hand_does_not_take_its_worker_along() {
    use std::task::{Context, RawWaker, RawWakerVTable, Waker};

    static SUSPENDING: RawWakerVTable = RawWakerVTable::new(clone, drop, drop, drop);

    fn clone(_: *const ()) -> RawWaker {
        green::yield_now();
        RawWaker::new(std::ptr::null(), &SUSPENDING)
    }

    run(&runtime(1), || {
        // SAFETY: the functions use no data.
        let waker = unsafe { Waker::new(std::ptr::null(), &SUSPENDING) };
        let never = std::future::pending::<()>;
        let mut fork = Box::pin(fork::join(never(), never()));
        let poll = AssertUnwindSafe(|| fork.poll_unpin(&mut Context::from_waker(&waker)));
        match catch_unwind(poll) {
            Err(panic) => assert!(panic_message(panic).contains("inside the poll of a fork")),
            // On its own thread it has no worker.
            Ok(poll) => {
                assert!(poll.is_pending() && green::isolation() != green::Isolation::Switch)
            }
        }
    });
}

#[test]
fn a_dump_names_it() {
    #[dunlin::coroutine]
    async fn await_request(is_waiting: Arc<AtomicBool>) {
        is_waiting.store(true, SeqCst);
        std::future::pending::<()>().await;
    }

    let (runtime, is_waiting) = (runtime(1), Arc::new(AtomicBool::new(false)));
    let (_entered, flag) = (runtime.enter(), is_waiting.clone());
    let body = || green::wait(await_request(flag));
    builder().name("parser").spawn_isolated(body).unwrap();
    crate::support::eventually(|| is_waiting.load(SeqCst));
    assert!(runtime.handle().dump().to_string().contains("parser"));
    crate::support::eventually(|| {
        runtime
            .handle()
            .dump()
            .to_string()
            .contains("await_request")
    });
}

#[test]
fn its_thread_runs_the_applications_hooks() {
    thread_local!(static IS_SET_UP: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

    let live = Arc::new(AtomicUsize::new(0));
    let (up, down) = (live.clone(), live.clone());
    let runtime = Builder::new()
        .worker_threads(1)
        .on_thread_start(move || {
            IS_SET_UP.set(true);
            up.fetch_add(1, SeqCst);
        })
        .on_thread_stop(move || _ = down.fetch_sub(1, SeqCst))
        .build()
        .unwrap();
    assert!(run(&runtime, || IS_SET_UP.get()));
    spawn(&runtime, wait_for_ever);
    drop(runtime);
    assert_eq!(live.load(SeqCst), 0);
}
