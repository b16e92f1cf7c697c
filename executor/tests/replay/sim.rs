//! Simulated connections and random numbers.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use dunlin::runtime::Runtime;
use dunlin::sim::{self, Listener, duplex};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::{millis, panic_of, secs, seeded};

/// Sends `bytes` both ways at once, and returns when and in what pieces they reached the echo.
async fn echo(capacity: usize, bytes: &[u8]) -> Vec<(Duration, usize)> {
    let ((client, mut server), start) = (duplex(capacity), Instant::now());
    let echo = dunlin::spawn(async move {
        let (mut buffer, mut pieces) = ([0; 300], Vec::new());
        while let length @ 1.. = server.read(&mut buffer).await.unwrap() {
            assert!(length <= capacity);
            pieces.push((start.elapsed(), length));
            server.write_all(&buffer[..length]).await.unwrap();
        }
        pieces
    });
    let ((mut reader, mut writer), mut echoed) = (tokio::io::split(client), Vec::new());
    let send = async { writer.write_all(bytes).await.and(writer.shutdown().await) };
    tokio::try_join!(biased; send, reader.read_to_end(&mut echoed)).unwrap();
    assert_eq!(echoed, bytes);
    echo.await.unwrap()
}

#[dunlin::test(seeds = 200)]
async fn bytes_arrive_whole_and_in_order() {
    let mut random = fastrand::Rng::with_seed(sim::random());
    let bytes = Vec::from_iter((0..random.usize(..600)).map(|_| random.u8(..)));
    echo(1 << random.u8(..12), &bytes).await;
}

#[test]
fn the_seed_decides_the_pieces_and_their_times() {
    let runs = || Vec::from_iter((0..30).map(|seed| seeded(seed).block_on(echo(64, &[7; 200]))));
    assert_eq!(runs(), runs());
    assert_eq!(HashSet::<_>::from_iter(runs()).len(), 30);
}

#[test]
fn with_no_seed_nothing_is_cut() {
    let pieces = Runtime::new().unwrap().block_on(echo(1024, &[7; 200]));
    assert!(matches!(*pieces, [(_, 200)]), "{pieces:?}");
    assert_ne!(sim::random(), sim::random());
}

#[test]
fn a_write_takes_up_to_the_maximum_latency() {
    let longest = |limit: Option<Duration>| {
        let one_byte = async || {
            let ((mut client, mut server), start) = (duplex(1), Instant::now());
            limit.inspect(|&limit| client.link().set_max_latency(limit));
            client.write_u8(1).await.unwrap();
            server.read_u8().await.unwrap();
            start.elapsed()
        };
        (0..100)
            .map(|seed| seeded(seed).block_on(one_byte()))
            .max()
            .unwrap()
    };
    assert!((millis(80)..=millis(100)).contains(&longest(None)));
    assert!((secs(4)..=secs(5)).contains(&longest(Some(secs(5)))));
    assert_eq!(longest(Some(Duration::ZERO)), Duration::ZERO);
}

#[dunlin::test(seeds = 50)]
async fn a_reset_fails_both_ends_and_those_that_wait() {
    let (mut client, mut server) = duplex(4);
    let link = client.link();
    let writer = dunlin::spawn(async move { (client.write_all(&[0; 5]).await, client) });
    let (mut idle, _peer) = duplex(4);
    let idle_link = idle.link();
    let reader = dunlin::spawn(async move { idle.read_u8().await });
    sleep(secs(1)).await;
    link.reset();
    idle_link.reset();
    let errors = [
        writer.await.unwrap().0.unwrap_err(),
        reader.await.unwrap().unwrap_err(),
        server.read_u8().await.unwrap_err(),
        server.write_u8(1).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|it| it.kind()), [ErrorKind::ConnectionReset; 4]);
}

#[dunlin::test(seeds = 50)]
async fn a_pause_holds_bytes_and_the_end_of_the_stream() {
    let (mut client, mut server) = duplex(8);
    let link = client.link();
    link.pause();
    client.write_all(b"held").await.unwrap();
    drop(client);
    let mut reader = dunlin::spawn(async move {
        let mut text = String::new();
        server.read_to_string(&mut text).await.map(|_| text)
    });
    assert!(timeout(secs(3600), &mut reader).await.is_err());
    link.resume();
    assert_eq!(reader.await.unwrap().unwrap(), "held");
}

#[dunlin::test(seeds = 50)]
async fn a_drop_breaks_the_peers_writes_and_a_shutdown_does_not() {
    let (mut client, mut server) = duplex(2);
    client.shutdown().await.unwrap();
    assert_eq!(
        client.write_u8(1).await.unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    let writer = dunlin::spawn(async move { server.write_all(&[7; 9]).await });
    assert_eq!(client.read_u8().await.unwrap(), 7);
    drop(client);
    assert_eq!(
        writer.await.unwrap().unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
}

#[dunlin::test(seeds = 10)]
async fn a_listener_that_has_gone_resets_its_backlog_and_refuses() {
    let listener = Listener::new();
    let connector = listener.connector();
    let mut unaccepted = connector.connect().unwrap();
    drop(listener);
    assert_eq!(
        unaccepted.read_u8().await.unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(
        connector.connect().unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

#[test]
fn each_task_has_random_numbers_of_its_own() {
    let draw = |others| {
        seeded(5).block_on(async move {
            let task = dunlin::spawn(async { [sim::random(), sim::random()] });
            (0..others).for_each(|_| _ = sim::random());
            task.await.unwrap()
        })
    };
    assert_eq!(draw(0), draw(3));
    assert_ne!(draw(0)[0], draw(0)[1]);
}

#[test]
fn a_capacity_of_zero_is_refused() {
    assert!(panic_of(|| duplex(0)).contains("capacity"));
}
