//! The Trace Event format. Times are in nanoseconds here, and in microseconds there.

use std::cell::Cell;
use std::io::{self, BufWriter, Write};

use serde_core::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

/// A point on a track.
pub(super) type Point = (u64, u64);

pub(super) fn track(track: u64, name: &str) -> Value {
    json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } })
}

pub(super) fn span(
    (track, start): Point,
    end: u64,
    category: &str,
    name: &str,
    details: Value,
) -> Value {
    let mut event = event("X", (track, start), category, name);
    (event["dur"], event["args"]) = (micros(end.saturating_sub(start)), details);
    event
}

/// Each end must be within a span.
pub(super) fn arrow(id: u64, from: Point, to: Point) -> [Value; 2] {
    let [mut from, mut to] = [
        event("s", from, "wake", "wake"),
        event("f", to, "wake", "wake"),
    ];
    (from["id"], to["id"], to["bp"]) = (id.into(), id.into(), "e".into());
    [from, to]
}

fn event(phase: &str, (track, time): Point, category: &str, name: &str) -> Value {
    json!({ "ph": phase, "cat": category, "name": name, "pid": 1, "tid": track, "ts": micros(time) })
}

pub(super) fn micros(nanos: u64) -> Value {
    (nanos as f64 / 1e3).into()
}

pub(super) fn write(writer: impl Write, events: impl Iterator<Item = Value>) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    let mut serializer = serde_json::Serializer::new(&mut writer);
    let mut file = serializer.serialize_map(None)?;
    file.serialize_entry("displayTimeUnit", "ns")?;
    file.serialize_entry("traceEvents", &Streamed(Cell::new(Some(events))))?;
    file.end()?;
    writer.flush()
}

/// An array that is never in memory as a whole.
struct Streamed<I>(Cell<Option<I>>);

impl<I: Iterator<Item = Value>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}
