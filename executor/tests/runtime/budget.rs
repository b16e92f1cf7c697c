//! tokio's cooperative budget, and yielding.

use std::future::poll_fn;
use std::io::Write;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use dunlin::task::{AbortOnDropHandle, JoinSet, block_in_place, yield_now};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::time::timeout;

use crate::places::everywhere;
use crate::support::{OnDrop, eventually};
use crate::{millis, run, runtime};

const WHOLE: usize = 128;
const UNLIMITED: usize = 1000;

/// Spends the budget, and returns how much there was.
fn exhaust() -> usize {
    let spend = || consume_budget().now_or_never();
    std::iter::from_fn(spend).take(UNLIMITED).count()
}

/// As another crate's `block_on`, which knows nothing of the budget and never ends once it is spent.
fn foreign_block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        let mut cx = Context::from_waker(Waker::noop());
        if let Poll::Ready(output) = future.as_mut().poll(&mut cx) {
            return output;
        }
    }
}

fn take_ready_messages(count: usize) {
    let (sender, mut receiver) = unbounded_channel();
    (0..count).for_each(|number| sender.send(number).unwrap());
    for number in 0..count {
        assert_eq!(foreign_block_on(receiver.recv()), Some(number));
    }
}

async fn assert_a_timeout_ends_a_busy_loop() {
    let (sender, mut receiver) = unbounded_channel();
    let busy = async {
        while sender.send(()).is_ok() {
            receiver.recv().await;
        }
    };
    timeout(millis(5), busy).await.unwrap_err();
}

#[test]
fn every_poll_has_the_whole_budget() {
    everywhere(|_| async {
        for _ in 0..20 {
            assert_eq!(exhaust(), WHOLE);
            yield_now().await;
        }
    });
}

#[test]
fn another_crates_block_on_takes_a_hundred_ready_messages() {
    everywhere(|_| async {
        take_ready_messages(100);
        yield_now().await;
        tokio::spawn(async {});
        take_ready_messages(100);
        yield_now().await;
        take_ready_messages(100);
    });
}

#[test]
fn block_in_place_lifts_the_limit_and_then_puts_it_back() {
    everywhere(|_| async {
        consume_budget().await;
        block_in_place(|| take_ready_messages(UNLIMITED));
        std::panic::catch_unwind(|| block_in_place(|| panic!("expected"))).unwrap_err();
        assert_eq!(exhaust(), WHOLE - 1);
        assert_eq!(block_in_place(exhaust), UNLIMITED);
        assert_eq!(exhaust(), 0);
    });
}

#[test]
fn a_timeout_ends_a_busy_loop_after_block_in_place() {
    everywhere(|_| async {
        block_in_place(|| ());
        assert_a_timeout_ends_a_busy_loop().await;
    });
}

#[test]
fn the_limit_is_back_in_the_poll_after_tokios_block_in_place() {
    everywhere(|_| async move {
        assert_eq!(tokio::task::block_in_place(exhaust), UNLIMITED);
        yield_now().await;
        assert_eq!(exhaust(), WHOLE);
        assert_a_timeout_ends_a_busy_loop().await;
    });
}

#[test]
fn tokios_block_in_place_inside_dunlins_leaves_the_limit_on() {
    everywhere(|_| async move {
        block_in_place(|| tokio::task::block_in_place(|| ()));
        assert_eq!(exhaust(), WHOLE);
    });
}

/// The manual lists this difference, with the remedy.
#[test]
fn on_a_home_tokios_block_in_place_lifts_the_limit_for_the_rest_of_that_poll_only() {
    run(&crate::places::pooled(1), async {
        unconstrained(async { tokio::task::block_in_place(|| ()) }).await;
        assert_eq!(exhaust(), WHOLE);

        let next = dunlin::spawn(async { exhaust() });
        tokio::task::block_in_place(|| ());
        assert_eq!(exhaust(), UNLIMITED);
        assert_eq!(next.await.unwrap(), WHOLE);
    });
}

#[test]
fn a_block_on_inside_block_in_place_has_a_budget_of_its_own() {
    everywhere(|_| async move {
        consume_budget().await;
        let runtime = dunlin::runtime::Handle::current();
        let inner = block_in_place(|| runtime.block_on(async { exhaust() }));
        assert_eq!((inner, exhaust()), (WHOLE, WHOLE - 1));
    });
}

#[test]
fn a_destructor_has_no_limit_at_the_shutdown_as_on_tokio() {
    let (reports, report) = std::sync::mpsc::channel();
    let task = || {
        let reports = reports.clone();
        let guard = OnDrop(move || reports.send(exhaust()).unwrap());
        async move {
            let _guard = guard;
            std::future::pending::<()>().await;
        }
    };
    let theirs = tokio::runtime::Builder::new_current_thread().build();
    let (theirs, ours) = (theirs.unwrap(), runtime(2));
    theirs.spawn(task());
    ours.spawn(task());
    drop((theirs, ours));
    assert_eq!(report.try_iter().collect::<Vec<_>>(), [UNLIMITED; 2]);
}

#[test]
fn a_blocking_job_has_no_limit() {
    let runtime = runtime(2);
    let job = runtime.spawn_blocking(exhaust);
    assert_eq!(runtime.block_on(job).unwrap(), UNLIMITED);
}

#[test]
fn a_join_costs_one_operation_when_it_is_ready_and_nothing_before() {
    let runtime = runtime(1);
    let (plain, mut set) = (runtime.spawn(async {}), JoinSet::new());
    let wrapped = AbortOnDropHandle::new(runtime.spawn(async {}));
    set.spawn_on(async {}, runtime.handle());
    let mut last = runtime.spawn(async { 7 });
    let mut endless = runtime.spawn(std::future::pending::<()>());
    eventually(|| last.is_finished());
    runtime.block_on(async {
        assert!((&mut endless).now_or_never().is_none());
        plain.await.unwrap();
        wrapped.await.unwrap();
        set.join_next().await.unwrap().unwrap();
        assert_eq!(exhaust(), WHOLE - 3);
        assert!((&mut last).now_or_never().is_none());
        assert_eq!(last.await.unwrap(), 7);
    });
}

#[test]
fn a_loop_over_finished_tasks_yields() {
    let runtime = runtime(1);
    let tasks: Vec<_> = (0..3 * WHOLE).map(|_| runtime.spawn(async {})).collect();
    eventually(|| tasks.iter().all(|task| task.is_finished()));
    let mut polls = 0;
    let mut join_all = Box::pin(async {
        for task in tasks {
            task.await.unwrap();
        }
    });
    let counted = poll_fn(move |cx| {
        polls += 1;
        Pin::new(&mut join_all).poll(cx).map(|()| polls)
    });
    assert_eq!(run(&runtime, counted), 3);
}

#[test]
fn the_only_ready_task_sees_its_socket_after_one_yield() {
    run(&runtime(1), async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_nodelay(true).unwrap();
        let (server, _) = listener.accept().await.unwrap();
        let server = server.into_std().unwrap();
        let witness = server.try_clone().unwrap();
        let server = tokio::net::TcpStream::from_std(server).unwrap();
        // On a loaded machine the worker may seem stalled, and another thread then polls for events.
        let (mut in_a_row, start) = (0, std::time::Instant::now());
        while in_a_row < 100 {
            let has_time = start.elapsed() < crate::support::DEADLINE / 2;
            assert!(has_time, "yields keep passing the socket by");
            // This has tokio forget that the socket was ready.
            while server.try_read(&mut [0]).is_ok() {}
            client.write_all(b"x").unwrap();
            while witness.peek(&mut [0]).is_err() {}
            yield_now().await;
            in_a_row = server.try_read(&mut [0]).map_or(0, |_| in_a_row + 1);
        }
    });
}
