//! Rows as text: the terminal's table, and the manual's page.

use super::row::Side;
use super::{Contender, Params, Row, chart, curves, matrix};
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

pub(super) fn quantity(mut value: f64, unit: &str) -> String {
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
    let (missed, behind) = (names(&rows, has_missed), names(&rows, is_far_behind));
    let (cells, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.is_in_matrix);
    let rows = &rows;
    let page = format!(
        include_str!("performance.template.md"),
        missed = missed,
        behind = behind,
        interfaces = matrix::table(&cells),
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

fn has_missed(row: &Row) -> bool {
    row.meets_bar() == Some(false)
}

fn is_far_behind(row: &Row) -> bool {
    !has_missed(row) && row.ratio.is_some_and(|ratio| ratio.median < 0.9)
}

fn names(rows: &[Row], is_wanted: fn(&Row) -> bool) -> String {
    let wanted = rows.iter().filter(|row| is_wanted(row));
    let mut names = Vec::from_iter(wanted.map(|row| format!("`{}`", row.comparison)));
    names.dedup();
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}

/// A table for each area, in which only the first row of a comparison names it.
fn tables(rows: &[Row]) -> String {
    let lines = |rows: &[Row]| {
        let mut work = format!("`{}`: {}", rows[0].comparison, rows[0].title);
        Vec::from_iter(
            rows.iter()
                .map(|row| cells(row, &std::mem::take(&mut work))),
        )
    };
    let section = |rows: &[Row]| {
        let head = [COLUMNS.map(String::from), COLUMNS.map(|_| "---".into())];
        let body = (rows.chunk_by(|a, b| a.comparison == b.comparison)).flat_map(lines);
        let table = head.into_iter().chain(body);
        let table = String::from_iter(table.map(|cells| format!("| {} |\n", cells.join(" | "))));
        format!("### {}\n\n{table}\n", rows[0].area())
    };
    let first_of_area = |row: &Row| rows.iter().position(|it| it.area() == row.area());
    let mut rows = rows.to_vec();
    rows.sort_by_cached_key(first_of_area);
    String::from_iter(rows.chunk_by(|a, b| a.area() == b.area()).map(section))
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
