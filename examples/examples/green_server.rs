//! A server with one green thread for each connection, in which serde_json and flate2, unchanged,
//! read straight from the socket.
//!
//! A client sends a gzip stream of JSON readings, closes its side, and gets each sensor's mean:
//!
//! ```sh
//! cargo run --release --example green_server     # listens on $ADDRESS, or on 127.0.0.1:4000
//! echo '{"sensor":"a","value":1} {"sensor":"a","value":2}' | gzip | nc -N localhost 4000
//! ```
#![forbid(unsafe_code)]

use dunlin::green::{self, Blocking};
use flate2::read::MultiGzDecoder;
use serde_json::{Deserializer, Value, json};
use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// How long one connection may last.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The most that one upload may unpack to.
const UNPACKED_LIMIT: u64 = 16 << 20;

#[dunlin::main]
async fn main() -> io::Result<()> {
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:4000".into());
    let listener = TcpListener::bind(&address).await.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })?;
    eprintln!("listening on {}", listener.local_addr()?);
    serve(listener, TIME_LIMIT).await
}

pub(crate) async fn serve(listener: TcpListener, time_limit: Duration) -> io::Result<()> {
    loop {
        // Descriptors and threads come back as connections end, so running out of them is not fatal.
        if let Err(error) = accept(&listener, time_limit).await {
            eprintln!("cannot take a connection: {error}");
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn accept(listener: &TcpListener, time_limit: Duration) -> io::Result<()> {
    let (socket, peer) = listener.accept().await?;
    let builder = green::Builder::new().name(peer.to_string());
    let mut connection = builder.spawn_isolated(|| converse(socket))?;

    dunlin::spawn(async move {
        match timeout(time_limit, &mut connection).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => eprintln!("{peer}: {error}"),
            Ok(Err(panicked)) => eprintln!("{peer}: {panicked}"),
            // This unwinds it out of both libraries, and so closes the socket.
            Err(_) => connection.abort(),
        }
    });
    Ok(())
}

fn converse(socket: TcpStream) -> io::Result<()> {
    let mut socket = Blocking::new(socket);
    let reply = match means(MultiGzDecoder::new(&mut socket)) {
        Ok(means) => json!({ "means": means }),
        Err(error) => json!({ "error": error.to_string() }),
    };
    let mut socket = BufWriter::new(socket);
    writeln!(socket, "{reply}")?;
    socket.flush()
}

/// Blocking-style code, which holds up only its green thread while the client is slow.
fn means(source: impl Read) -> io::Result<BTreeMap<String, f64>> {
    let mut source = source.take(UNPACKED_LIMIT + 1);
    let mut totals = BTreeMap::<String, (f64, u32)>::new();

    let readings = Deserializer::from_reader(BufReader::new(&mut source)).into_iter::<Value>();
    let outcome = readings.enumerate().try_for_each(|(index, reading)| {
        let reading = reading?;
        let (Some(sensor), Some(value)) = (reading["sensor"].as_str(), reading["value"].as_f64())
        else {
            return Err(io::Error::other("a reading needs a sensor and a value"));
        };
        let (sum, count) = totals.entry(sensor.to_owned()).or_default();
        (*sum, *count) = (*sum + value, *count + 1);
        // A few compressed bytes can hold a great many readings, with no wait between them.
        if index % 1024 == 1023 {
            green::yield_now();
        }
        Ok(())
    });
    if source.limit() == 0 {
        return Err(io::Error::other("the upload is too large"));
    }
    outcome?;

    let mean = |(sensor, (sum, count))| (sensor, sum / f64::from(count));
    Ok(totals.into_iter().map(mean).collect())
}
