//! Rows as text: the terminal's table, and the manual's page.

use super::row::Side;
use super::{Contender, Params, Row, chart, curves};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, thread};

const COLUMNS: [&str; 9] = [
    "Work", "Figure", "Subject", "Peer", "Ratio", "Spread", "CPU", "Bar", "Verdict",
];

/// The heading of the terminal's table.
pub fn heading() -> String {
    aligned(COLUMNS.map(String::from))
}

/// One line of the terminal's table.
pub fn line(row: &Row) -> String {
    aligned(cells(row, row.comparison))
}

fn aligned(cells: [String; 9]) -> String {
    let [
        work,
        figure,
        subject,
        peer,
        ratio,
        spread,
        cpu,
        bar,
        verdict,
    ] = cells;
    let line = format!(
        "{work:<24} {figure:<20} {subject:<26} {peer:<26} {ratio:>6}  {spread:<12} {cpu:>5}  {bar:<10} {verdict}"
    );
    line.trim_end().into()
}

fn cells(row: &Row, work: &str) -> [String; 9] {
    let side = |side: &Side| match side.median {
        Some(median) => format!("{} {}", side.name, quantity(median, row.unit)),
        None => format!("{} failed", side.name),
    };
    let bar = row
        .bar
        .map(|bar| format!("≥ {}", (bar * 100.0).round() / 100.0));
    let limit = row
        .limit
        .map(|limit| format!("≤ {}", quantity(limit, row.unit)));
    let verdict = match row.meets_bar() {
        Some(true) => "met",
        Some(false) => "MISSED",
        None => "",
    };
    [
        work.into(),
        row.figure.clone(),
        side(&row.subject),
        row.peer.as_ref().map(side).unwrap_or_default(),
        row.ratio
            .map(|ratio| number(ratio.median))
            .unwrap_or_default(),
        row.ratio
            .map(|ratio| format!("{}–{}", number(ratio.lowest), number(ratio.highest)))
            .unwrap_or_default(),
        row.cpu_ratio.map(number).unwrap_or_default(),
        bar.into_iter().chain(limit).collect::<Vec<_>>().join(", "),
        verdict.into(),
    ]
}

/// About three significant digits.
pub(super) fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

fn quantity(mut value: f64, unit: &str) -> String {
    let (step, units): (f64, &[&str]) = match unit {
        "ns" => (1000.0, &["ns", "µs", "ms", "s"]),
        "B" => (1024.0, &["B", "KiB", "MiB", "GiB"]),
        _ => (1.0, &[unit]),
    };
    let mut index = 0;
    while value >= step && index + 1 < units.len() {
        value /= step;
        index += 1;
    }
    format!("{} {}", number(value), units[index])
}

/// Writes `performance.md` and its charts into the folder `docs`.
pub fn write_manual(docs: &Path, rows: Vec<Row>, params: Params) -> io::Result<()> {
    let (points, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.point.is_some());
    let rows = &rows;
    let page = format!(
        include_str!("performance.template.md"),
        shortfalls = shortfalls(rows),
        tables = tables(rows),
        sweeps = curves::tables(&points),
        machine = machine(),
        workers = params.workers,
        size = params.size,
        warm_up = Contender::WARM_UP.as_millis(),
        sample = Contender::SAMPLE.as_millis(),
    );
    fs::create_dir_all(docs)?;
    fs::write(docs.join("performance.svg"), chart::draw(rows))?;
    fs::write(docs.join("sweeps.svg"), curves::draw(&points))?;
    fs::write(docs.join("performance.md"), page)
}

fn table<'a>(rows: impl IntoIterator<Item = &'a Row>, work: impl Fn(&Row) -> String) -> String {
    let head = [COLUMNS.map(String::from), COLUMNS.map(|_| "---".into())];
    let body = rows.into_iter().map(|row| cells(row, &work(row)));
    head.into_iter()
        .chain(body)
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect()
}

fn shortfalls(rows: &[Row]) -> String {
    let behind = |row: &Row| row.ratio.is_some_and(|ratio| ratio.median < 1.0);
    let mut short = rows
        .iter()
        .filter(|row| behind(row) || row.meets_bar() == Some(false))
        .peekable();
    match short.peek() {
        Some(_) => table(short, |row| format!("`{}`", row.comparison)),
        None => "None in this run.\n".into(),
    }
}

fn tables(rows: &[Row]) -> String {
    let area = |row: &Row| row.comparison.split('/').next().unwrap_or_default();
    let section = |rows: &[Row]| {
        let table = table(rows, |row| format!("`{}`: {}", row.comparison, row.title));
        format!("### {}\n\n{table}\n", area(&rows[0]))
    };
    rows.chunk_by(|a, b| area(a) == area(b))
        .map(section)
        .collect()
}

fn machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpuinfo = read("/proc/cpuinfo");
    let model = cpuinfo
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()))
        .unwrap_or("An unnamed processor");
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let rustc = Command::new("rustc")
        .arg("--version")
        .output()
        .map(|output| output.stdout);
    format!(
        "{model} ({}), {cpus} logical CPUs, {} {}, {}",
        env::consts::ARCH,
        env::consts::OS,
        read("/proc/sys/kernel/osrelease")
            .split('-')
            .next()
            .unwrap_or_default()
            .trim(),
        String::from_utf8_lossy(&rustc.unwrap_or_default()).trim(),
    )
}
