//! The steps of a seeded run, for a trace viewer. Work takes no virtual time, so each step is drawn
//! in a millisecond of its own.

use std::collections::BTreeSet;
use std::io;

use super::json::{self, Object};
use crate::observe::SeedReport;
use crate::serial::seed::{History, Step};

const STEP: u64 = 1_000_000;

pub(crate) fn write_json(
    report: &SeedReport<'_>,
    history: &History,
    writer: impl io::Write,
) -> io::Result<()> {
    let track = |worker: Option<usize>| worker.map_or(1, |it| 2 + it as u64);
    let start = |step: &Step| (track(step.worker), (step.number - 1) * STEP);
    let workers = BTreeSet::from_iter(history.steps.iter().map(|it| it.worker));
    let tracks = workers.into_iter().map(|worker| {
        json::track(
            track(worker),
            &worker.map_or("caller".to_owned(), |it| format!("worker {it}")),
        )
    });
    let steps = history.steps.iter().flat_map(|step| {
        let details = Object::default()
            .with("step", step.number)
            .with("what", report.line(step).trim_start().to_owned())
            .with("name", step.actor.title.as_deref().map(str::to_owned))
            .with("spawned at", step.actor.line.map(ToString::to_string));
        let end = start(step).1 + STEP * 4 / 5;
        let span = json::span(
            start(step),
            end,
            "poll",
            &step.actor.name.to_string(),
            details,
        );
        let from = step.cause.step().and_then(|it| history.step(it)).map(start);
        let arrow = from
            .map(|(track, time)| json::arrow(step.number, (track, time + STEP / 2), start(step)));
        [span].into_iter().chain(arrow.into_iter().flatten())
    });
    json::write(writer, tracks.chain(steps))
}
