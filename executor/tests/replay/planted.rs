//! Seeds find each of these bugs, and pass its cure. `DUNLIN_TEST_SEEDS` sets how many a cure gets.

use std::cell::Cell;
use std::sync::Arc;

use dunlin::task::yield_now;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout};

use crate::{Log, millis, seeded};

/// `is_right` is told whether to apply the cure.
#[track_caller]
fn check(is_right: impl AsyncFn(bool) -> bool) {
    let passes = |seed, is_cured| seeded(seed).block_on(is_right(is_cured));
    let failing = Vec::from_iter((0..200).filter(|&seed| !passes(seed, false)));
    println!(
        "{} of 200 seeds find it, first {:?}",
        failing.len(),
        failing.first()
    );
    assert!((1..200).contains(&failing.len()), "{failing:?}");
    assert!(failing.iter().take(10).all(|&seed| !passes(seed, false)));
    let seeds = std::env::var("DUNLIN_TEST_SEEDS").map_or(300, |it| it.parse().unwrap());
    assert_eq!((0..seeds).find(|&seed| !passes(seed, true)), None);
}

#[test]
fn a_std_thread_local_across_an_await() {
    thread_local!(static OF_THREAD: Cell<u32> = const { Cell::new(0) });
    dunlin::task_local!(static OF_TASK: u32);
    check(async |is_cured| {
        let request = OF_TASK.scope(7, async move {
            OF_THREAD.set(7);
            yield_now().await;
            if is_cured {
                OF_TASK.get()
            } else {
                OF_THREAD.get()
            }
        });
        dunlin::spawn(request).await.unwrap() == 7
    });
}

#[test]
fn check_then_act_on_a_tokio_mutex() {
    check(async |is_cured| {
        let balance = Arc::new(Mutex::new(100));
        let withdraw = |balance: Arc<Mutex<i32>>| async move {
            if *balance.lock().await >= 100 {
                let mut balance = balance.lock().await;
                if !is_cured || *balance >= 100 {
                    *balance -= 100;
                }
            }
        };
        for task in [(); 2].map(|()| dunlin::spawn(withdraw(balance.clone()))) {
            task.await.unwrap();
        }
        *balance.lock().await == 0
    });
}

#[test]
fn an_assumed_spawn_order() {
    check(async |is_cured| {
        let log = Log::new();
        let step = |name, log: Log<_>| dunlin::spawn(async move { log.push(name) });
        let mut first = Some(step("open", log.clone()));
        if let Some(first) = first.take_if(|_| is_cured) {
            first.await.unwrap();
        }
        step("write", log.clone()).await.unwrap();
        log.take() == ["open", "write"]
    });
}

#[test]
fn a_timeout_that_races_a_reply() {
    check(async |is_cured| {
        let (reply, mut replied) = oneshot::channel();
        let server = dunlin::spawn(async move {
            sleep(millis(100)).await;
            reply.send(()).is_ok()
        });
        let client = dunlin::spawn(async move {
            let mut is_received = timeout(millis(100), &mut replied).await.is_ok();
            if is_cured && !is_received {
                replied.close();
            }
            yield_now().await;
            is_received |= is_cured && replied.try_recv().is_ok();
            is_received
        });
        // The server must not believe that a lost reply has arrived.
        server.await.unwrap() == client.await.unwrap()
    });
}
