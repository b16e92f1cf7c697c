//! Sets the CPU affinity of workers' threads, and clears it for the threads that they start.

use std::cell::Cell;

use core_affinity::CoreId;

crate::thread_local! {
    /// The worker whose CPU one of tokio's threads is pinned to.
    static FOLLOWED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The CPUs that the thread which built the runtime may use.
#[derive(Clone)]
pub(crate) struct AllowedCpus(Vec<CoreId>);

impl AllowedCpus {
    pub(crate) fn allowed() -> Option<Self> {
        core_affinity::get_core_ids()
            .filter(|cpus| !cpus.is_empty())
            .map(Self)
    }

    pub(crate) fn pin_worker(&self, index: usize) {
        let cpu = self.0[index % self.0.len()];
        if !core_affinity::set_for_current(cpu) {
            tracing::warn!(
                worker = index,
                cpu = cpu.id,
                "the system refused to pin a worker"
            );
        }
    }

    /// For one of tokio's threads, before it runs `worker`, or something else. It mostly stays with
    /// one worker, so this seldom makes a system call.
    pub(crate) fn follow(&self, worker: Option<usize>) {
        if FOLLOWED.replace(worker) != worker {
            worker.map_or_else(|| self.unpin(), |worker| self.pin_worker(worker));
        }
    }

    /// Undoes the pinning that this thread inherited from a worker.
    #[cfg(target_os = "linux")]
    pub(crate) fn unpin(&self) {
        let mut set = rustix::thread::CpuSet::new();
        self.0.iter().for_each(|cpu| set.set(cpu.id));
        _ = rustix::thread::sched_setaffinity(None, &set);
    }

    /// On macOS and Windows, a new thread does not inherit its parent's pinning.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn unpin(&self) {}
}
