//! An HTTP service to copy from: axum, a recursive coroutine, scoped tasks, a synchronous library on
//! a green thread, a parallel sort in the background, metrics for Prometheus, TLS, and draining on
//! Ctrl-C and SIGTERM.
//!
//! ```sh
//! cargo run --release --example service      # listens on $ADDRESS, or on 127.0.0.1:3000
//! curl localhost:3000/evaluate --json '["+", 1, ["*", 2, 3]]'
//! curl localhost:3000/evaluate-all --json '[["+", 1, 2], ["*", 2, 3]]'
//! gzip < README.md | curl localhost:3000/gunzip --data-binary @-
//! seq 100000 -1 1 | curl localhost:3000/sort --data-binary @-
//! curl localhost:3000/metrics
//! curl localhost:3000/tasks
//! curl localhost:3000/timeline.txt
//! curl localhost:3000/timeline > timeline.json
//! ```
//!
//! It speaks TLS if `$TLS_CERTIFICATES` and `$TLS_KEY` name PEM files.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use dunlin::runtime::{Handle, RuntimeMetrics, WorkerMetrics};
use dunlin::task::{self, Priority};
use dunlin::{green, parallel};
use flate2::read::MultiGzDecoder;
use futures_util::TryStreamExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelValue, EncodeMetric};
use prometheus_client::metrics::{
    MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge,
};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_util::io::StreamReader;

/// How long the requests in flight get to finish after a signal.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);
/// How long a new instance waits for the address, which the last one may still have.
const RETRY_LIMIT: Duration = Duration::from_secs(30);
/// The most that one upload may unpack to.
const UNPACKED_LIMIT: usize = 1 << 30;
/// The length of a timeline.
const RECORDING: Duration = Duration::from_secs(1);
/// How many expressions are worth a task.
const BATCH: usize = 100;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Reply = Result<Json<Value>, (StatusCode, String)>;
type Operator = fn(i64, i64) -> Option<i64>;

#[dunlin::main]
pub(crate) async fn main() -> io::Result<()> {
    // dunlin reports stalled workers and failed accepts through tracing.
    tracing_subscriber::fmt().with_writer(io::stderr).init();

    let (signal, tls) = (stop_signal()?, tls_from_environment()?);
    let address = env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = retry_while_in_use(|| TcpListener::bind(&address))
        .await
        .map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })?;
    tracing::info!("listening on {}", listener.local_addr()?);

    let server = dunlin::hyper::serve(listener, app())
        .with_graceful_shutdown(async {
            signal.await;
            tracing::info!("draining");
        })
        .drain_timeout(DRAIN_LIMIT);
    match tls {
        Some(tls) => server.handshake(move |socket| tls.accept(socket)).await,
        None => server.await,
    }
}

fn app() -> Router {
    Router::new()
        .route("/evaluate", post(evaluate))
        .route("/evaluate-all", post(evaluate_all))
        .route("/gunzip", post(gunzip))
        .route("/sort", post(sort_lines))
        // These show the service's insides: keep them off a public address.
        .route("/metrics", get(metrics))
        .route("/tasks", get(tasks))
        .route("/timeline", get(timeline))
        .route("/timeline.txt", get(timeline_table))
}

fn tls_from_environment() -> io::Result<Option<TlsAcceptor>> {
    let (chain, key) = match (env::var("TLS_CERTIFICATES"), env::var("TLS_KEY")) {
        (Ok(chain), Ok(key)) => (chain, key),
        (Err(_), Err(_)) => return Ok(None),
        _ => {
            return Err(io::Error::other(
                "set both TLS_CERTIFICATES and TLS_KEY, or neither",
            ));
        }
    };
    let unreadable = |path, error| io::Error::other(format!("cannot read {path}: {error}"));
    let chain = CertificateDer::pem_file_iter(&chain)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(&chain, error))?;
    let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            io::Error::other(format!("cannot use the certificates and key: {error}"))
        })?;
    // Without this, clients keep to HTTP/1.
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(Some(Arc::new(config).into()))
}

async fn retry_while_in_use<T, F>(mut attempt: impl FnMut() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let deadline = Instant::now() + RETRY_LIMIT;
    loop {
        match attempt().await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                tracing::warn!("{error}; trying again");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            outcome => return outcome,
        }
    }
}

/// Installs the handlers at once, so that no signal can slip in before the first poll.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = ctrl_c.recv().await })
}

async fn evaluate(Json(expression): Json<Value>) -> Reply {
    match value_of(&expression).await {
        Ok(value) => Ok(Json(json!({ "value": value }))),
        Err(cause) => Err((StatusCode::UNPROCESSABLE_ENTITY, cause)),
    }
}

/// Each child borrows a part of the request, and a part of the response. If the client goes away,
/// they are dropped with the handler.
#[dunlin::coroutine]
async fn evaluate_all(Json(expressions): Json<Vec<Value>>) -> Json<Vec<Value>> {
    let mut answers = vec![Value::Null; expressions.len()];
    task::scope!(|scope| {
        for (expressions, answers) in expressions.chunks(BATCH).zip(answers.chunks_mut(BATCH)) {
            scope.spawn(async move {
                for (expression, answer) in expressions.iter().zip(answers) {
                    *answer = match value_of(expression).await {
                        Ok(value) => json!({ "value": value }),
                        Err(cause) => json!({ "error": cause }),
                    };
                }
            });
        }
    });
    Json(answers)
}

/// An expression is an integer, or an array of `"+"` or `"*"` and its operands. The coroutine
/// borrows its argument and calls itself, with no `Box::pin`.
#[dunlin::coroutine]
async fn value_of(expression: &Value) -> Result<i64, String> {
    let Some([operator, operands @ ..]) = expression.as_array().map(Vec::as_slice) else {
        return expression
            .as_i64()
            .ok_or_else(|| format!("{expression} is no 64-bit integer"));
    };
    let (mut value, apply): (i64, Operator) = match operator.as_str() {
        Some("+") => (0, i64::checked_add),
        Some("*") => (1, i64::checked_mul),
        _ => return Err(format!("{operator} is no operator")),
    };
    for operand in operands {
        value = apply(value, value_of(operand).await?).ok_or("the value overflows")?;
    }
    Ok(value)
}

/// flate2 knows only `std::io::Read`. On a green thread it streams from the request's body, and
/// holds no worker while the client is slow.
async fn gunzip(body: Body) -> Reply {
    let body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let measuring =
        green::spawn_isolated(|| measure(MultiGzDecoder::new(green::Blocking::new(body))));
    match measuring.await {
        Ok(Ok(counts)) => Ok(Json(counts)),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, error.to_string())),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

fn measure(mut text: impl Read) -> io::Result<Value> {
    let mut buffer = vec![0; 64 * 1024];
    let (mut lines, mut bytes) = (0, 0);
    while let length @ 1.. = text.read(&mut buffer)? {
        lines += buffer[..length]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        bytes += length;
        if bytes > UNPACKED_LIMIT {
            return Err(io::Error::other(format!(
                "it unpacks to over {UNPACKED_LIMIT} bytes"
            )));
        }
        // A little input can unpack to a lot, with no wait in between.
        green::yield_now();
    }
    Ok(json!({ "lines": lines, "bytes": bytes }))
}

/// The sort waits until a worker has no request to answer. Its closures borrow the body's text.
async fn sort_lines(text: String) -> Result<String, (StatusCode, String)> {
    let sorting = async move {
        let mut lines = Vec::from_iter(text.lines());
        sort(&mut lines);
        lines.iter().flat_map(|line| [line, "\n"]).collect()
    };
    let in_background = task::Builder::new().priority(Priority::Background);
    let sorted = async { io::Result::Ok(in_background.spawn(sorting)?.await?) };
    (sorted.await).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn sort(lines: &mut [&str]) {
    if lines.len() <= 1024 {
        return lines.sort_unstable();
    }
    let (low, _median, high) = lines.select_nth_unstable(lines.len() / 2);
    parallel::join(|| sort(low), || sort(high));
}

/// A dump and a recording block while the workers go on, so they keep out of their way.
async fn inspect<T: Send + 'static>(
    look: fn(Handle) -> io::Result<T>,
) -> Result<T, (StatusCode, String)> {
    let seen = async { task::spawn_blocking(move || look(Handle::current())).await? };
    (seen.await).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn tasks() -> impl IntoResponse {
    inspect(|runtime| Ok(runtime.dump().to_string())).await
}

async fn timeline_table() -> impl IntoResponse {
    inspect(|runtime| Ok(runtime.record(RECORDING).to_string())).await
}

async fn timeline() -> impl IntoResponse {
    inspect(|runtime| {
        let mut json = Vec::new();
        runtime.record(RECORDING).write_json(&mut json)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], json))
    })
    .await
}

async fn metrics() -> impl IntoResponse {
    // A service registers its own metrics here too.
    let mut registry = Registry::with_prefix("dunlin");
    registry.register_collector(Box::new(Snapshot(Handle::current().metrics())));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a string takes any text");
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
}

#[derive(Debug)]
struct Snapshot(RuntimeMetrics);

impl Collector for Snapshot {
    #[rustfmt::skip]
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (metrics, encoder) = (&self.0, &mut encoder);
        for (name, help, value) in [
            ("alive_tasks", "Tasks and green threads", metrics.num_alive_tasks()),
            ("background_tasks", "Those in the background", metrics.num_background_tasks()),
            ("tokio_tasks", "Tasks from tokio::spawn", metrics.num_tokio_tasks()),
            ("global_queue_depth", "Tasks ready for any worker", metrics.global_queue_depth()),
            ("blocking_threads", "Threads for blocking jobs", metrics.num_blocking_threads()),
            ("idle_blocking_threads", "Those with no job of dunlin's", metrics.num_idle_blocking_threads()),
            ("blocking_queue_depth", "Blocking jobs that wait", metrics.blocking_queue_depth()),
            ("backup_threads", "Threads that cover for a worker", metrics.num_backup_threads()),
        ] {
            gauge(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        family(encoder, "green_threads", "Green threads", "kind", [
            ("isolated", gauge(metrics.num_isolated_green_threads())),
            ("pinned", gauge(metrics.num_pinned_green_threads())),
            ("migrating", gauge(metrics.num_migrating_green_threads())),
        ])?;
        let counter = ConstCounter::<u64>::new;
        self.by_worker(encoder, "busy_seconds", "Time awake", |it| ConstCounter::new(it.busy.as_secs_f64()))?;
        self.by_worker(encoder, "polls", "Polls of tasks", |it| counter(it.polls))?;
        self.by_worker(encoder, "steals", "Work taken from others", |it| counter(it.steals))?;
        self.by_worker(encoder, "moves", "Tasks that came from others", |it| counter(it.moves))?;
        self.by_worker(encoder, "parks", "Times out of work", |it| counter(it.parks))?;
        self.by_worker(encoder, "stalls", "Times stuck in a poll", |it| counter(it.stalls))?;
        self.by_worker(encoder, "queue_depth", "Ready tasks", |it| gauge(it.queue_depth))?;
        self.by_worker(encoder, "background_queue_depth", "Those in the background", |it| gauge(it.background_queue_depth))
    }
}

impl Snapshot {
    fn by_worker<M: EncodeMetric + TypedMetric>(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        name: &str,
        help: &str,
        metric: impl Fn(&WorkerMetrics) -> M,
    ) -> fmt::Result {
        let workers = self.0.workers().iter().map(metric).enumerate();
        family(encoder, name, help, "worker", workers)
    }
}

/// One metric, with a series for each value of a label.
fn family<M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    label: &str,
    series: impl IntoIterator<Item = (impl EncodeLabelValue, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    (series.into_iter())
        .try_for_each(|(value, metric)| metric.encode(family.encode_family(&[(label, value)])?))
}

fn gauge(value: usize) -> ConstGauge {
    ConstGauge::new(value as i64)
}

/// In virtual time, these take milliseconds.
#[cfg(test)]
mod tests {
    use std::io::Write;

    use axum::http::Request;
    use dunlin::sim;
    use hyper_util::rt::TokioIo;
    use tokio::time::sleep;

    use super::*;

    /// Posts `body` with hyper's client.
    async fn post(
        stream: sim::Stream,
        path: &str,
        body: Vec<u8>,
    ) -> Result<String, axum::BoxError> {
        let (mut client, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        dunlin::spawn(connection);
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        let response = client.send_request(request.body(Body::from(body))?).await?;
        let body = axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await?;
        Ok(String::from_utf8(body.into())?)
    }

    /// A path, a body and its answer, for each handler.
    fn exchanges() -> io::Result<[(&'static str, Vec<u8>, String); 4]> {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(b"one\ntwo\n")?;
        let (sums, values) = (
            json!(vec![json!(["+", 1, 2]); 150]),
            json!(vec![json!({ "value": 3 }); 150]),
        );
        Ok([
            (
                "/evaluate",
                br#"["*", 2, 3]"#.into(),
                r#"{"value":6}"#.into(),
            ),
            ("/evaluate-all", sums.to_string().into(), values.to_string()),
            (
                "/gunzip",
                packed.finish()?,
                r#"{"bytes":8,"lines":2}"#.into(),
            ),
            ("/sort", b"b\nc\na\n".into(), "a\nb\nc\n".into()),
        ])
    }

    #[dunlin::test(seeds = 100)]
    async fn a_client_that_retries_after_a_reset_gets_its_answer() -> io::Result<()> {
        let listener = sim::Listener::new();
        let connector = listener.connector();
        let server = dunlin::spawn(dunlin::hyper::serve(listener, app()).into_future());
        let clients = exchanges()?.map(|(path, body, expected)| {
            let connector = connector.clone();
            dunlin::spawn(async move {
                let doomed = connector.connect().unwrap();
                let link = doomed.link();
                let reset = async {
                    sleep(Duration::from_millis(sim::random() % 200)).await;
                    link.reset();
                };
                let answer = match tokio::join!(post(doomed, path, body.clone()), reset).0 {
                    Ok(answer) => answer,
                    Err(_) => post(connector.connect().unwrap(), path, body)
                        .await
                        .unwrap(),
                };
                assert_eq!(answer, expected);
            })
        });
        for client in clients {
            client.await?;
        }
        // No handler outlives its connection.
        sleep(Duration::from_secs(5)).await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 1);
        assert!(!server.is_finished());
        Ok(())
    }

    #[dunlin::test(start_paused = true)]
    async fn the_retry_gives_up_after_thirty_seconds() {
        let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, start) = (taken.local_addr().unwrap(), Instant::now());
        let outcome = retry_while_in_use(|| TcpListener::bind(address)).await;
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        assert_eq!(start.elapsed(), Duration::from_secs(30));
    }

    #[dunlin::test(seeds = 20)]
    async fn the_retry_outlasts_a_drain() -> io::Result<()> {
        let last_instance = dunlin::spawn(tokio::time::sleep(DRAIN_LIMIT));
        let bind = async || match last_instance.is_finished() {
            true => Ok(()),
            false => Err(io::ErrorKind::AddrInUse.into()),
        };
        retry_while_in_use(bind).await
    }
}
