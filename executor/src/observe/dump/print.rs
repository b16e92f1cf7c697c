//! The text of a dump.

use std::fmt::{self, Write};

use super::fold::{Key, Members, fold};
use super::gather::{Findings, InTokio, State};
use crate::frame::trace::{Stack, Trace};
use crate::observe::Counted;
use crate::observe::symbols::Symbols;
use crate::scheduler::Phase;

/// The most chains of one entry, and the most calls.
const CHAINS: usize = 16;
const CALLS: usize = 32;

struct Printer {
    text: String,
    symbols: Symbols,
}

pub(super) fn text(findings: &Findings, symbols: Symbols) -> String {
    let text = String::new();
    let mut printer = Printer { text, symbols };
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
            if let Some(trace) = &first.trace {
                self.trace(trace)?;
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
        writeln!(text)
    }

    fn trace(&mut self, trace: &Trace) -> fmt::Result {
        for chain in trace.chains.iter().take(CHAINS) {
            writeln!(self.text, "    {chain}")?;
        }
        if let more @ 1.. = trace.chains.len().saturating_sub(CHAINS) {
            writeln!(self.text, "    ({})", Counted(more, "more chain"))?;
        }
        self.stack(&trace.stack)
    }

    fn stack(&mut self, stack: &Stack) -> fmt::Result {
        let mut calls = 0;
        for &(address, times) in &stack.calls {
            for call in self.symbols.calls_at(address) {
                calls += 1;
                match (calls <= CALLS, times) {
                    (false, _) => {}
                    (true, 1) => writeln!(self.text, "    in {call}")?,
                    (true, _) => writeln!(self.text, "    in {call} ({times} times)")?,
                }
            }
        }
        if stack.is_cut || calls > CALLS {
            writeln!(self.text, "    (the outer calls are left out)")?;
        } else if calls == 0 && !stack.calls.is_empty() {
            writeln!(
                self.text,
                "    (its calls are inlined, and have no debug information)"
            )?;
        }
        Ok(())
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
