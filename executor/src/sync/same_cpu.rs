//! Has a sleeping thread wake on the CPU that the caller is about to leave.
//!
//! The kernel would wake it on an idle one, which takes several times as long as a switch:
//! `seeds/small-test`.

use super::OsThread;

/// Until it is dropped, the thread may use only that CPU.
#[cfg(all(target_os = "linux", not(dunlin_loom)))]
pub(crate) struct SameCpu(rustix::process::Pid, Box<rustix::thread::CpuSet>);

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
impl SameCpu {
    /// `None` if the thread may not use this CPU, or if the system refuses.
    pub(crate) fn bring(thread: OsThread) -> Option<Self> {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

        let (id, cpu) = (
            rustix::process::Pid::from_raw(thread.id()? as i32)?,
            sched_getcpu(),
        );
        let (allowed, mut only) = (sched_getaffinity(Some(id)).ok()?, CpuSet::new());
        (cpu < CpuSet::MAX_CPU && allowed.is_set(cpu) && allowed.count() > 1).then_some(())?;
        only.set(cpu);
        sched_setaffinity(Some(id), &only).ok()?;
        Some(Self(id, Box::new(allowed)))
    }

    /// For a new thread, which has inherited the limit, to call first.
    pub(crate) fn undo_in_child(&self) -> impl FnOnce() + Send + use<> {
        let allowed = *self.1;
        move || _ = rustix::thread::sched_setaffinity(None, &allowed)
    }
}

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
impl Drop for SameCpu {
    fn drop(&mut self) {
        _ = rustix::thread::sched_setaffinity(Some(self.0), &self.1);
    }
}

#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
pub(crate) enum SameCpu {}

#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
impl SameCpu {
    pub(crate) fn bring(_: OsThread) -> Option<Self> {
        None
    }

    pub(crate) fn undo_in_child(&self) -> fn() {
        match *self {}
    }
}
