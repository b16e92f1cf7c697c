//! Keeps count of values, operations and faults.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

const TOKENS_PER_ROUND: usize = 1 << 17;

/// Its counters are relaxed, so that they order nothing that dunlin should have ordered.
pub(crate) struct Ledger {
    /// How often each of this round's tokens has dropped.
    drops: Box<[AtomicU8]>,
    made: AtomicUsize,
    operations: AtomicU64,
    faults: AtomicU64,
}

/// A value that must drop exactly once before its round ends.
pub(crate) struct Token(pub(crate) Arc<Ledger>, usize);

impl Ledger {
    pub(crate) fn new() -> Self {
        Self {
            drops: (0..TOKENS_PER_ROUND).map(|_| AtomicU8::new(0)).collect(),
            made: AtomicUsize::new(0),
            operations: AtomicU64::new(0),
            faults: AtomicU64::new(0),
        }
    }

    pub(crate) fn token(self: &Arc<Self>) -> Token {
        Token(self.clone(), self.made.fetch_add(1, Relaxed))
    }

    /// Checks the round's tokens, and starts a new round.
    pub(crate) fn audit(&self) {
        for (token, drops) in self.drops[..self.made.swap(0, Relaxed)].iter().enumerate() {
            match drops.swap(0, Relaxed) {
                1 => {}
                times => self.fault(&format!("value {token} dropped {times} times")),
            }
        }
    }

    pub(crate) fn count_operation(&self) {
        self.operations.fetch_add(1, Relaxed);
    }

    pub(crate) fn fault(&self, what: &str) {
        eprintln!("fault: {what}");
        self.faults.fetch_add(1, Relaxed);
    }

    pub(crate) fn operations(&self) -> u64 {
        self.operations.load(Relaxed)
    }

    pub(crate) fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }
}

impl Token {
    pub(crate) fn another(&self) -> Self {
        self.0.token()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.drops[self.1].fetch_add(1, Relaxed);
    }
}
