//! tokio's own modules and tokio-util's codecs, in tasks that move at every resume.

use std::sync::Arc;
use std::time::Duration;

use dunlin::runtime::Builder;
use dunlin::task::{JoinSet, yield_now};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{Barrier, Mutex, broadcast, mpsc, watch};
use tokio::time::{Instant, interval, sleep, timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec, LinesCodec};

use crate::fixture::{listen, run_on};

fn run(test: impl Future<Output = ()> + Send + 'static) {
    run_on(
        Builder::new()
            .worker_threads(2)
            .shuffle(true)
            .build()
            .unwrap(),
        test,
    );
}

#[test]
fn files_are_written_read_and_listed() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        tokio::fs::write(&path, "one two").await.unwrap();
        let mut file = tokio::fs::File::open(&path).await.unwrap();
        file.seek(std::io::SeekFrom::Start(4)).await.unwrap();
        let mut rest = String::new();
        file.read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "two");
        let mut entries = tokio::fs::read_dir(folder.path()).await.unwrap();
        assert_eq!(entries.next_entry().await.unwrap().unwrap().path(), path);
    });
}

#[cfg(unix)]
#[test]
fn child_processes_are_piped_awaited_and_killed() {
    use std::process::Stdio;
    use tokio::process::Command;
    run(async {
        let cat = || {
            Command::new("cat")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut child = cat();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(b"through")
            .await
            .unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stdout == b"through");

        let mut child = cat();
        child.kill().await.unwrap();
        assert_eq!(child.wait().await.unwrap().code(), None);
    });
}

#[cfg(unix)]
#[test]
fn a_signal_reaches_listeners_made_on_every_worker() {
    use tokio::signal::unix::{SignalKind, signal};
    crate::support::isolated(|| {
        run(async {
            let mut listeners = Vec::new();
            for worker in 0..2 {
                dunlin::task::migrate_to(worker).await;
                listeners.push(signal(SignalKind::user_defined1()).unwrap());
            }
            // SAFETY: `raise` has no preconditions, and the signal has a handler.
            assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);
            for mut listener in listeners {
                assert_eq!(listener.recv().await, Some(()));
            }
        });
    });
}

#[test]
fn locks_and_channels_connect_tasks() {
    const TASKS: usize = 8;
    run(async {
        let shared = Arc::new((Barrier::new(TASKS), Mutex::new(0)));
        let (start, started) = watch::channel(false);
        let (steps, _) = broadcast::channel(1);
        let (report, mut reports) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        for _ in 0..TASKS {
            let (shared, mut started, mut steps, report) = (
                shared.clone(),
                started.clone(),
                steps.subscribe(),
                report.clone(),
            );
            tasks.spawn(async move {
                started.wait_for(|&started| started).await.unwrap();
                let step: usize = steps.recv().await.unwrap();
                let mut sum = shared.1.lock().await;
                yield_now().await;
                *sum += step;
                drop(sum);
                shared.0.wait().await;
                report.send(*shared.1.lock().await).await.unwrap();
            });
        }
        start.send(true).unwrap();
        steps.send(3).unwrap();
        for _ in 0..TASKS {
            assert_eq!(reports.recv().await, Some(3 * TASKS));
        }
        tasks.join_all().await;
    });
}

#[test]
fn timers_fire_and_never_early() {
    const STEP: Duration = Duration::from_millis(5);
    run(async {
        let start = Instant::now();
        let mut ticks = interval(STEP);
        for _ in 0..5 {
            ticks.tick().await;
        }
        sleep(STEP).await;
        assert!(timeout(STEP, std::future::pending::<()>()).await.is_err());
        assert!(start.elapsed() >= 6 * STEP);

        // A timer that is brought forward from another worker wakes the thread that waits for it.
        let mut distant = Box::pin(sleep(Duration::from_secs(3600)));
        assert!(timeout(STEP, &mut distant).await.is_err());
        distant.as_mut().reset(Instant::now() + STEP);
        distant.await;
    });
}

#[test]
fn datagrams_arrive() {
    run(async {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket
            .send_to(b"note", socket.local_addr().unwrap())
            .await
            .unwrap();
        let mut buffer = Vec::with_capacity(16);
        socket.recv_buf(&mut buffer).await.unwrap();
        assert_eq!(buffer, b"note");
    });
}

#[test]
fn codecs_frame_a_stream() {
    run(async {
        let (listener, address) = listen().await;
        dunlin::spawn(async move {
            let stream = listener.accept().await.unwrap().0;
            let (sink, lines) = Framed::new(stream, LinesCodec::new()).split::<String>();
            lines.forward(sink).await.unwrap();
        });
        let mut lines = Framed::new(
            TcpStream::connect(address).await.unwrap(),
            LinesCodec::new(),
        );
        for length in [0, 1, 100_000] {
            lines.send("x".repeat(length)).await.unwrap();
            assert_eq!(lines.next().await.unwrap().unwrap().len(), length);
        }

        let (near, far) = tokio::io::duplex(64);
        let frame = axum::body::Bytes::from(vec![5; 10_000]);
        let sent = frame.clone();
        dunlin::spawn(async {
            Framed::new(near, LengthDelimitedCodec::new())
                .send(sent)
                .await
        });
        assert!(
            Framed::new(far, LengthDelimitedCodec::new())
                .next()
                .await
                .unwrap()
                .unwrap()
                == frame
        );
    });
}
