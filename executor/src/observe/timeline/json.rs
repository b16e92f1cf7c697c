//! The Trace Event format. Times are in nanoseconds here, and in microseconds there.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use miniserde::Serialize;

/// An event, or its details.
#[derive(Default)]
pub(super) struct Object(BTreeMap<&'static str, Box<dyn Serialize>>);

/// A point on a track.
pub(super) type Point = (u64, u64);

impl Object {
    pub(super) fn set(&mut self, key: &'static str, value: impl Serialize + 'static) {
        self.0.insert(key, Box::new(value));
    }

    pub(super) fn with(mut self, key: &'static str, value: impl Serialize + 'static) -> Self {
        self.set(key, value);
        self
    }
}

pub(super) fn track(track: u64, name: &str) -> Object {
    let details = Object::default().with("name", name.to_owned());
    event("M", (track, 0), "track", "thread_name").with("args", details.0)
}

pub(super) fn span(
    (track, start): Point,
    end: u64,
    category: &'static str,
    name: &str,
    details: Object,
) -> Object {
    let event = event("X", (track, start), category, name);
    event
        .with("dur", micros(end.saturating_sub(start)))
        .with("args", details.0)
}

/// Each end must be within a span.
pub(super) fn arrow(id: u64, from: Point, to: Point) -> [Object; 2] {
    let end = |phase, point| event(phase, point, "wake", "wake").with("id", id);
    [end("s", from), end("f", to).with("bp", "e")]
}

fn event(phase: &'static str, (track, time): Point, category: &'static str, name: &str) -> Object {
    let kind = Object::default().with("ph", phase).with("cat", category);
    let place = kind
        .with("pid", 1)
        .with("tid", track)
        .with("ts", micros(time));
    place.with("name", name.to_owned())
}

pub(super) fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}

/// An event at a time, so that the file is never in memory as a whole.
pub(super) fn write(writer: impl Write, events: impl Iterator<Item = Object>) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    writer.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    for (index, event) in events.enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(writer, "{comma}{}", miniserde::json::to_string(&event.0))?;
    }
    writer.write_all(b"]}")?;
    writer.flush()
}
