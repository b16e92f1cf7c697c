//! An operator finds the route that blocks, from the log and the dump alone.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use dunlin::runtime::Runtime;
use futures_util::stream;
use tokio::net::TcpStream;

use crate::fixture::{Server, builder, client, fetch, fetch_on, hello, runtime};
use crate::gate::Gate;
use crate::support::{eventually, in_children, isolated};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn install() -> Self {
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone());
        subscriber.with_ansi(false).init();
        log
    }

    fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }

    fn lines_with(&self, parts: &[&str]) -> Vec<String> {
        let text = self.text();
        let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
        text.lines().filter(has_all).map(Into::into).collect()
    }

    #[track_caller]
    fn await_line(&self, parts: &[&str]) -> String {
        eventually(|| !self.lines_with(parts).is_empty());
        self.lines_with(parts).remove(0)
    }
}

fn field(line: &str, name: &str) -> u64 {
    let (_, rest) = line.split_once(&format!(" {name}=")).expect(line);
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Serves `/`, which is innocent, a route that never answers, and two that `block`.
fn serve(
    runtime: &Runtime,
    server: Server,
    block: impl Fn() + Send + Sync + 'static,
) -> SocketAddr {
    let block = Arc::new(block);
    let block_body = block.clone();
    let export = async move || {
        Body::from_stream(stream::once(async move {
            block_body();
            io::Result::Ok("rows")
        }))
    };
    let app: Router = hello()
        .route("/wait", any(std::future::pending::<()>))
        .route("/report/{*id}", any(async move || block()))
        .route("/export", any(export));
    let address = runtime.block_on(server.spawn(app));
    assert_eq!(runtime.block_on(fetch(address, "/")), "hello");
    address
}

/// Returns the client's address.
fn request(runtime: &Runtime, address: SocketAddr, path: &str) -> SocketAddr {
    let (stream, path) = (
        runtime.block_on(TcpStream::connect(address)),
        path.to_owned(),
    );
    let stream = stream.unwrap();
    let peer = stream.local_addr().unwrap();
    runtime.spawn(async move { fetch_on(stream, &path).await });
    peer
}

#[test]
fn the_request_is_named_under_dunlins_server() {
    isolated(|| {
        let (log, runtime, gate) = (Log::install(), runtime(), Gate::default());
        let (opener, theirs) = (gate.opener(), gate.clone());
        let address = serve(&runtime, Server::Dunlin, move || theirs.pass());

        request(&runtime, address, "/wait");
        let peer = request(&runtime, address, "/report/7?token=secret");
        let guilty = format!("serving GET /report/7 from {peer}");
        let warning = log.await_line(&["has stalled", &guilty]);
        for part in [
            "WARN",
            "\"http connection\" spawned at examples/tests/libraries/fixture.rs:",
            "http.request.method=GET url.path=/report/7",
            &format!("client.address={peer}"),
        ] {
            assert!(warning.contains(part), "{warning}");
        }
        eventually(|| {
            let dump = runtime.handle().dump().to_string();
            let has = |state, request| {
                dump.lines()
                    .any(|it| it.contains(state) && it.contains(request))
            };
            assert!(!dump.contains("secret"), "{dump}");
            has("blocked in", &*guilty) && has("waiting", "serving GET /wait from")
        });

        std::thread::sleep(Duration::from_millis(100));
        assert_eq!(log.lines_with(&["went on", &guilty]), [""; 0]);
        drop(opener);
        let end = log.await_line(&["went on", &guilty]);
        assert!(field(&end, "stall.ms") >= 100, "{end}");
        assert!(!log.text().contains("secret"));
    });
}

#[test]
fn a_body_and_an_http2_stream_are_named_too_until_they_end() {
    let cases = [(false, "/export"), (true, "/export"), (true, "/report/7")];
    let ends = in_children(&cases, |&(is_http2, path)| {
        let (log, runtime, gate) = (Log::install(), runtime(), Gate::default());
        let (opener, theirs) = (gate.opener(), gate.clone());
        let address = serve(&runtime, Server::Dunlin, move || theirs.pass());
        let (client, name) = match is_http2 {
            true => (client().http2_prior_knowledge(), "\"http stream\""),
            false => (client(), "\"http connection\""),
        };
        let client = client.build().unwrap();

        let sent = client.post(format!("http://{address}{path}"));
        let answer = runtime.spawn(async { sent.send().await?.text().await });
        let guilty = format!("serving POST {path} from");
        log.await_line(&["has stalled", name, "fixture.rs:", &guilty]);
        let dump = || runtime.handle().dump().to_string();
        let is_another_task = |line: &&str| line.contains(&guilty) && !line.contains(name);
        assert_eq!(dump().lines().find(is_another_task), None);

        drop(opener);
        runtime.block_on(answer).unwrap().unwrap();
        eventually(|| dump().contains("\"http connection\"") && !dump().contains("serving"));
    });
    (ends.iter()).for_each(|end| assert!(end.returned(), "{}", end.stderr));
}

#[test]
fn a_dump_counts_the_requests_that_wait_on_each_common_route() {
    let runtime = runtime();
    let app = Router::new().fallback(std::future::pending::<()>);
    let address = runtime.block_on(Server::Dunlin.spawn(app));
    let common = (0..30).map(|id| format!("/item/{id}"));
    let rare = ('a'..='z').map(|name| format!("/user/{name}"));
    (rare.chain(common)).for_each(|path| _ = request(&runtime, address, &path));

    eventually(|| {
        let dump = runtime.handle().dump().to_string();
        let has = |count, route| {
            dump.lines()
                .any(|it| it.starts_with(count) && it.contains(route))
        };
        has("30 tasks", "waiting, serving GET /item/#;") && has("26 tasks", "serving rarer routes")
    });
}

#[test]
fn a_clients_text_stays_text() {
    isolated(|| {
        let (log, runtime, gate) = (Log::install(), runtime(), Gate::default());
        let (_opener, theirs) = (gate.opener(), gate.clone());
        let address = serve(&runtime, Server::Dunlin, move || theirs.pass());

        // A line separator, a terminal's control sequence, and a change of direction.
        request(&runtime, address, "/report/\u{2028}\u{9b}2J\u{202e}\"%0a");
        log.await_line(&[r#"GET /report/\xe2\x80\xa8\xc2\x9b2J\xe2\x80\xae\"%0a from"#]);
        request(
            &runtime,
            address,
            &format!("/report/{}", "x".repeat(10_000)),
        );
        log.await_line(&[&format!("GET /report/{}... from", "x".repeat(192))]);

        assert!(log.text().is_ascii() && runtime.handle().dump().to_string().is_ascii());
    });
}

#[test]
fn repeats_are_folded_into_a_count() {
    isolated(|| {
        let (log, runtime) = (Log::install(), runtime());
        let handle = runtime.handle().clone();
        let stalls = move || -> u64 { handle.metrics().workers().iter().map(|it| it.stalls).sum() };
        let address = serve(&runtime, Server::Dunlin, move || {
            let before = stalls();
            eventually(|| stalls() > before);
            std::thread::sleep(Duration::from_millis(10));
        });
        (0..12).for_each(|_| drop(runtime.block_on(fetch(address, "/report/7"))));
        drop(runtime);

        eventually(|| !log.lines_with(&["more stalls", "/report/7"]).is_empty());
        let counts = log.lines_with(&["stall.count", "/report/7"]);
        let repeats: u64 = counts.iter().map(|line| field(line, "stall.count")).sum();
        // A busy machine may stall another thread, and so let a handler go unreported.
        assert!((8..=11).contains(&repeats), "{}", log.text());
        assert_eq!(log.lines_with(&["has stalled", "/report/7"]).len(), 1);
    });
}

/// tokio names none of its tasks, so the thread's id is the lead: a debugger has its stack.
#[cfg(target_os = "linux")]
#[test]
fn the_thread_is_named_under_axums_server() {
    let ends = in_children(
        &[(1, false), (2, false), (2, true)],
        |&(workers, tokio_pool)| {
            let (log, gate) = (Log::install(), Gate::default());
            let runtime = builder(workers, tokio_pool).build().unwrap();
            let (opener, theirs) = (gate.opener(), gate.clone());
            let (thread, threads) = std::sync::mpsc::channel();
            let address = serve(&runtime, Server::Axum, move || {
                thread
                    .send(std::fs::read_link("/proc/thread-self"))
                    .unwrap();
                theirs.pass();
            });

            request(&runtime, address, "/report/7");
            let thread = threads.recv().unwrap().unwrap();
            let thread = format!("thread.id={}", thread.file_name().unwrap().display());
            log.await_line(&["has stalled in a task from `tokio::spawn`", &thread]);
            eventually(|| {
                let dump = runtime.handle().dump().to_string();
                dump.contains("blocked in tokio's tasks") && runtime.metrics().num_tokio_tasks() > 0
            });

            drop(opener);
            log.await_line(&["went on", "`tokio::spawn`", &thread]);
        },
    );
    (ends.iter()).for_each(|end| assert!(end.returned(), "{}", end.stderr));
}
