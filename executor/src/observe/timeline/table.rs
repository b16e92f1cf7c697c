//! The table of a timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Timeline;
use crate::observe::Counted;
use crate::scheduler::recorder::{MOST_EVENTS, Row, RowKey};

/// The most rows that are shown for their busy time. Half as many more are, for their longest poll.
const ROWS: usize = 30;
const STALLS: usize = 5;

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (recording, totals) = (&self.recording, self.totals);
        let rows = self.rows();
        writeln!(
            f,
            "{} recorded: {}, {}, {}, {}, {}",
            Time(recording.end - recording.start),
            Counted(rows.iter().map(|it| it.1.polls as usize).sum(), "poll"),
            Counted(totals.steals as usize, "steal"),
            Counted(totals.moves as usize, "move"),
            Counted(totals.parks as usize, "park"),
            Counted(self.stalls.len(), "stall"),
        )?;
        write_rows(f, rows)?;
        if !totals.on_cores.is_zero() {
            let in_slices = recording.logs.iter().map(|log| log.in_slices).sum();
            let rest = Time((totals.on_cores.as_nanos() as u64).saturating_sub(in_slices));
            writeln!(
                f,
                "{:>10} {rest:>9} {:>9} {:>9}  tokio's own tasks, and its I/O and timers",
                "-", "-", "-"
            )?;
        }
        let mut stalls = Vec::from_iter(&self.stalls);
        stalls.sort_by_key(|it| Reverse(it.length));
        for span in stalls.into_iter().take(STALLS) {
            let (worker, culprit) = (span.stall.worker, &span.stall.culprit);
            let verb = if span.has_ended {
                "stalled"
            } else {
                "has been stalled"
            };
            writeln!(
                f,
                "worker {worker} {verb} for {:.0?} in {culprit}",
                span.length
            )?;
        }
        if self.stalls.len() > STALLS {
            let rest = Counted(self.stalls.len() - STALLS, "shorter stall");
            writeln!(f, "and {rest}")?;
        }
        match self.full_since() {
            Some(time) => writeln!(
                f,
                "The buffer of {MOST_EVENTS} events was full after {}. The JSON ends there; this table counts every poll.",
                Time(time.saturating_sub(recording.start))
            ),
            None => Ok(()),
        }
    }
}

impl Timeline {
    /// Those of all threads together, the busiest first.
    fn rows(&self) -> Vec<(&RowKey, Row)> {
        let mut rows = BTreeMap::<_, Row>::new();
        for (key, row) in self.recording.logs.iter().flat_map(|log| &log.rows) {
            let sum = rows.entry(key).or_default();
            sum.polls += row.polls;
            sum.busy += row.busy;
            sum.longest = sum.longest.max(row.longest);
            sum.waits.add(&row.waits).expect("it grows to fit");
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(_, row)| Reverse(row.busy));
        rows
    }
}

fn write_rows(f: &mut fmt::Formatter<'_>, mut rows: Vec<(&RowKey, Row)>) -> fmt::Result {
    if let Some(rest) = rows.get_mut(ROWS..) {
        rest.sort_by_key(|(_, row)| Reverse(row.longest));
    }
    let rest = rows.split_off(rows.len().min(ROWS + ROWS / 2));
    writeln!(
        f,
        "{:>10} {:>9} {:>9} {:>9}  tasks",
        "polls", "busy", "longest", "p99 wait"
    )?;
    for (key, row) in rows {
        let (busy, longest) = (Time(row.busy), Time(row.longest));
        let wait = (!row.waits.is_empty()).then(|| Time(row.waits.value_at_quantile(0.99)));
        let wait = wait.map_or("-".to_owned(), |it| it.to_string());
        write!(f, "{:>10} {busy:>9} {longest:>9} {wait:>9}  ", row.polls)?;
        if key.is_for_the_rest {
            write!(f, "of other names and routes ")?;
        } else if !key.name.is_empty() {
            write!(f, "{:?} ", String::from_utf8_lossy(&key.name))?;
        }
        write!(f, "spawned at {}", key.line)?;
        if !key.route.is_empty() {
            write!(f, ", serving {}", key.route.escape_ascii())?;
        }
        writeln!(f)?;
    }
    if !rest.is_empty() {
        let (polls, busy) =
            (rest.iter()).fold((0, 0), |sum, (_, it)| (sum.0 + it.polls, sum.1 + it.busy));
        writeln!(
            f,
            "{polls:>10} {:>9} {:>9} {:>9}  {}",
            Time(busy),
            "-",
            "-",
            Counted(rest.len(), "more row")
        )?;
    }
    Ok(())
}

/// Nanoseconds.
struct Time(u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.1?}", Duration::from_nanos(self.0)))
    }
}
