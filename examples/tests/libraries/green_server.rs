//! The example in which serde_json and flate2 read from a socket on a green thread.

use dunlin::runtime::{Builder, Runtime};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use crate::support::DEADLINE;

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/green_server.rs"]
mod example;

/// One worker, so that a connection that held its thread would hold up all the others.
fn start(time_limit: Duration) -> (Runtime, SocketAddr) {
    let runtime = Builder::new().worker_threads(1).build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let listener = listener.unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(example::serve(listener, time_limit));
    (runtime, address)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(Some(DEADLINE)).unwrap();
    client.write_all(bytes).unwrap();
    client
}

fn reply(client: TcpStream) -> Value {
    client.shutdown(Shutdown::Write).unwrap();
    serde_json::from_reader(client).unwrap()
}

#[test]
fn many_uploads_are_in_the_middle_of_both_libraries_at_once() {
    let (_runtime, address) = start(DEADLINE);
    let upload = |n| {
        let readings = [n, n + 1].map(|value| json!({ "sensor": "a", "value": value }).to_string());
        gzip(&readings.concat().repeat(600))
    };
    let begun = (0..50).map(|n| {
        let mut head = upload(n);
        let tail = head.split_off(head.len() / 2);
        (n, send(address, &head), tail)
    });
    for (n, mut client, tail) in Vec::from_iter(begun).into_iter().rev() {
        client.write_all(&tail).unwrap();
        assert_eq!(reply(client)["means"], json!({ "a": f64::from(n) + 0.5 }));
    }
}

#[test]
fn a_bad_upload_gets_the_reason() {
    let (_runtime, address) = start(DEADLINE);
    for (upload, reason) in [
        (b"this is not gzip".to_vec(), "gzip header"),
        (gzip("{\"sensor\":"), "EOF"),
        (gzip("{}"), "needs a sensor"),
        // As deep as serde_json goes, on the default stack.
        (gzip(&"[".repeat(1000)), "recursion limit"),
    ] {
        let reply = reply(send(address, &upload));
        assert!(reply["error"].to_string().contains(reason), "{reply}");
    }
}

#[test]
fn a_stalled_client_is_unwound_out_of_both_libraries() {
    let (_runtime, address) = start(Duration::from_millis(200));
    let mut stalled = TcpStream::connect(address).unwrap();
    stalled.set_read_timeout(Some(DEADLINE)).unwrap();
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
}
