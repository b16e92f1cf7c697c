//! Seeds find each of these bugs, and pass its cure. `DUNLIN_TEST_SEEDS` sets how many a cure gets.

use std::cell::Cell;
use std::sync::Arc;

use dunlin::sim;
use dunlin::task::yield_now;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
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
        for task in [(); 2].map(|()| dunlin::spawn(withdraw(balance.clone(), is_cured))) {
            task.await.unwrap();
        }
        *balance.lock().await == 0
    });
}

async fn withdraw(balance: Arc<Mutex<i32>>, is_cured: bool) {
    if *balance.lock().await >= 100 {
        let mut balance = balance.lock().await;
        if !is_cured || *balance >= 100 {
            *balance -= 100;
        }
    }
}

#[cfg(tokio_unstable)]
#[test]
fn the_same_between_tokios_tasks() {
    check(async |is_cured| {
        let balance = Arc::new(Mutex::new(100));
        for task in [(); 2].map(|()| tokio::spawn(withdraw(balance.clone(), is_cured))) {
            task.await.unwrap();
        }
        *balance.lock().await == 0
    });
}

#[cfg(tokio_unstable)]
#[test]
fn the_same_in_a_handler_under_axums_server() {
    struct Accepting(sim::Listener);

    impl axum::serve::Listener for Accepting {
        type Io = sim::Stream;
        type Addr = ();

        async fn accept(&mut self) -> (sim::Stream, ()) {
            (self.0.accept().await, ())
        }

        fn local_addr(&self) -> std::io::Result<()> {
            Ok(())
        }
    }

    check(async |is_cured| {
        withdraw_over_http(is_cured, |listener, app| {
            dunlin::spawn(axum::serve(Accepting(listener), app).into_future());
        })
        .await
    });
}

#[cfg(feature = "hyper")]
#[test]
fn the_same_in_a_handler_under_dunlins_server() {
    check(async |is_cured| {
        withdraw_over_http(is_cured, |listener, app| {
            dunlin::spawn(dunlin::hyper::serve(listener, app).into_future());
        })
        .await
    });
}

#[cfg(any(tokio_unstable, feature = "hyper"))]
async fn withdraw_over_http(is_cured: bool, serve: fn(sim::Listener, axum::Router)) -> bool {
    let (balance, listener) = (Arc::new(Mutex::new(100)), sim::Listener::new());
    let (of_handler, connector) = (balance.clone(), listener.connector());
    let handler = axum::routing::get(move || withdraw(of_handler.clone(), is_cured));
    serve(listener, axum::Router::new().route("/", handler));
    let request = |mut stream: sim::Stream| async move {
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        stream.read_to_end(&mut Vec::new()).await.unwrap();
    };
    for client in [(); 2].map(|()| dunlin::spawn(request(connector.connect().unwrap()))) {
        client.await.unwrap();
    }
    *balance.lock().await == 0
}

#[test]
fn read_exact_in_a_select_with_a_heartbeat() {
    check(async |is_cured| {
        let (mut sender, mut receiver) = sim::duplex(1024);
        dunlin::spawn(async move { sender.write_all(b"one frame").await });
        let (mut frame, mut filled) = ([0; 9], 0);
        let mut heartbeat = tokio::time::interval(millis(50));
        while filled < frame.len() {
            // The bug: a heartbeat drops this future, and with it the count of what it has read.
            let read = async {
                match is_cured {
                    true => receiver.read(&mut frame[filled..]).await,
                    false => receiver.read_exact(&mut frame).await,
                }
            };
            tokio::select! {
                biased;
                read = read => match read {
                    Ok(length @ 1..) => filled += length,
                    _ => break,
                },
                _ = heartbeat.tick() => {}
            }
        }
        frame == *b"one frame"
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
