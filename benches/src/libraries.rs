//! Tasks that call libraries written for tokio. A client keeps its connection in a task from
//! `tokio::spawn`, so each call passes from the caller's task to that one and back.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::http::{self, GREETING, SECONDS, Server, greeter, wrk};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use axum::Router;
use axum::routing::get;
use redis::aio::MultiplexedConnection;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{iter, thread};
use tokio::sync::OnceCell;

const KEY: &str = "greeting";

pub(crate) fn comparisons() -> Vec<Comparison> {
    let figure = || Figure::time_per("call");
    let redis = |name, title, tasks, figure| {
        Comparison::new(name, title)
            .figure(figure)
            .timed("dunlin", move |params| redis_calls::<Dunlin>(params, tasks))
            .timed("tokio", move |params| redis_calls::<Tokio>(params, tasks))
    };
    let reqwest = |name, title, tasks, figure| {
        Comparison::new(name, title)
            .figure(figure)
            .timed("dunlin", move |params| {
                reqwest_calls::<Dunlin>(params, tasks)
            })
            .timed("tokio", move |params| reqwest_calls::<Tokio>(params, tasks))
    };
    let (redis_bar, reqwest_bar) = (
        || figure().bar("tokio", 0.95),
        || figure().bar("tokio", 0.92),
    );
    let handler = Comparison::new(
        "libraries/handler",
        "axum under `wrk`, 32 connections, whose handler calls Redis and then reqwest",
    )
    .figure(Figure::higher("requests", "/s"))
    .figure(Figure::lower("p99 latency", "ns"));
    vec![
        redis(
            "libraries/redis-1",
            "a task sends `GET` to `redis-server` over a multiplexed connection",
            1,
            redis_bar(),
        ),
        redis(
            "libraries/redis-16",
            "16 tasks share that connection",
            16,
            redis_bar(),
        ),
        redis("libraries/redis-128", "128 tasks", 128, redis_bar()),
        redis("libraries/redis-256", "256 tasks", 256, figure()),
        reqwest(
            "libraries/reqwest-1",
            "a task calls an HTTP server, whose one thread counts as CPU on both sides",
            1,
            reqwest_bar(),
        ),
        reqwest(
            "libraries/reqwest-8",
            "8 tasks share that client",
            8,
            reqwest_bar(),
        ),
        reqwest("libraries/reqwest-32", "32 tasks", 32, reqwest_bar()),
        reqwest("libraries/reqwest-256", "256 tasks", 256, figure()),
        http::contenders(handler, handler_load),
        Comparison::new(
            "libraries/tokio-spawn",
            "a task awaits one empty task from `tokio::spawn` after another",
        )
        .figure(Figure::time_per("task").bar("tokio", 0.6))
        .timed("dunlin", tokio_spawns::<Dunlin>)
        .timed("tokio", tokio_spawns::<Tokio>),
    ]
}

/// A library's handle, which tasks share by cloning it.
trait Client: Clone + Send + 'static {
    /// Makes one call, and checks its answer.
    fn call(&mut self) -> impl Future<Output = ()> + Send;
}

/// Each of `tasks` tasks makes one call after another. `server` is kept as long as the workload.
fn calls<R: Runtime, C: Client>(
    params: Params,
    tasks: usize,
    server: impl Sized + 'static,
    connect: impl Future<Output = C> + Send + 'static,
) -> Workload {
    let runtime = R::start(params);
    // In a task that is spawned as the callers are, since a pool connects from those.
    let client = runtime.run(async { R::output::<C>(R::spawn(after_a_spawn(connect)).await) });
    let calls = params.scaled((2560 / tasks).min(500));
    let mut workload = Workload::new(tasks * calls, move || {
        let _server = &server;
        let callers = iter::repeat_n(client.clone(), tasks).map(move |mut client| async move {
            for _ in 0..calls {
                client.call().await;
            }
            calls
        });
        let made = runtime.run(async { R::spawn_and_sum(callers).await });
        assert_eq!(made, tasks * calls);
    });
    // A pool opens its connections in the first run, which would otherwise be all of the warm-up.
    workload.run();
    workload
}

/// A service's connection is seldom its first task from `tokio::spawn`, which a runtime may place
/// better than the rest.
async fn after_a_spawn<F: Future>(connect: F) -> F::Output {
    tokio::spawn(async {}).await.expect("the task finishes");
    connect.await
}

fn redis_calls<R: Runtime>(params: Params, tasks: usize) -> Workload {
    let server = RedisServer::start();
    let connect = connect_to_redis(server.port);
    calls::<R, _>(params, tasks, server, connect)
}

fn reqwest_calls<R: Runtime>(params: Params, tasks: usize) -> Workload {
    let upstream = Upstream::start();
    calls::<R, _>(params, tasks, (), async { upstream })
}

fn tokio_spawns<R: Runtime>(params: Params) -> Workload {
    let tasks = params.scaled(5000);
    R::workload(params, tasks, move || async move {
        let mut joined = 0;
        for _ in 0..tasks {
            joined += Tokio::output::<usize>(tokio::spawn(async { 1 }).await);
        }
        joined
    })
}

fn handler_load(server: Server) -> [f64; 3] {
    let (redis_server, mut upstream) = (RedisServer::start(), Upstream::start());
    let (port, redis) = (redis_server.port, Arc::new(OnceCell::new()));
    let handler = move || async move {
        // The first request connects, so that the connection's task is on the measured runtime.
        let redis = redis
            .get_or_init(|| after_a_spawn(connect_to_redis(port)))
            .await;
        redis.clone().call().await;
        upstream.call().await;
        GREETING
    };
    let figures = wrk(server(Router::new().route("/", get(handler))), 32, SECONDS);
    // The handlers of `wrk`'s last requests would panic if Redis went first.
    thread::sleep(Duration::from_millis(100));
    figures
}

/// reqwest's pooled client, with the address of its server.
#[derive(Clone)]
struct Upstream {
    client: reqwest::Client,
    url: reqwest::Url,
}

impl Upstream {
    /// The server has a tokio of its own, so that it is the same for every contender.
    fn start() -> Self {
        let runtime = Tokio::start(Params {
            workers: 1,
            ..Params::default()
        });
        let address = http::start(runtime, greeter(), axum::serve);
        let client = reqwest::Client::builder().no_proxy().build();
        Self {
            client: client.expect("the client needs no TLS"),
            url: format!("http://{address}/")
                .parse()
                .expect("the URL is valid"),
        }
    }
}

impl Client for Upstream {
    async fn call(&mut self) {
        let response = self.client.get(self.url.clone()).send().await;
        let body = response.expect("the server answers").bytes().await;
        assert_eq!(body.expect("the body is whole"), GREETING);
    }
}

async fn connect_to_redis(port: u16) -> MultiplexedConnection {
    let client = redis::Client::open(("127.0.0.1", port)).expect("the address is valid");
    let connection = client.get_multiplexed_async_connection().await;
    let mut connection = connection.expect("Redis listens");
    let set = redis::Cmd::set(KEY, GREETING);
    set.exec_async(&mut connection)
        .await
        .expect("Redis answers");
    connection
}

impl Client for MultiplexedConnection {
    async fn call(&mut self) {
        let value = redis::Cmd::get(KEY).query_async::<String>(self).await;
        assert_eq!(value.expect("Redis answers"), GREETING);
    }
}

/// A `redis-server` on loopback that saves nothing, and is killed on drop.
struct RedisServer {
    process: Child,
    port: u16,
}

impl RedisServer {
    fn start() -> Self {
        // Redis takes port 0 to mean no TCP, so it cannot choose a port itself.
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
        let port = free.expect("loopback has a free port").port();
        let mut command = Command::new("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--save", "", "--appendonly", "no"])
            .stdout(Stdio::piped());
        #[cfg(target_os = "linux")]
        end_with_this_thread(&mut command);
        let process = (command.spawn()).expect(
            "the Redis rows need `redis-server` on the PATH, from Debian's package of that name",
        );
        let mut server = Self { process, port };
        server.wait_until_ready();
        server
    }

    /// By its log, since a connection might reach another program that took the port meanwhile.
    fn wait_until_ready(&mut self) {
        let mut output = BufReader::new(self.process.stdout.as_mut().expect("stdout is piped"));
        let mut log = String::new();
        while !log.contains("Ready to accept connections") {
            let length = output.read_line(&mut log).expect("the log is text");
            assert!(length > 0, "redis-server did not start:\n{log}");
        }
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The harness kills a sample that hangs, and then no destructor runs.
#[cfg(target_os = "linux")]
fn end_with_this_thread(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    // SAFETY: the closure makes one system call, which takes no pointer and is safe after a fork.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
}
