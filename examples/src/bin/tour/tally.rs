//! Counters that each thread keeps for itself, so that counting contends for nothing.

use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

dunlin::thread_local! {
    pub(crate) static TALLY: Arc<Tally> = Tally::enrol();
}

/// Every thread's tally, for the report. A worker has several if other threads stood in for it.
static ALL: Mutex<Vec<Arc<Tally>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Files,
    Lines,
    Bytes,
    Frames,
    Moved,
    Skipped,
    Unreadable,
}

const COUNTS: usize = Count::Unreadable as usize + 1;

/// One thread's counters, on cache lines of their own.
#[repr(align(128))]
pub(crate) struct Tally {
    worker: Option<usize>,
    counts: [AtomicU64; COUNTS],
}

impl Tally {
    fn enrol() -> Arc<Self> {
        let worker = dunlin::runtime::worker_index();
        let tally = Arc::new(Self {
            worker,
            counts: Default::default(),
        });
        ALL.lock().unwrap().push(tally.clone());
        tally
    }

    /// Only the owning thread writes, so a load and a store will do. A frame that kept using its
    /// old thread's tally after a move would lose counts here.
    pub(crate) fn add(&self, count: Count, amount: usize) {
        let counter = &self.counts[count as usize];
        counter.store(counter.load(Relaxed) + amount as u64, Relaxed);
    }
}

/// A sum of tallies.
#[derive(Clone, Copy)]
pub(crate) struct Counts([u64; COUNTS]);

impl Index<Count> for Counts {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

/// Sums the tallies of the threads whose worker index is `wanted`.
pub(crate) fn sum(wanted: impl Fn(Option<usize>) -> bool) -> Counts {
    let all = ALL.lock().unwrap();
    let tallies = || all.iter().filter(|tally| wanted(tally.worker));
    Counts(std::array::from_fn(|count| {
        tallies()
            .map(|tally| tally.counts[count].load(Relaxed))
            .sum()
    }))
}
