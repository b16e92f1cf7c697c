//! Records where a poll suspends. No frame reports to it yet.

pub(crate) type Chain = String;

pub(crate) fn capture<R>(poll: impl FnOnce() -> R) -> (R, Vec<Chain>) {
    (poll(), Vec::new())
}
