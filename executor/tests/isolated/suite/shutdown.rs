//! A shutdown returns, and the process lives, whatever the green threads are in the middle of.

use std::io::{BufWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use dunlin::green::{self, Blocking};
use dunlin::runtime::Runtime;
use dunlin::task::block_in_place;
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{FLAVOURS, builder, on_every_flavour, start, wait_for_ever};
use crate::support::{DEADLINE, DropToken, Drops, OnDrop, eventually};

const HOUR: Duration = Duration::from_secs(3600);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Its destructor waits under a timeout, and then drops the token. An abandoned one never does.
fn flushing(token: DropToken) -> impl Send {
    let mut token = Some(token);
    OnDrop(move || {
        _ = green::wait(timeout(millis(500), sleep(millis(5))));
        token.take();
    })
}

/// Asserts that `count` green threads were abandoned on each flavour.
#[track_caller]
fn abandoned(count: usize, log: String) {
    assert_eq!(
        log.matches("is abandoned").count(),
        count * FLAVOURS,
        "{log}"
    );
}

/// A socket, and its peer.
fn connect(runtime: &Runtime) -> (TcpStream, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let near = runtime.block_on(TcpStream::connect(listener.local_addr().unwrap()));
    (near.unwrap(), listener.accept().unwrap().0)
}

/// Hands `value` to an idle task of tokio's.
fn give_to_tokio(runtime: &Runtime, value: impl Send + 'static) {
    let _entered = runtime.enter();
    tokio::spawn(async { (value, std::future::pending::<()>().await) });
}

#[test]
fn a_destructor_has_its_timer_after_a_short_block() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            let token = drops.token();
            start(&runtime, |ready| {
                let _guard = flushing(token);
                ready();
                block_in_place(|| thread::sleep(millis(300)));
                wait_for_ever();
            });
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn a_destructor_whose_timer_has_gone_is_abandoned_by_name() {
    let log = on_every_flavour(|runtime| {
        let (drops, (sender, receiver)) = (Drops::new(), mpsc::channel::<()>());
        let (token, (ready, is_ready)) = (drops.token(), oneshot::channel());
        give_to_tokio(&runtime, sender);
        let late = runtime.block_on(async {
            let late = builder().name("late").spawn_isolated(move || {
                let _guard = flushing(token);
                ready.send(()).unwrap();
                receiver.recv().unwrap_err();
                // The drivers go after the tasks.
                eventually(|| catch_unwind(|| sleep(HOUR).now_or_never()).is_err());
                wait_for_ever();
            });
            is_ready.await.unwrap();
            late
        });
        drop(runtime);
        assert!(
            late.unwrap()
                .now_or_never()
                .unwrap()
                .unwrap_err()
                .is_cancelled()
        );
        assert_eq!(drops.count(), 0);
    });
    let name = format!("\"late\" spawned at {}", file!());
    let is_named = |line: &&str| line.contains("is abandoned") && line.contains(&name);
    assert_eq!(log.lines().filter(is_named).count(), FLAVOURS, "{log}");
}

#[test]
fn a_destructor_has_its_timer_though_nobody_waits_for_the_shutdown() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            let token = drops.token();
            start(&runtime, |ready| {
                let _guard = flushing(token);
                ready();
                wait_for_ever();
            });
            runtime.shutdown_background();
            eventually(|| drops.count() == 1);
        }),
    );
}

#[test]
fn a_writer_whose_peer_never_reads_gives_up() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let ((near, _far), drops) = (connect(&runtime), Drops::new());
            let token = drops.token();
            start(&runtime, |ready| {
                let _token = token;
                let mut writer = BufWriter::with_capacity(64 << 20, Blocking::new(near));
                writer.write_all(&vec![0; 32 << 20]).unwrap();
                ready();
                wait_for_ever();
            });
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn a_destructor_that_makes_progress_keeps_tokio_going() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let (near, mut far) = connect(&runtime);
            start(&runtime, |ready| {
                let mut near = Blocking::new(near);
                let _guard = OnDrop(|| {
                    for _ in 0..25 {
                        green::sleep(millis(100));
                        near.write_all(b".").unwrap();
                    }
                });
                ready();
                wait_for_ever();
            });
            drop(runtime);
            assert_eq!(far.read_to_end(&mut Vec::new()).unwrap(), 25);
        }),
    );
}

#[test]
fn a_destructor_sees_a_channel_of_tokios_task_close_and_can_still_sleep() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let ((sender, mut receiver), (report, reports)) =
                (oneshot::channel::<()>(), mpsc::channel());
            give_to_tokio(&runtime, sender);
            start(&runtime, move |ready| {
                let _guard = OnDrop(|| {
                    let is_closed = green::wait(&mut receiver).is_err();
                    green::sleep(millis(20));
                    report.send(is_closed).unwrap();
                });
                ready();
                wait_for_ever();
            });
            drop(runtime);
            assert_eq!(reports.try_recv(), Ok(true));
        }),
    );
}

#[test]
fn a_loop_that_catches_its_cancellation_sees_the_channel_close() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let consume = |mut receiver: tokio::sync::mpsc::Receiver<()>| {
                start(&runtime, move |ready| {
                    ready();
                    let mut receive = || green::wait(receiver.recv());
                    while !matches!(catch_unwind(AssertUnwindSafe(&mut receive)), Ok(None)) {}
                })
            };
            let ((ours, first), (theirs, second)) =
                (tokio::sync::mpsc::channel(1), tokio::sync::mpsc::channel(1));
            let consumers = [consume(first), consume(second)];
            runtime.spawn(async { (ours, std::future::pending::<()>().await) });
            give_to_tokio(&runtime, theirs);
            drop(runtime);
            for consumer in consumers {
                consumer.now_or_never().unwrap().unwrap();
            }
        }),
    );
}

#[test]
fn those_that_cannot_end_are_abandoned_and_the_others_are_not() {
    const BODIES: [fn(); 7] = [
        wait_for_ever,
        || loop {
            _ = catch_unwind(wait_for_ever);
        },
        || loop {
            _ = catch_unwind(|| {
                (
                    OnDrop(|| green::wait(async {})),
                    green::scope(|_| wait_for_ever()),
                )
            });
        },
        || _ = (OnDrop(wait_for_ever), wait_for_ever()),
        || _ = (OnDrop(|| green::sleep(HOUR)), wait_for_ever()),
        || {
            _ = (
                OnDrop(|| {
                    loop {
                        green::yield_now()
                    }
                }),
                wait_for_ever(),
            )
        },
        || green::uninterruptible(wait_for_ever),
    ];
    abandoned(
        6,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            for body in BODIES {
                let token = drops.token();
                start(&runtime, move |ready| {
                    let _token = token;
                    ready();
                    body();
                });
            }
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn an_abandoned_child_keeps_what_it_has_borrowed() {
    abandoned(
        2,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            let token = drops.token();
            start(&runtime, |ready| {
                let lent = token;
                green::scope(|scope| {
                    scope.spawn(|| {
                        let _guard = (&lent, OnDrop(wait_for_ever));
                        ready();
                        wait_for_ever();
                    });
                });
            });
            drop(runtime);
            assert_eq!(drops.count(), 0);
        }),
    );
}

#[test]
fn a_stolen_closure_that_cannot_end_is_abandoned_with_its_thread() {
    crate::support::isolated(|| {
        let (runtime, (stolen, is_stolen)) = (crate::runtime(2), mpsc::channel());
        start(&runtime, move |ready| {
            let stays = move || {
                is_stolen.recv_timeout(DEADLINE).unwrap();
                ready();
            };
            dunlin::parallel::join(stays, move || {
                let _guard = OnDrop(wait_for_ever);
                stolen.send(()).unwrap();
                wait_for_ever();
            });
        });
        drop(runtime);
    });
}

#[test]
fn tokios_tasks_do_not_see_the_cancellation_of_what_they_await() {
    let log = on_every_flavour(|runtime| {
        let (drops, started) = (Drops::new(), Drops::new());
        runtime.block_on(async {
            for number in 0..200 {
                let (token, started) = (drops.token(), started.token());
                tokio::spawn(async move {
                    let (_token, endless) = (token, std::future::pending::<()>);
                    drop(started);
                    match number % 3 {
                        0 => dunlin::spawn(endless()).await.unwrap(),
                        1 => {
                            _ = dunlin::task::JoinSet::from_iter([endless()])
                                .join_all()
                                .await
                        }
                        _ => loop {
                            dunlin::spawn(async {}).await.unwrap();
                            sleep(millis(1)).await;
                        },
                    }
                });
            }
            while started.count() < 200 {
                sleep(millis(1)).await;
            }
        });
        // It keeps tokio running for a while.
        start(&runtime, |ready| {
            let _guard = OnDrop(|| green::sleep(millis(50)));
            ready();
            wait_for_ever();
        });
        drop(runtime);
        assert_eq!(drops.count(), 200);
    });
    assert!(!log.contains("panicked"), "{log}");
}

#[test]
fn a_closure_that_never_starts_may_flush_as_it_is_dropped() {
    let log = on_every_flavour(|runtime| {
        let handle = runtime.handle().clone();
        let unstarted = |pipe| {
            let mut writer = BufWriter::new(Blocking::new(pipe));
            writer.write_all(b"buffered").unwrap();
            let _entered = handle.enter();
            builder()
                .spawn_isolated(move || (writer, wait_for_ever()).1)
                .unwrap()
        };
        let text = |mut pipe: tokio::io::DuplexStream| async move {
            let mut text = String::new();
            tokio::io::AsyncReadExt::read_to_string(&mut pipe, &mut text)
                .await
                .unwrap();
            text
        };
        // A pipe of one byte makes the flush suspend.
        let [aborted, shut_down, too_late] = [1, 64, 64].map(tokio::io::duplex);
        runtime.block_on(async {
            let thread = unstarted(aborted.0);
            thread.abort();
            assert_eq!(text(aborted.1).await, "buffered");
            assert!(thread.await.unwrap_err().is_cancelled());
        });
        let first = unstarted(shut_down.0);
        drop(runtime);
        for (thread, pipe) in [(first, shut_down.1), (unstarted(too_late.0), too_late.1)] {
            assert!(thread.now_or_never().unwrap().unwrap_err().is_cancelled());
            assert_eq!(text(pipe).now_or_never().unwrap(), "buffered");
        }
    });
    assert!(!log.contains("panicked"), "{log}");
}

#[test]
fn an_uninterruptible_callback_ends_first_and_poisons_no_lock() {
    extern "C" fn callback(steps: &Mutex<u8>) {
        green::uninterruptible(|| {
            let mut steps = steps.lock().unwrap();
            green::sleep(millis(100));
            green::yield_now();
            let nap = || green::wait(sleep(millis(20)));
            green::scope(|scope| scope.spawn(nap).join().unwrap());
            *steps += 1;
        });
    }

    abandoned(
        0,
        on_every_flavour(|runtime| {
            let steps = Arc::new(Mutex::new(0));
            let theirs = steps.clone();
            let thread = start(&runtime, move |ready| {
                ready();
                callback(&theirs);
                callback(&theirs);
                green::wait(async {});
                unreachable!("the cancellation has waited only until now");
            });
            drop(runtime);
            assert!(thread.now_or_never().unwrap().unwrap_err().is_cancelled());
            assert_eq!(*steps.lock().unwrap(), 2);
        }),
    );
}

#[test]
fn an_uninterruptible_callback_whose_timer_goes_is_abandoned() {
    extern "C" fn callback() {
        // Under a seed the clock is paused.
        let endless = async {
            loop {
                sleep(HOUR).await
            }
        };
        green::uninterruptible(|| green::wait(endless));
    }

    abandoned(
        1,
        on_every_flavour(|runtime| {
            start(&runtime, |ready| (ready(), callback()));
        }),
    );
}

#[test]
fn a_wait_through_tokios_block_on_fails_as_on_a_thread() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let (report, reports) = mpsc::channel();
            start(&runtime, move |ready| {
                let listener = green::wait(TcpListener::bind("127.0.0.1:0")).unwrap();
                ready();
                let accepted = tokio::runtime::Handle::current().block_on(listener.accept());
                report.send(accepted.is_err()).unwrap();
            });
            drop(runtime);
            assert_eq!(reports.try_recv(), Ok(true));
        }),
    );
}

#[test]
#[cfg(feature = "test-util")]
fn a_destructors_sleep_obeys_a_paused_clock() {
    crate::support::isolated(|| {
        for mut paused in [
            dunlin::runtime::Builder::new(),
            dunlin::runtime::Builder::new_current_thread(),
        ] {
            let (runtime, (report, reports)) =
                (paused.start_paused(true).build().unwrap(), mpsc::channel());
            let sleeper = || {
                let report = report.clone();
                start(&runtime, move |ready| {
                    let _guard = OnDrop(|| {
                        let start = tokio::time::Instant::now();
                        green::sleep(HOUR);
                        report.send(start.elapsed() >= HOUR).unwrap();
                    });
                    ready();
                    wait_for_ever();
                })
            };
            let (aborted, _shut_down) = (sleeper(), sleeper());
            aborted.abort();
            runtime.block_on(aborted).unwrap_err();
            drop(runtime);
            assert_eq!(Vec::from_iter(reports.try_iter()), [true; 2]);
        }
    });
}

#[test]
fn whoever_waits_for_a_lock_gets_it_when_its_holder_has_flushed() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let (lock, drops) = (Arc::new(Mutex::new(())), Drops::new());
            let (token, held, wanted) = (drops.token(), lock.clone(), lock.clone());
            start(&runtime, move |ready| {
                let _held = held.lock();
                let _guard = flushing(token);
                ready();
                wait_for_ever();
            });
            start(&runtime, move |ready| (ready(), drop(wanted.lock())));
            let in_destructor = OnDrop(move || drop(lock.lock()));
            runtime.spawn(async { (in_destructor, std::future::pending::<()>().await) });
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn a_closure_has_its_timer_though_the_runtime_has_never_run() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            let guard = flushing(drops.token());
            super::spawn(&runtime, || drop(guard));
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn closures_that_come_too_late_and_cannot_be_dropped_are_abandoned() {
    abandoned(
        4,
        on_every_flavour(|runtime| {
            fn spawn_with(captured: impl Send + 'static) {
                builder().spawn_isolated(|| drop(captured)).unwrap();
            }
            let two_flushes = || [(); 2].map(|()| flushing(Drops::new().token()));
            for _ in 0..2 {
                give_to_tokio(&runtime, OnDrop(|| spawn_with(OnDrop(wait_for_ever))));
            }
            let handle = runtime.handle().clone();
            drop(runtime);
            let _entered = handle.enter();
            spawn_with(two_flushes());
            spawn_with(OnDrop(wait_for_ever));
        }),
    );
}

#[test]
fn a_guard_that_restarts_its_green_thread_is_abandoned() {
    struct Restart;

    impl Drop for Restart {
        fn drop(&mut self) {
            let next = Restart;
            builder()
                .spawn_isolated(|| (next, wait_for_ever()).1)
                .unwrap();
        }
    }

    abandoned(
        1,
        on_every_flavour(|runtime| {
            start(&runtime, |ready| (Restart, ready(), wait_for_ever()).1);
        }),
    );
}

#[test]
fn long_calls_that_block_cost_neither_a_destructor_nor_a_parent_its_clean_up() {
    abandoned(
        0,
        on_every_flavour(|runtime| {
            let drops = Drops::new();
            let token = drops.token();
            start(&runtime, |ready| {
                let _token = token;
                let slow = || (thread::sleep(millis(3500)), green::yield_now()).1;
                green::scope(|scope| {
                    _ = scope.spawn(|| (OnDrop(slow), ready(), wait_for_ever()).1)
                });
            });
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }),
    );
}

#[test]
fn a_destructor_whose_block_on_loses_its_timer_is_abandoned() {
    abandoned(
        1,
        on_every_flavour(|runtime| {
            // Under a seed the clock is paused.
            let endless = async || loop {
                sleep(HOUR).await
            };
            let clean_up =
                move || block_in_place(|| dunlin::runtime::Handle::current().block_on(endless()));
            start(&runtime, move |ready| {
                (OnDrop(clean_up), ready(), wait_for_ever()).1
            });
        }),
    );
}

#[test]
fn uninterruptible_covers_a_stolen_closure_and_its_children() {
    extern "C" fn callback(ready: &&(dyn Fn() + Sync), steps: &Drops) {
        let (stolen, is_stolen) = mpsc::channel();
        let stays = move || is_stolen.recv_timeout(DEADLINE).unwrap();
        let child = || {
            ready();
            green::sleep(millis(100));
            drop(steps.token());
        };
        let goes = move || {
            stolen.send(()).unwrap();
            green::scope(|scope| _ = scope.spawn(child));
        };
        green::uninterruptible(|| dunlin::parallel::join(stays, goes));
    }

    crate::support::isolated(|| {
        let (runtime, steps) = (crate::runtime(2), Drops::new());
        let theirs = steps.clone();
        start(&runtime, move |ready| callback(&ready, &theirs));
        drop(runtime);
        assert_eq!(steps.count(), 1);
    });
}

#[test]
fn a_waker_that_runs_as_tokio_stops_does_not_reach_the_worker_of_a_running_green_thread() {
    struct Witness(mpsc::Sender<Option<usize>>);

    impl std::task::Wake for Witness {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(dunlin::runtime::worker_index());
        }
    }

    crate::support::isolated(|| {
        let (runtime, (report, reports)) = (crate::runtime(1), mpsc::channel());
        let ((sender, receiver), (ready, is_ready)) = (mpsc::channel::<()>(), mpsc::channel());
        let (go, goes) = oneshot::channel();
        give_to_tokio(&runtime, sender);
        start(&runtime, move |started| {
            started();
            green::wait(goes).unwrap();
            ready.send(()).unwrap();
            receiver.recv().unwrap_err();
        });
        runtime.spawn(async move {
            let waker = Arc::new(Witness(report)).into();
            let deferred = std::pin::pin!(tokio::task::yield_now());
            _ = deferred.poll(&mut std::task::Context::from_waker(&waker));
            go.send(()).unwrap();
        });
        is_ready.recv().unwrap();
        drop(runtime);
        assert_eq!(Vec::from_iter(reports.try_iter()), [None]);
    });
}
