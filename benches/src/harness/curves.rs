//! The sweeps, as tables and as plots with logarithmic axes.

use super::chart::{image, stroke, text};
use super::report::number;
use super::{Point, Row};

const COLUMNS: usize = 2;
const PANEL: (f64, f64) = (490.0, 250.0);
/// Left, top, right and bottom, inside a panel.
const MARGINS: [f64; 4] = [50.0, 35.0, 100.0, 45.0];
const COLOURS: [&str; 3] = ["#009e73", "#0072b2", "#d55e00"];

fn point(row: &Row) -> Point {
    row.point.expect("the row is of a sweep")
}

fn sweeps(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| point(a).sweep == point(b).sweep)
}

fn curves(sweep: &[Row]) -> impl Iterator<Item = &[Row]> {
    sweep.chunk_by(|a, b| point(a).workers == point(b).workers)
}

fn sizes(sweep: &[Row]) -> Vec<usize> {
    let first = curves(sweep).next().unwrap_or_default();
    first.iter().map(|row| point(row).size).collect()
}

pub(super) fn tables(rows: &[Row]) -> String {
    let cell = |row: &Row| match (row.ratio, row.cpu_ratio) {
        (Some(ratio), Some(cpu)) => format!(" {} ({}) |", number(ratio.median), number(cpu)),
        (Some(ratio), None) => format!(" {} |", number(ratio.median)),
        (None, _) => " failed |".into(),
    };
    let table = |sweep: &[Row]| {
        let (first, sizes) = (point(&sweep[0]), sizes(sweep));
        let head = String::from_iter(sizes.iter().map(|size| format!(" {size} |")));
        let body = String::from_iter(curves(sweep).map(|curve| {
            let cells = String::from_iter(curve.iter().map(cell));
            format!("| {} |{cells}\n", point(&curve[0]).workers)
        }));
        format!(
            "`{}`: {}, by the number of {}.\n\n| Workers |{head}\n|{}\n{body}\n",
            first.sweep,
            sweep[0].title,
            first.axis,
            " --- |".repeat(sizes.len() + 1),
        )
    };
    sweeps(rows).map(table).collect()
}

pub(super) fn draw(rows: &[Row]) -> String {
    let corner = |n: usize| {
        (
            (n % COLUMNS) as f64 * PANEL.0,
            (n / COLUMNS) as f64 * PANEL.1,
        )
    };
    let panels = sweeps(rows).enumerate();
    let svg = Vec::from_iter(panels.flat_map(|(n, sweep)| panel(sweep, corner(n))));
    let lines = sweeps(rows).count().div_ceil(COLUMNS);
    image(COLUMNS as f64 * PANEL.0, lines as f64 * PANEL.1, &svg)
}

fn panel(sweep: &[Row], corner: (f64, f64)) -> Vec<String> {
    let (left, top) = (corner.0 + MARGINS[0], corner.1 + MARGINS[1]);
    let right = corner.0 + PANEL.0 - MARGINS[2];
    let bottom = corner.1 + PANEL.1 - MARGINS[3];
    let (first, sizes) = (point(&sweep[0]), sizes(sweep));
    let powers = (sweep.iter().filter_map(|row| row.ratio)).map(|ratio| ratio.median.log2());
    let low = powers.clone().fold(-1.0, f64::min).floor();
    let high = powers.fold(1.0, f64::max).ceil();
    let span = |size: usize| (size as f64 / sizes[0] as f64).log2();
    let x = |size| (left + span(size) / span(sizes[sizes.len() - 1]) * (right - left)).round();
    let y = |ratio: f64| (bottom - (ratio.log2() - low) / (high - low) * (bottom - top)).round();

    let middle = left.midpoint(right);
    let title = format!("{}: times as fast as tokio", first.sweep);
    let mut svg = vec![
        text(middle, top - 12.0, "middle", &title),
        text(middle, bottom + 34.0, "middle", first.axis),
    ];
    for tick in (low as i32..=high as i32).map(|power| 2f64.powi(power)) {
        let colour = if tick == 1.0 { "#555" } else { "#ddd" };
        svg.push(stroke((left, y(tick)), (right, y(tick)), colour, 1));
        svg.push(text(left - 8.0, y(tick) + 4.0, "end", &tick.to_string()));
    }
    let label = |&size: &usize| text(x(size), bottom + 17.0, "middle", &size.to_string());
    svg.extend(sizes.iter().map(label));
    for (n, curve) in curves(sweep).enumerate() {
        let colour = COLOURS[n % COLOURS.len()];
        let place = |row: &Row| Some((x(point(row).size), y(row.ratio?.median)));
        let places = Vec::from_iter(curve.iter().filter_map(place));
        svg.extend(places.windows(2).map(|it| stroke(it[0], it[1], colour, 2)));
        let (key, workers) = (top + 8.0 + 18.0 * n as f64, point(&curve[0]).workers);
        let name = format!("{workers} worker{}", if workers == 1 { "" } else { "s" });
        svg.push(stroke((right + 10.0, key), (right + 26.0, key), colour, 2));
        svg.push(text(right + 30.0, key + 4.0, "start", &name));
    }
    svg
}
