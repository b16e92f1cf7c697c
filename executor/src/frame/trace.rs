//! The names of the coroutines in a suspended chain, for task dumps.

use std::cell::RefCell;
use std::{fmt, iter};

use super::header::{FramePtr, Vtable};
use super::owner::Owner;

/// A long chain shows this many names at each end.
const SHOWN: usize = 8;

crate::thread_local! {
    /// `Some` during a capture.
    static RECORDED: RefCell<Option<Vec<Chain>>> = const { RefCell::new(None) };
}

/// The coroutines from a root to the frame that it is waiting in. It displays as one line.
#[derive(Clone, Debug)]
pub(crate) struct Chain {
    /// Outermost first.
    names: Vec<String>,
    /// How many are left out after the first `SHOWN`.
    omitted: usize,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.names.iter().enumerate() {
            if index == SHOWN && self.omitted > 0 {
                write!(f, " -> ({} more)", self.omitted)?;
            }
            write!(f, "{}{name}", if index == 0 { "" } else { " -> " })?;
        }
        Ok(())
    }
}

/// Calls `poll`, and returns the chain of each root that returned `Pending` on this thread meanwhile.
/// A root comes before the roots that its frames polled.
pub(crate) fn capture<R>(poll: impl FnOnce() -> R) -> (R, Vec<Chain>) {
    struct Restore(Option<Vec<Chain>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            RECORDED.with(|recorded| recorded.replace(self.0.take()));
        }
    }

    let _outer = Restore(RECORDED.with(|recorded| recorded.replace(Some(Vec::new()))));
    let result = poll();
    let mut chains = RECORDED.with(RefCell::take).unwrap_or_default();
    chains.reverse();
    (result, chains)
}

/// Whether a capture is running on this thread.
#[allow(dead_code, reason = "only some features poll with other thread-locals")]
#[inline(always)]
pub(crate) fn is_capturing(barrier: crate::tls::Barrier) -> bool {
    (RECORDED.try_with_plain(barrier, |recorded| recorded.borrow().is_some())).unwrap_or(false)
}

/// Adds what a capture with other thread-locals has returned to the one that is running.
#[allow(dead_code, reason = "only some features poll with other thread-locals")]
#[cold]
pub(crate) fn relay(chains: Vec<Chain>) {
    RECORDED.with_borrow_mut(|recorded| {
        if let Some(recorded) = recorded {
            recorded.extend(chains.into_iter().rev());
        }
    });
}

/// Notes the chain of a root that is about to return `Pending`, if a capture is running.
#[inline(never)]
pub(super) fn record(root: &mut Owner) {
    let _ = RECORDED.try_with_plain(crate::tls::barrier(), |recorded| {
        if let Some(chains) = &mut *recorded.borrow_mut() {
            chains.push(describe(root));
        }
    });
}

#[cold]
fn describe(root: &mut Owner) -> Chain {
    let outermost = root.live();
    let innermost = root.header().leaf.get().unwrap_or(outermost);
    // SAFETY: each of these frames is in the chain, which is ours (rule 2 in `header`).
    let header = |frame: FramePtr| unsafe { frame.header() };
    let outwards = iter::successors(Some(innermost), |&frame| {
        header(frame).parent.get().filter(|_| frame != outermost)
    });
    let omitted = outwards.clone().count().saturating_sub(2 * SHOWN);
    let mut names: Vec<_> = outwards
        .enumerate()
        .filter(|(index, _)| !(SHOWN..SHOWN + omitted).contains(index))
        .map(|(_, frame)| name(header(frame).vtable))
        .collect();
    names.reverse();
    Chain { names, omitted }
}

/// The path of a coroutine, without the lifetimes that the macro has added.
pub(super) fn name(vtable: &Vtable) -> String {
    let path = (vtable.name)().trim_end_matches("::{{closure}}");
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
        let (_, chains) = capture(|| (&mut frame).now_or_never());
        let shorten = |line: String| line.replace("dunlin::frame::trace::tests::", "");
        chains.iter().map(|c| shorten(c.to_string())).collect()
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
