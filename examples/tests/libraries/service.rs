//! The example service, as a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use flate2::write::GzEncoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::{client, fetch, fetch_on, read_until_closed, run};
use crate::support::{DEADLINE, eventually};
use crate::tls::Tls;

#[path = "../../examples/service.rs"]
mod example;

/// Set for the copy of a test that is to be the service.
const BE_THE_SERVICE: &str = "DUNLIN_TEST_BE_THE_SERVICE";

struct Service {
    child: Child,
    address: SocketAddr,
}

impl Service {
    /// Runs the calling test again in a child process, where this call becomes the example's `main`.
    fn start() -> Self {
        Self::start_with(&[])
    }

    fn become_if_child() {
        if env::var_os(BE_THE_SERVICE).is_some() {
            example::main().unwrap();
            std::process::exit(0);
        }
    }

    fn start_with(variables: &[(&str, PathBuf)]) -> Self {
        Self::become_if_child();
        let mut child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .envs([
                (BE_THE_SERVICE, "1"),
                ("ADDRESS", "127.0.0.1:0"),
                ("DUNLIN_WORKER_THREADS", "2"),
            ])
            .envs(variables.iter().cloned())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let (announce, announced) = std::sync::mpsc::channel();
        thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                match line.split_once("listening on ") {
                    Some((_, address)) => announce.send(address.parse().unwrap()).unwrap(),
                    None => eprintln!("{line}"),
                }
            }
        });
        Self {
            child,
            address: announced.recv_timeout(DEADLINE).unwrap(),
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn it_serves_tls_with_the_files_that_the_environment_names() {
    // The child gets no further, and is killed before it could remove a folder of its own.
    Service::become_if_child();
    let (tls, folder) = (Tls::new(), tempfile::tempdir().unwrap());
    let files = [
        ("TLS_CERTIFICATES", &tls.certificate),
        ("TLS_KEY", &tls.key),
    ]
    .map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        (name, folder.path().join(name))
    });
    let service = Service::start_with(&files);
    let address = service.address;
    run(async move {
        let stream = tls
            .connect(TcpStream::connect(address).await.unwrap())
            .await;
        assert!(
            fetch_on(stream, "/metrics")
                .await
                .contains("dunlin_alive_tasks")
        );
    });
}

#[test]
fn it_sorts_the_lines_of_a_body() {
    let service = Service::start();
    let address = service.address;
    run(async move {
        let line = |number: u32| format!("{number:05}\n");
        let shuffled = String::from_iter((0..20_000).map(|n| line(n * 7919 % 20_000)));
        let request = client()
            .build()
            .unwrap()
            .post(format!("http://{address}/sort"));
        let response = request.body(shuffled).send().await.unwrap();
        assert!(response.text().await.unwrap() == String::from_iter((0..20_000).map(line)));
    });
}

#[test]
fn its_routes_answer_and_refuse_bad_input() {
    let service = Service::start();
    let address = service.address;
    run(async move {
        let cases = [
            (
                "evaluate",
                r#"["+", 1, ["*", 2, 3]]"#.into(),
                200,
                r#"{"value":7}"#,
            ),
            ("evaluate", r#"["/", 1, 0]"#.into(), 422, "is no operator"),
            (
                "evaluate",
                r#"["*", 4294967296, 4294967296]"#.into(),
                422,
                "overflows",
            ),
            (
                "evaluate-all",
                format!(r#"[{}["*", 2, 3], "x"]"#, "1,".repeat(250)).into(),
                200,
                r#"{"value":1},{"value":6},{"error":"#,
            ),
            (
                "gunzip",
                gzip(&"line\n".repeat(50_000)),
                200,
                r#"{"bytes":250000,"lines":50000}"#,
            ),
            ("gunzip", "this is plain text".into(), 400, "gzip header"),
        ];
        let client = client().build().unwrap();
        for (route, body, status, expected) in cases {
            let request = client.post(format!("http://{address}/{route}")).body(body);
            let response = request
                .header("content-type", "application/json")
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), status);
            let text = response.text().await.unwrap();
            assert!(text.contains(expected), "{text}");
        }
        assert!(
            fetch(address, "/metrics")
                .await
                .contains("dunlin_polls_total{worker=\"1\"} ")
        );
        assert!(fetch(address, "/tasks").await.contains("http connection"));
        assert!(fetch(address, "/timeline.txt").await.contains("p99 wait"));
        let timeline = client
            .get(format!("http://{address}/timeline"))
            .send()
            .await;
        let file = timeline.unwrap().bytes().await.unwrap();
        let file: serde_json::Value = serde_json::from_slice(&file).unwrap();
        assert!(file["traceEvents"].is_array());
    });
}

#[test]
fn prometheus_and_the_dump_see_an_upload_that_waits() {
    let service = Service::start();
    let address = service.address;
    run(async move {
        let mut upload = TcpStream::connect(address).await.unwrap();
        let head = "POST /gunzip HTTP/1.1\r\nhost: test\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";
        upload.write_all(head.as_bytes()).await.unwrap();
        upload.read_u8().await.unwrap();

        let request = client()
            .build()
            .unwrap()
            .get(format!("http://{address}/metrics"));
        let response = request.send().await.unwrap();
        let format = response.headers()["content-type"].to_str().unwrap();
        assert!(
            format.starts_with("application/openmetrics-text"),
            "{format}"
        );
        let text = response.text().await.unwrap();
        for line in [
            "# TYPE dunlin_busy_seconds counter\n",
            "\ndunlin_busy_seconds_total{worker=\"1\"} ",
            "\ndunlin_green_threads{kind=\"isolated\"} 1\n",
            "\ndunlin_tokio_tasks 0\n",
            "\ndunlin_blocking_queue_depth 0\n",
            "\ndunlin_backup_threads ",
            "\n# EOF\n",
        ] {
            assert!(text.contains(line), "{line:?} is not in {text}");
        }
        // On a loaded machine a worker may miss a dump's deadline.
        while !fetch(address, "/tasks").await.contains("MultiGzDecoder") {}
    });
}

fn assert_drains_on(signal: libc::c_int) {
    let mut service = Service::start();
    let (address, process) = (service.address, service.child.id());
    run(async move {
        let body = gzip("one\ntwo\n");
        let mut upload = TcpStream::connect(address).await.unwrap();
        let head = format!(
            "POST /gunzip HTTP/1.1\r\nhost: test\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        upload.write_all(head.as_bytes()).await.unwrap();
        // "100 Continue" shows that the green thread is waiting for the body.
        upload.read_u8().await.unwrap();

        // SAFETY: `kill` has no preconditions; the child has not been reaped, so the id is its own.
        assert_eq!(unsafe { libc::kill(process as libc::pid_t, signal) }, 0);
        while TcpStream::connect(address).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        upload.write_all(&body).await.unwrap();
        assert!(
            read_until_closed(upload)
                .await
                .ends_with(br#"{"bytes":8,"lines":2}"#)
        );
    });
    eventually(|| service.child.try_wait().unwrap().is_some());
    assert!(service.child.wait().unwrap().success());
}

#[test]
fn it_drains_on_sigterm() {
    assert_drains_on(libc::SIGTERM);
}

#[test]
fn it_drains_on_ctrl_c() {
    assert_drains_on(libc::SIGINT);
}
