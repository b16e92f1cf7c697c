//! Rows that do the same works in several areas, as one table with a column for each area.

use super::Row;
use super::report::{number, quantity};

pub(super) fn table(rows: &[Row]) -> String {
    let mut areas = Vec::new();
    for area in rows.iter().map(Row::area) {
        if !areas.contains(&area) {
            areas.push(area);
        }
    }
    let line = |work: &[Row]| {
        let cell = |area: &&str| work.iter().find(|it| it.area() == *area).map(cell);
        let cells = Vec::from_iter(areas.iter().map(|it| cell(it).unwrap_or_default()));
        let (name, title) = (work[0].work(), work[0].title);
        format!("| `{name}`: {title} | {} |\n", cells.join(" | "))
    };
    format!(
        "| Work | `{}` |\n|{}\n{}",
        areas.join("` | `"),
        " --- |".repeat(areas.len() + 1),
        String::from_iter(rows.chunk_by(|a, b| a.work() == b.work()).map(line)),
    )
}

fn cell(row: &Row) -> String {
    let Some((ratio, ours)) = row.ratio.zip(row.subject.median) else {
        return "failed".into();
    };
    let stress = if row.meets_bar() == Some(false) {
        "**"
    } else {
        ""
    };
    let (ratio, ours) = (number(ratio.median), quantity(ours, row.unit));
    format!("{stress}{ratio}{stress} ({ours})")
}
