//! There is one clock, and it moves only when nothing can run.

use dunlin::green;
use dunlin::runtime::Handle;
use dunlin::task::{block_in_place, spawn_blocking, spawn_pinned, yield_now};
use tokio::sync::oneshot;
use tokio::time::{self, Instant, sleep, timeout};

use crate::support::OnDrop;
use crate::{Log, current_thread, millis, paused, secs, seeded};

#[test]
fn all_kinds_of_work_share_the_clock() {
    for runtime in paused() {
        runtime.block_on(async {
            let (log, start) = (Log::new(), Instant::now());
            let nap = |length, log: Log<_>| async move {
                sleep(secs(length)).await;
                log.push(start.elapsed());
            };
            let (pinned, green) = (nap(300, log.clone()), nap(100, log.clone()));
            dunlin::spawn(nap(400, log.clone()));
            tokio::spawn(nap(200, log.clone()));
            spawn_pinned(|| pinned);
            // SAFETY: it lends nothing to a thread-local.
            unsafe { green::spawn(|| green::wait(green)) };
            nap(500, log.clone()).await;
            assert_eq!(log.take(), [100, 200, 300, 400, 500].map(secs));
        });
    }
}

#[test]
fn the_clock_stands_still_while_anything_can_run() {
    for runtime in paused() {
        let sleeper = runtime.spawn(async { sleep(secs(3000)).await });
        runtime.block_on(yield_now());
        // Not between two calls of `block_on` either.
        std::thread::sleep(millis(5));
        runtime.block_on(async {
            let start = Instant::now();
            let work = || async {
                for _ in 0..100 {
                    yield_now().await;
                }
                std::thread::sleep(millis(5));
            };
            work().await;
            dunlin::spawn(work()).await.unwrap();
            tokio::spawn(work()).await.unwrap();
            spawn_blocking(|| std::thread::sleep(millis(5)))
                .await
                .unwrap();
            tokio::fs::metadata(".").await.unwrap();
            assert!(start.elapsed().is_zero() && !sleeper.is_finished());
            sleeper.await.unwrap();
        });
    }
}

#[test]
fn the_clock_stands_still_during_block_in_place() {
    seeded(0).block_on(async {
        let task = dunlin::spawn(async { block_in_place(|| std::thread::sleep(millis(150))) });
        timeout(millis(1), task).await.unwrap().unwrap();
    });
}

#[test]
fn a_nested_block_on_sleeps_in_virtual_time() {
    for seed in 0..10 {
        seeded(seed).block_on(async {
            let start = Instant::now();
            let nested = async move {
                sleep(secs(10)).await;
                std::thread::sleep(millis(2));
                sleep(secs(10)).await;
                start.elapsed()
            };
            let task =
                dunlin::spawn(async { block_in_place(|| Handle::current().block_on(nested)) });
            assert_eq!(timeout(secs(21), task).await.unwrap().unwrap(), secs(20));
        });
    }
}

#[test]
fn a_second_block_on_holds_the_clock_while_it_can_run() {
    for runtime in paused() {
        let (handle, (done, is_done)) = (runtime.handle().clone(), oneshot::channel());
        runtime.block_on(async {
            let (started, has_started) = std::sync::mpsc::channel();
            let other = async move {
                started.send(()).unwrap();
                sleep(secs(1)).await;
                std::thread::sleep(millis(10));
                done.send(()).unwrap();
            };
            let thread = std::thread::spawn(move || handle.block_on(other));
            has_started.recv().unwrap();
            timeout(secs(2), is_done).await.unwrap().unwrap();
            thread.join().unwrap();
        });
    }
}

#[test]
fn a_cancelled_green_threads_destructor_waits_in_virtual_time() {
    for runtime in paused() {
        runtime.block_on(async {
            let body = || {
                let _clean_up = OnDrop(|| {
                    green::wait(async { sleep(secs(1000)).await });
                    std::thread::sleep(millis(5));
                });
                green::wait(std::future::pending::<()>());
            };
            // SAFETY: it lends nothing to a thread-local.
            let thread = unsafe { green::spawn(body) };
            sleep(secs(1)).await;
            let start = Instant::now();
            thread.abort();
            let ended = timeout(secs(1001), thread).await.unwrap();
            assert!(ended.unwrap_err().is_cancelled());
            assert_eq!(start.elapsed(), secs(1000));
        });
    }
}

#[test]
fn advance_fires_the_timers_that_are_due() {
    let check = || async {
        let (mut due, mut later) = (Box::pin(sleep(secs(5))), Box::pin(sleep(secs(7))));
        let has_fired =
            |timer| futures_util::FutureExt::now_or_never(tokio::task::unconstrained(timer));
        assert!(
            has_fired(due.as_mut())
                .or(has_fired(later.as_mut()))
                .is_none()
        );
        time::advance(secs(6)).await;
        let has_fired =
            |timer| futures_util::FutureExt::now_or_never(tokio::task::unconstrained(timer));
        assert_eq!((has_fired(due), has_fired(later)), (Some(()), None));
    };
    for runtime in paused() {
        runtime.block_on(check());
        runtime.block_on(runtime.spawn(check())).unwrap();
    }
}

#[test]
fn time_can_be_resumed_and_paused_from_any_task() {
    for runtime in paused() {
        runtime.block_on(async {
            dunlin::spawn(async { time::resume() }).await.unwrap();
            let start = std::time::Instant::now();
            sleep(millis(10)).await;
            assert!(start.elapsed() >= millis(10));
            dunlin::spawn(async { time::pause() }).await.unwrap();
            sleep(secs(1_000_000)).await;
        });
    }
}

#[test]
fn a_current_thread_runtime_can_be_paused_later() {
    current_thread().block_on(async {
        time::pause();
        let (start, task) = (Instant::now(), dunlin::spawn(sleep(secs(3000))));
        std::thread::sleep(millis(5));
        assert!(start.elapsed().is_zero());
        task.await.unwrap();
        assert!(start.elapsed() >= secs(3000));
    });
}
