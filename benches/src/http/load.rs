//! The programs that send requests: `wrk` for HTTP/1, and `h2load` for HTTP/2.

use crate::harness::process::cpu_time;
use std::net::SocketAddr;
use std::process::{self, Command};
use std::{env, fs};

/// For an address, a number of connections and of seconds: requests a second; then, in nanoseconds,
/// the 99th percentile of their latency, and this process's processor time for each.
pub(super) type Load = fn(SocketAddr, usize, u32) -> [f64; 3];

/// A [`Load`].
pub(crate) fn wrk(address: SocketAddr, connections: usize, seconds: u32) -> [f64; 3] {
    let before = cpu_time();
    let output = wrk_command(address, connections, seconds).output();
    let output = output.expect("the HTTP rows need `wrk` on the PATH");
    let report = String::from_utf8_lossy(&output.stdout);
    let clean = failed_requests(&report) == 0 && !report.contains("Non-2xx");
    let figures = rate_and_p99(&report).filter(|_| clean && output.status.success());
    let [rate, p99] = figures.unwrap_or_else(|| panic!("wrk failed: {output:?}"));
    let used = (cpu_time() - before) / seconds;
    [rate, p99, used.as_nanos() as f64 / rate]
}

pub(super) fn wrk_command(address: SocketAddr, connections: usize, seconds: u32) -> Command {
    let mut command = Command::new("wrk");
    command
        .args(["--threads=1", "--latency"])
        .arg(format!("--connections={connections}"))
        .arg(format!("--duration={seconds}s"))
        .arg(format!("http://{address}/"));
    command
}

fn field<'a>(report: &'a str, key: &str) -> Option<&'a str> {
    (report.lines()).find_map(|line| Some(line.trim().strip_prefix(key)?.trim()))
}

/// The sum of `wrk`'s counts of errors: to connect, to read, to write, and timeouts.
pub(super) fn failed_requests(report: &str) -> u64 {
    let counts = field(report, "Socket errors:").unwrap_or_default();
    (counts.split([' ', ',']).flat_map(str::parse::<u64>)).sum()
}

fn rate_and_p99(report: &str) -> Option<[f64; 2]> {
    let p99 = field(report, "99%")?;
    let (number, nanoseconds) = [("us", 1e3), ("ms", 1e6), ("s", 1e9)]
        .into_iter()
        .find_map(|(unit, nanoseconds)| Some((p99.strip_suffix(unit)?, nanoseconds)))?;
    Some([
        field(report, "Requests/sec:")?.parse().ok()?,
        number.parse::<f64>().ok()? * nanoseconds,
    ])
}

/// A [`Load`] with one stream at a time on each connection.
pub(super) fn h2load(address: SocketAddr, connections: usize, seconds: u32) -> [f64; 3] {
    // It reports no percentiles, but logs each request's start, status and microseconds.
    let path = env::temp_dir().join(format!("dunlin-h2load-{}", process::id()));
    let before = cpu_time();
    let output = Command::new("h2load")
        .arg(format!("--clients={connections}"))
        .arg(format!("--duration={seconds}"))
        .arg(format!("--log-file={}", path.display()))
        .arg(format!("http://{address}/"))
        .output()
        .expect("the HTTP/2 rows need nghttp2's `h2load` on the PATH");
    let used = cpu_time() - before;
    let log = fs::read_to_string(&path).expect("h2load writes its log");
    fs::remove_file(path).expect("the log is this process's");
    let microseconds = |line: &str| line.split_once("\t200\t")?.1.parse::<u32>().ok();
    let latencies: Option<Vec<u32>> = log.lines().map(microseconds).collect();
    let latencies = latencies.filter(|it| !it.is_empty() && output.status.success());
    let mut latencies = latencies.unwrap_or_else(|| panic!("h2load failed: {output:?}"));
    let count = latencies.len();
    [
        count as f64 / f64::from(seconds),
        f64::from(*latencies.select_nth_unstable(count * 99 / 100).1) * 1e3,
        used.as_nanos() as f64 / count as f64,
    ]
}
