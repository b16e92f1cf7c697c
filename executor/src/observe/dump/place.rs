//! The text that says where a task waits.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::gather::Task;
use crate::frame::trace::{Stack, Trace};
use crate::observe::Counted;
use crate::observe::symbols::Symbols;
use crate::sync::Arc;

/// The most chains of coroutines, chains of awaits, and calls in one chain or stack.
const CHAINS: usize = 16;
const AWAITS: usize = 4;
const CALLS: usize = 32;

#[derive(PartialEq)]
pub(super) struct Place {
    pub(super) text: Arc<str>,
    /// What tasks have in common if they differ only in the depth of a recursion.
    pub(super) outline: Arc<str>,
}

/// Gives each task that has a trace its place.
pub(super) fn name_places(tasks: &mut [Task], symbols: &mut Symbols) {
    let mut places = HashMap::new();
    // One that was running has answered from wherever it stopped afterwards.
    for task in tasks.iter_mut().filter(|it| !it.state.is_running()) {
        task.place = task.trace.as_ref().map(|trace| {
            let place = places.entry(Arc::as_ptr(trace)).or_insert_with(|| {
                let [text, outline] = [trace, &trace.outline()].map(|trace| {
                    let mut text = String::new();
                    write_trace(&mut text, trace, symbols).expect("a string takes any text");
                    text.into()
                });
                Arc::new(Place { text, outline })
            });
            place.clone()
        });
    }
}

fn write_trace(text: &mut String, trace: &Trace, symbols: &mut Symbols) -> fmt::Result {
    (trace.chains.iter().take(CHAINS)).try_for_each(|chain| writeln!(text, "{chain}"))?;
    if let more @ 1.. = trace.chains.len().saturating_sub(CHAINS) {
        writeln!(text, "({})", Counted(more, "more chain"))?;
    }
    let awaits = symbols.awaits(trace);
    for (index, chain) in awaits.iter().take(AWAITS).enumerate() {
        for (depth, call) in chain.iter().take(CALLS).enumerate() {
            writeln!(
                text,
                "{}in {call}",
                if index > 0 && depth == 0 { "and " } else { "" }
            )?;
        }
        if chain.len() > CALLS {
            writeln!(text, "(the outer calls are left out)")?;
        }
    }
    if let more @ 1.. = awaits.len().saturating_sub(AWAITS) {
        writeln!(text, "({})", Counted(more, "more await"))?;
    }
    write_stack(text, &trace.stack, symbols)
}

fn write_stack(text: &mut String, stack: &Stack, symbols: &mut Symbols) -> fmt::Result {
    let mut calls = 0;
    for &(address, times) in &stack.calls {
        for call in symbols.calls_at(address) {
            calls += 1;
            match (calls <= CALLS, times) {
                (false, _) => {}
                (true, 1) => writeln!(text, "in {call}")?,
                (true, _) => writeln!(text, "in {call} ({times} times)")?,
            }
        }
    }
    if stack.is_cut || calls > CALLS {
        writeln!(text, "(the outer calls are left out)")?;
    } else if calls == 0 && !stack.calls.is_empty() {
        writeln!(
            text,
            "(its calls are inlined, and have no debug information)"
        )?;
    }
    Ok(())
}
