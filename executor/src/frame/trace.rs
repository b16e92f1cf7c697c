//! Where a poll suspends: the coroutines of each chain, a task's awaits, and a green thread's stack.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;

use super::header::{FramePtr, Vtable};
use super::owner::Owner;

/// A long chain shows this many names at each end.
const SHOWN: usize = 8;

crate::thread_local! {
    /// `Some` during a capture.
    static RECORDED: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// What one poll has shown.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Trace {
    /// Each distinct one. A root comes before the roots that its frames polled.
    pub(crate) chains: Vec<Chain>,
    /// Each distinct place at which a task has asked for a wake, the latest last.
    pub(crate) awaits: Vec<Stack>,
    pub(crate) stack: Stack,
    /// The work is running on a thread of its own, where the poll could not see it.
    pub(crate) is_away: bool,
}

/// The coroutines from a root to the frame that it is waiting in. It displays as one line.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Chain {
    /// Outermost first, and not yet tidied.
    names: Vec<&'static str>,
    /// How many are left out after the first `SHOWN`.
    omitted: usize,
}

/// The calls that have led to one place.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stack {
    /// Each distinct return address, innermost first, and how often it is on the stack.
    pub(crate) calls: Vec<(usize, usize)>,
    /// The outer calls are missing.
    pub(crate) is_cut: bool,
}

impl Trace {
    /// What it shares with the traces that differ from it only in how often a call is repeated.
    pub(crate) fn outline(&self) -> Self {
        let outline = |chain: &Chain| Chain {
            names: distinct(chain.names.clone()),
            omitted: 0,
        };
        let once_each = |stack: &Stack| Stack {
            calls: stack.calls.iter().map(|call| (call.0, 1)).collect(),
            is_cut: stack.is_cut,
        };
        Self {
            chains: distinct(self.chains.iter().map(outline).collect()),
            awaits: distinct(self.awaits.iter().map(once_each).collect()),
            stack: once_each(&self.stack),
            is_away: self.is_away,
        }
    }

    pub(crate) fn add_await(&mut self, stack: Stack) {
        self.awaits.retain(|earlier| *earlier != stack);
        self.awaits.push(stack);
    }
}

/// Keeps the first of each.
fn distinct<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    items.dedup();
    if items.len() > 2 {
        let mut seen = HashSet::new();
        items.retain(|item| seen.insert(item.clone()));
    }
    items
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.names.iter().enumerate() {
            if index == SHOWN && self.omitted > 0 {
                write!(f, " -> ({} more)", self.omitted)?;
            }
            write!(f, "{}{}", if index == 0 { "" } else { " -> " }, tidy(name))?;
        }
        Ok(())
    }
}

/// Calls `poll`, and returns what was noted on this thread meanwhile, such as the chain of each root
/// that returned `Pending`. Nothing is noted on a thread that is exiting and has destroyed the record.
pub(crate) fn capture<R>(poll: impl FnOnce() -> R) -> (R, Trace) {
    fn exchange(new: Option<Trace>) -> Option<Trace> {
        RECORDED.try_with(|recorded| recorded.replace(new)).ok()?
    }

    let _outer = scopeguard::guard(exchange(Some(Trace::default())), |it| _ = exchange(it));
    let result = poll();
    let mut trace = exchange(None).unwrap_or_default();
    trace.chains.reverse();
    trace.chains = distinct(trace.chains);
    (result, trace)
}

/// Whether a capture is running on this thread.
#[inline(always)]
pub(crate) fn is_capturing(barrier: crate::tls::Barrier) -> bool {
    (RECORDED.try_with_plain(barrier, |recorded| recorded.borrow().is_some())).unwrap_or(false)
}

/// Adds what a capture with other thread-locals has returned to the one that is running.
#[cold]
pub(crate) fn relay(theirs: Trace) {
    note(|trace| {
        trace.chains.extend(theirs.chains.into_iter().rev());
        trace.stack = theirs.stack;
    });
}

/// Calls `add` if a capture is running.
#[inline(never)]
pub(crate) fn note(add: impl FnOnce(&mut Trace)) {
    let _ = RECORDED.try_with_plain(crate::tls::barrier(), |recorded| {
        if let Some(trace) = &mut *recorded.borrow_mut() {
            add(trace);
        }
    });
}

/// Notes the chain of a root that is about to return `Pending`.
#[inline(always)]
pub(super) fn record(root: &mut Owner) {
    note(|trace| trace.chains.push(describe(root)));
}

/// It may run on a green thread's stack, of which iterators would take much in a debug build.
#[cold]
fn describe(root: &mut Owner) -> Chain {
    let outermost = root.live();
    let innermost = root.header().leaf.get().unwrap_or(outermost);
    // SAFETY: each of these frames is in the chain, which is ours (rule 2 in `header`).
    let header = |frame: FramePtr| unsafe { frame.header() };
    let (mut names, mut omitted, mut next) = (Vec::with_capacity(4), 0, Some(innermost));
    while let Some(frame) = next {
        if names.len() == 2 * SHOWN {
            names.remove(SHOWN);
            omitted += 1;
        }
        names.push((header(frame).vtable.name)());
        next = header(frame).parent.get().filter(|_| frame != outermost);
    }
    names.reverse();
    Chain { names, omitted }
}

/// The path of a coroutine.
pub(super) fn name(vtable: &Vtable) -> String {
    tidy((vtable.name)())
}

/// Takes out what the macro has added to a path.
fn tidy(path: &str) -> String {
    let path = path.trim_end_matches("::{{closure}}");
    path.replace("'_, ", "").replace("<'_>", "")
}

#[cfg(all(test, not(dunlin_loom)))]
#[allow(
    unused_imports,
    reason = "inside this crate, lints see into its macros"
)]
mod tests {
    use futures_util::FutureExt;

    use super::capture;
    use crate::Frame;

    #[dunlin::coroutine]
    async fn outer(depth: u32) {
        inner(depth).await;
    }

    #[dunlin::coroutine]
    async fn inner(depth: u32) {
        match depth {
            1 => std::future::pending().await,
            _ => inner(depth - 1).await,
        }
    }

    fn lines(mut frame: Frame<'_, ()>) -> Vec<String> {
        assert_eq!((&mut frame).now_or_never(), None);
        let (_, trace) = capture(|| (&mut frame).now_or_never());
        let shorten = |line: String| line.replace("dunlin::frame::trace::tests::", "");
        trace
            .chains
            .iter()
            .map(|c| shorten(c.to_string()))
            .collect()
    }

    #[test]
    fn a_chain_is_named_outermost_first() {
        assert_eq!(lines(outer(2)), ["outer -> inner -> inner"]);
    }

    #[test]
    fn a_long_chain_is_shortened() {
        let (head, tail) = (" -> inner".repeat(7), " -> inner".repeat(8));
        let expected = format!("outer{head} -> (985 more){tail}");
        assert_eq!(lines(outer(1000)), [expected]);
    }

    #[test]
    fn a_wrapped_frame_is_a_chain_of_its_own() {
        #[dunlin::coroutine]
        async fn wrapper() {
            outer(1).fuse().await;
        }
        let lines = lines(wrapper());
        assert!(lines[0].ends_with("::wrapper"), "{lines:?}");
        assert_eq!(lines[1..], ["outer -> inner"]);
    }
}
