//! The text of a dump.

use std::fmt::{self, Write};
use std::time::Duration;

use super::fold::{Key, Members, fold};
use super::gather::{Findings, InTokio, State};
use crate::observe::Counted;
use crate::scheduler::Phase;

struct Printer {
    text: String,
    shows_ages: bool,
}

pub(super) fn text(findings: &Findings) -> String {
    let (text, shows_ages) = (String::new(), findings.shows_ages);
    let mut printer = Printer { text, shows_ages };
    printer.all(findings).expect("a string takes any text");
    printer.text
}

impl Printer {
    fn all(&mut self, findings: &Findings) -> fmt::Result {
        self.workers(findings)?;
        let tokio_tasks = Counted(findings.tokio_tasks, "task");
        writeln!(
            self.text,
            "tokio holds {tokio_tasks}, which a dump cannot list"
        )?;
        let folded = fold(&findings.tasks);
        for (key, members) in &folded.entries {
            self.heading(key, members)?;
            let first = members.examples[0];
            for line in first.place.iter().flat_map(|it| it.text.lines()) {
                writeln!(self.text, "    {line}")?;
            }
            if key.is_skipped {
                writeln!(
                    self.text,
                    "    (not asked where; others like them are a sample)"
                )?;
            }
            if members.traces_differ {
                writeln!(
                    self.text,
                    "    (as in {}; the depth of recursion varies)",
                    first.id
                )?;
            }
        }
        for (line, count) in folded.left_out {
            writeln!(
                self.text,
                "and {count} more spawned at {line}, in rarer places"
            )?;
        }
        match findings.silent_tasks {
            0 => Ok(()),
            count => writeln!(
                self.text,
                "{} could not be polled in time for a trace",
                Counted(count, "task")
            ),
        }
    }

    fn workers(&mut self, findings: &Findings) -> fmt::Result {
        let verb = |is_stuck| if is_stuck { "blocked in" } else { "running" };
        let mut in_tokio = Vec::from_iter(&findings.in_tokio);
        for (worker, thread_state) in findings.workers.iter().enumerate() {
            let (task, verb) = (
                thread_state.running.and_then(|id| findings.find(id)),
                verb(thread_state.is_stuck),
            );
            write!(self.text, "worker {worker}: ")?;
            match (thread_state.phase, task.map(|index| &findings.tasks[index])) {
                (_, Some(task)) => {
                    write!(self.text, "{verb} task {} {}", task.id, task.job.origin())?;
                    match &task.request {
                        Some(request) => writeln!(self.text, ", serving {request}"),
                        None => writeln!(self.text),
                    }
                }
                (Phase::Tokio, _) => writeln!(self.text, "{verb} tokio's tasks"),
                (Phase::Jobs, _) => writeln!(self.text, "between two polls"),
                (Phase::Asleep, _) => {
                    match in_tokio.extract_if(.., |it| it.core == worker).next() {
                        Some(core) => writeln!(self.text, "{core}"),
                        None => writeln!(self.text, "idle"),
                    }
                }
            }?;
        }
        (in_tokio.iter()).try_for_each(|core| writeln!(self.text, "another thread: {core}"))
    }

    fn heading(&mut self, key: &Key, members: &Members<'_>) -> fmt::Result {
        let (text, first) = (&mut self.text, members.examples[0]);
        let kind = key.green.map_or("task", |_| "green thread");
        match members.count {
            1 => write!(text, "{kind} {} ", first.id),
            count => write!(text, "{} ", Counted(count, kind)),
        }?;
        match (members.names_differ, &key.name) {
            (false, _) => write!(text, "{}", first.job.origin()),
            (true, Some(pattern)) => write!(text, "{pattern:?} spawned at {}", key.line),
            (true, None) => write!(text, "of many names spawned at {}", key.line),
        }?;
        write!(text, ": {}", key.state)?;
        if key.is_background {
            write!(text, ", in the background")?;
        }
        match first.route.worker().filter(|_| key.is_pinned) {
            Some(_) if members.workers_differ => write!(text, ", pinned to several workers")?,
            Some(worker) => write!(text, ", pinned to worker {worker}")?,
            None => {}
        }
        match (&first.request, &key.http_route) {
            (Some(request), _) if members.count == 1 => write!(text, ", serving {request}")?,
            (_, Some(Some(route))) => write!(text, ", serving {route}")?,
            (_, Some(None)) => write!(text, ", serving rarer routes")?,
            (_, None) => {}
        }
        if members.count > 1 {
            for (index, task) in members.examples.iter().enumerate() {
                write!(
                    text,
                    "{} {}",
                    if index == 0 { "; ids" } else { "," },
                    task.id
                )?;
                if let Some(name) = task.job.origin().name().filter(|_| members.names_differ) {
                    write!(text, " {name:?}")?;
                }
            }
            if members.count > members.examples.len() {
                write!(text, ", ...")?;
            }
        }
        if key.state == State::Waiting && self.shows_ages {
            let [youngest, oldest] = [members.youngest, members.oldest].map(age);
            write!(text, "; for {youngest}")?;
            if youngest != oldest {
                write!(text, " to {oldest}")?;
            }
        }
        writeln!(text)
    }
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        0 => format!("{}ms", age.as_millis() / 10 * 10),
        1..100 => format!("{:.1}s", age.as_secs_f64()),
        seconds @ 100..6000 => format!("{}min", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

impl fmt::Display for InTokio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_stuck, self.thread) {
            (true, Some(thread)) => write!(f, "blocked in tokio's tasks, on thread {thread}"),
            (true, None) => f.write_str("blocked in tokio's tasks"),
            (false, _) => f.write_str("running tokio's tasks"),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StuckOnWorker(worker) | Self::OnWorker(worker) => {
                return write!(f, "running on worker {worker}");
            }
            Self::OnBackup => "running on a backup thread",
            Self::OnOtherThread => "running",
            Self::OnOwnThread => "running on its own thread",
            Self::OnComputeThread => "running a stolen closure",
            Self::InBlockingPool => "running in the pool for `spawn_blocking`",
            Self::Ready => "ready",
            Self::QueuedForBlockingPool => "queued in the pool for `spawn_blocking`",
            Self::Waiting => "waiting",
        })
    }
}
