//! The flavour that runs its tasks on the thread in `block_on`.

use std::future::pending;
use std::rc::Rc;
use std::thread;

use dunlin::runtime::{Handle, RuntimeFlavor, worker_index};
use dunlin::task::{block_in_place, spawn_blocking, spawn_pinned, yield_now};
use dunlin::{fork, green};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::support::{DEADLINE, Drops, OnDrop};
use crate::{Log, current_thread, millis, panic_of};

#[test]
fn tasks_run_on_the_callers_thread_and_only_during_block_on() {
    let runtime = current_thread();
    let here = || async { (thread::current().id(), worker_index()) };
    let task = runtime.spawn(here());
    runtime.handle().block_on(yield_now());
    thread::sleep(millis(10));
    assert!(!task.is_finished());
    let check = async {
        let own = (thread::current().id(), Some(0));
        assert_eq!(task.await.unwrap(), own);
        assert_eq!(tokio::spawn(here()).await.unwrap(), own);
        assert_eq!(spawn_pinned(here).await.unwrap(), own);
        assert_eq!(fork::join(here(), here()).await, (own, own));
        assert_eq!(
            Handle::current().runtime_flavor(),
            RuntimeFlavor::CurrentThread
        );
    };
    thread::scope(|scope| scope.spawn(|| runtime.block_on(check)).join().unwrap());
}

#[test]
fn the_order_of_polls_is_tokios() {
    macro_rules! order {
        ($runtime:ident) => {{
            let log = Log::new();
            let builder = $runtime::runtime::Builder::new_current_thread().build();
            builder.unwrap().block_on(async {
                let (wake, woken) = oneshot::channel();
                let [a, b, c, d] = [(); 4].map(|()| log.clone());
                let last = $runtime::spawn(async move {
                    a.push("a");
                    woken.await.unwrap();
                    a.push("a, woken");
                });
                $runtime::spawn(async move {
                    $runtime::spawn(async move { d.push("child of b") });
                    wake.send(()).unwrap();
                    b.push("b");
                });
                $runtime::spawn(async move {
                    c.push("c");
                    $runtime::task::yield_now().await;
                    c.push("c, again");
                });
                log.push("main");
                last.await.unwrap();
                log.push("main, woken");
                $runtime::task::yield_now().await;
            });
            log.take()
        }};
    }
    assert_eq!(order!(dunlin), order!(tokio));
}

#[test]
fn tasks_that_never_wait_starve_neither_sockets_nor_the_caller() {
    current_thread().block_on(async {
        fn respawn() {
            dunlin::spawn(async { respawn() });
        }
        respawn();
        tokio::spawn(async {
            loop {
                yield_now().await;
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        dunlin::spawn(async move { listener.accept().await?.0.write_u8(7).await });
        tokio::time::sleep(millis(1)).await;
        let mut stream = TcpStream::connect(address).await.unwrap();
        assert_eq!(stream.read_u8().await.unwrap(), 7);
    });
}

#[test]
fn a_second_caller_takes_over_when_the_first_leaves() {
    let runtime = current_thread();
    let ((second_is_in, first_may_leave), (first_left, go)) =
        (oneshot::channel(), oneshot::channel());
    let task = runtime.spawn(async { go.await.map(|()| thread::current().id()) });
    thread::scope(|scope| {
        let second = runtime.block_on(async {
            let second = scope.spawn(|| {
                runtime.block_on(async {
                    second_is_in.send(()).unwrap();
                    task.await
                })
            });
            first_may_leave.await.unwrap();
            Some(second)
        });
        let second = second.unwrap();
        first_left.send(()).unwrap();
        assert_eq!(Ok(second.thread().id()), second.join().unwrap().unwrap());
    });
}

#[test]
fn many_callers_pass_the_runtime_on_without_losing_a_turn() {
    let runtime = current_thread();
    let call = || (0..500).all(|_| runtime.block_on(runtime.spawn(async {})).is_ok());
    thread::scope(|scope| {
        for caller in [(); 4].map(|()| scope.spawn(call)) {
            assert!(caller.join().unwrap());
        }
    });
}

#[test]
fn a_caller_that_is_blocked_does_not_keep_the_next_from_driving() {
    let runtime = current_thread();
    let (ran, has_run) = std::sync::mpsc::channel();
    let (first_left, go) = oneshot::channel();
    let (waits, is_waiting) = std::sync::mpsc::channel();
    let task = runtime.spawn(async move { go.await.map(|()| ran.send(())) });
    let blocked = async {
        let has_run = has_run;
        waits.send(()).unwrap();
        has_run.recv_timeout(crate::support::DEADLINE)
    };
    thread::scope(|scope| {
        let callers = runtime.block_on(async {
            let second = scope.spawn(|| runtime.block_on(blocked));
            is_waiting.recv().unwrap();
            let third = scope.spawn(|| {
                runtime.block_on(async {
                    waits.send(()).unwrap();
                    task.await
                })
            });
            is_waiting.recv().unwrap();
            (second, third)
        });
        first_left.send(()).unwrap();
        assert!(callers.0.join().unwrap().is_ok());
    });
}

#[test]
fn the_first_poll_of_block_on_counts_as_busy() {
    let runtime = current_thread();
    runtime.block_on(async { thread::sleep(millis(20)) });
    assert!(runtime.metrics().workers()[0].busy >= millis(20));
}

#[test]
fn the_future_of_block_on_is_dropped_in_the_runtimes_context() {
    for panics in [false, true] {
        let (runtime, was_current) = (current_thread(), std::cell::Cell::new(false));
        let on_drop = crate::support::OnDrop(|| {
            let theirs = tokio::runtime::Handle::try_current();
            // It may block, too.
            let ours = Handle::try_current().map(|it| it.block_on(async {}));
            was_current.set(ours.is_ok() && theirs.is_ok());
        });
        // Unlike an `async` block, this keeps what it has captured until it is dropped.
        let future = std::future::poll_fn(move |_| {
            let _captured = &on_drop;
            assert!(!panics, "expected");
            std::task::Poll::Ready(())
        });
        let block_on = std::panic::AssertUnwindSafe(|| runtime.block_on(future));
        assert_eq!(std::panic::catch_unwind(block_on).is_err(), panics);
        assert!(was_current.get());
    }
}

#[test]
fn a_guard_may_be_held_across_awaits() {
    current_thread().block_on(async {
        let (ours, theirs) = (Handle::current(), tokio::runtime::Handle::current());
        let _theirs = theirs.enter();
        let _ours = ours.enter();
        tokio::time::sleep(millis(1)).await;
        assert_eq!(dunlin::spawn(async { 7 }).await.unwrap(), 7);
    });
}

#[test]
fn it_can_be_used_again_after_a_panic() {
    let runtime = current_thread();
    let task = runtime.spawn(async { 7 });
    assert_eq!(
        panic_of(|| runtime.block_on(async { panic!("expected") })),
        "expected"
    );
    assert_eq!(runtime.block_on(task).unwrap(), 7);
}

#[test]
fn block_in_place_is_refused_except_in_a_blocking_job() {
    let runtime = current_thread();
    let message = panic_of(|| runtime.block_on(async { block_in_place(|| ()) }));
    assert!(
        message.contains("needs a multi-threaded runtime"),
        "{message}"
    );
    let job = async { spawn_blocking(|| block_in_place(|| 7)).await };
    assert_eq!(runtime.block_on(job).unwrap(), 7);
}

#[test]
fn a_pinned_task_is_never_touched_by_another_thread() {
    let (runtime, drops) = (current_thread(), Drops::new());
    let (pinned, free) = (drops.token(), drops.token());
    runtime.block_on(async {
        spawn_pinned(|| async { (Rc::new(pinned), pending::<()>().await).1 });
        dunlin::spawn(async { (free, pending::<()>().await) });
        yield_now().await;
    });
    let elsewhere = move || {
        let message = panic_of(|| runtime.block_on(async {}));
        assert!(message.contains("pinned to the thread"), "{message}");
    };
    thread::spawn(elsewhere).join().unwrap();
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_green_thread_keeps_its_thread_when_the_runtime_changes_callers() {
    let (runtime, drops, (go, gone)) = (current_thread(), Drops::new(), oneshot::channel());
    let token = drops.token();
    let body = move || {
        let home = thread::current().id();
        let _check = OnDrop(|| assert_eq!(dunlin::tls::thread_id(), home));
        green::wait(gone).unwrap();
        drop(token);
    };
    let start = async {
        // SAFETY: it lends nothing to a thread-local.
        let green = unsafe { green::spawn(body) };
        yield_now().await;
        Some(green)
    };
    let green = thread::scope(|scope| scope.spawn(|| runtime.block_on(start)).join().unwrap());
    go.send(()).unwrap();
    runtime.block_on(green.unwrap()).unwrap();
    assert_eq!(drops.count(), 1);
}

/// A green thread's turn ends by handing the caller its sleep, which each wake here races.
#[test]
fn no_wake_from_outside_is_lost_after_a_green_threads_turn() {
    let runtime = current_thread();
    let (ask, mut asked) = tokio::sync::mpsc::unbounded_channel();
    let (answer, answers) = std::sync::mpsc::channel();
    let body = move || {
        while let Some(round) = green::wait(asked.recv()) {
            answer.send(round).unwrap();
        }
    };
    let caller = thread::spawn(move || {
        runtime.block_on(async { green::spawn_isolated(body).await.unwrap() });
    });
    for round in 0..5000 {
        ask.send(round).unwrap();
        assert_eq!(answers.recv_timeout(DEADLINE), Ok(round));
        (0..round % 500).for_each(|_| std::hint::spin_loop());
    }
    drop(ask);
    caller.join().unwrap();
}

#[test]
fn background_tasks_wait_for_others_but_get_one_poll_in_32() {
    let log = Log::new();
    let work = |name, polls, log: Log<char>| async move {
        for _ in 0..polls {
            log.push(name);
            yield_now().await;
        }
    };
    current_thread().block_on(async {
        let builder = dunlin::task::Builder::new().priority(dunlin::task::Priority::Background);
        let child = work('b', 10, log.clone());
        let background = builder.spawn(async { dunlin::spawn(child).await });
        dunlin::spawn(work('f', 100, log.clone()));
        background.unwrap().await.unwrap().unwrap();
    });
    let order = String::from_iter(log.take());
    let runs = Vec::from_iter(order.split('b').map(str::len));
    assert_eq!(runs[..4], [62, 31, 7, 0]);
}

#[test]
fn a_join_of_closures_runs_them_in_turn() {
    for runtime in [current_thread(), crate::seeded(0)] {
        let log = Log::new();
        let task = runtime.spawn(async move {
            let step = |name| log.push((name, thread::current().id()));
            dunlin::parallel::join(|| step('a'), || step('b'));
            assert_eq!(
                log.take(),
                ['a', 'b'].map(|it| (it, thread::current().id()))
            );
        });
        runtime.block_on(task).unwrap();
    }
}
