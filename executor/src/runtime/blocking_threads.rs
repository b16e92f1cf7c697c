//! Counts the threads of tokio's blocking pools, which its stable interface does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct BlockingThreads {
    pub(super) of_reactors: ThreadCount,
    /// With the pool's workers, which tokio starts as blocking threads.
    pub(super) of_pool: ThreadCount,
}

#[derive(Default)]
pub(super) struct ThreadCount(Arc<AtomicUsize>);

impl BlockingThreads {
    pub(super) fn count(&self, pool_workers: usize) -> usize {
        let of_pool = self.of_pool.0.load(Relaxed).saturating_sub(pool_workers);
        self.of_reactors.0.load(Relaxed) + of_pool
    }
}

impl ThreadCount {
    /// For each thread to call: with true as it starts, and false as it stops.
    pub(super) fn hook(&self) -> impl Fn(bool) + Clone + use<> {
        let count = self.0.clone();
        move |is_start| match is_start {
            true => _ = count.fetch_add(1, Relaxed),
            false => _ = count.fetch_sub(1, Relaxed),
        }
    }
}
