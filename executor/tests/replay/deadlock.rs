//! A seeded run reports a deadlock, and only a deadlock. Each of these takes over two seconds.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use dunlin::runtime::Handle;
use dunlin::task::block_in_place;
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, oneshot};

use crate::support::isolated;
use crate::{millis, panic_of, secs, seeded};

const LONGER_THAN_IT_WAITS: Duration = millis(2800);

#[dunlin::coroutine]
async fn lock_both(first: Arc<Mutex<()>>, second: Arc<Mutex<()>>) {
    let _first = first.lock().await;
    tokio::time::sleep(secs(60)).await;
    let _second = second.lock().await;
}

#[test]
fn a_deadlock_is_reported_with_a_dump() {
    let report = panic_of(|| {
        seeded(0).block_on(async {
            // Neither a closed socket nor a blocking job that has ended counts.
            drop(tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
            tokio::fs::metadata(".").await.unwrap();
            let (a, b) = (Arc::<Mutex<()>>::default(), Arc::<Mutex<()>>::default());
            let named = |name| dunlin::task::Builder::new().name(name);
            named("forwards")
                .spawn(lock_both(a.clone(), b.clone()))
                .unwrap();
            named("backwards").spawn(lock_both(b, a)).unwrap().await
        })
    });
    for part in [
        "deadlock",
        "\"forwards\"",
        "\"backwards\"",
        "lock_both",
        file!(),
    ] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_wait_that_something_may_end_is_no_deadlock() {
    let socket = async {
        let (mut writer, reader) = std::os::unix::net::UnixStream::pair().unwrap();
        reader.set_nonblocking(true).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(LONGER_THAN_IT_WAITS);
            writer.write_all(&[7])
        });
        let mut reader = tokio::net::UnixStream::from_std(reader).unwrap();
        assert_eq!(reader.read_u8().await.unwrap(), 7);
    };
    let blocking_job = async {
        let job = tokio::task::spawn_blocking(|| std::thread::sleep(LONGER_THAN_IT_WAITS));
        job.await.unwrap();
    };
    let in_place = async {
        let block = || std::thread::sleep(LONGER_THAN_IT_WAITS);
        dunlin::spawn(async move { block_in_place(block) })
            .await
            .unwrap();
    };
    let real_timer = async {
        tokio::time::resume();
        tokio::time::sleep(LONGER_THAN_IT_WAITS).await;
    };
    let prompt_thread = async {
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(millis(300));
            sender.send(())
        });
        receiver.await.unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| seeded(0).block_on(socket));
        scope.spawn(|| seeded(0).block_on(blocking_job));
        scope.spawn(|| seeded(0).block_on(in_place));
        scope.spawn(|| seeded(0).block_on(real_timer));
        scope.spawn(|| seeded(0).block_on(prompt_thread));
    });
}

#[test]
fn a_deadlock_that_keeps_the_caller_from_failing_is_printed_once() {
    let stderr = isolated(|| {
        let (rescue, rescued) = oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(secs(8));
            rescue.send(())
        });
        let nested = async { block_in_place(|| Handle::current().block_on(rescued)) };
        assert!(panic_of(|| seeded(0).block_on(nested)).starts_with("deadlock: "));
    });
    assert_eq!(
        stderr.matches("after this deadlock: ").count(),
        1,
        "{stderr}"
    );
}

#[test]
fn a_poll_that_holds_the_clock_for_long_is_printed_once() {
    let block = || std::thread::sleep(secs(13));
    let stderr = isolated(|| seeded(0).block_on(async { block_in_place(block) }));
    let count = stderr.matches("holds a paused clock; seed 0").count();
    assert_eq!(count, 1, "{stderr}");
}

#[test]
fn a_run_whose_clock_never_moves_is_printed_once() {
    let stderr = isolated(|| {
        let start = std::time::Instant::now();
        seeded(0).block_on(async {
            let job = tokio::task::spawn_blocking(|| std::thread::sleep(secs(13)));
            tokio::time::sleep(millis(1)).await;
            job.await.unwrap();
        });
        assert!(start.elapsed() >= secs(13));
    });
    assert_eq!(
        stderr.matches("a blocking job runs; seed 0").count(),
        1,
        "{stderr}"
    );
}
