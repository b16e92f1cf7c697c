//! One worker's reactor: a current-thread tokio runtime, as something to park in.
//!
//! dunlin's jobs run *outside* its `Runtime::block_on`, which is entered only to poll for events or
//! to park. So any thread can drive the reactor of a worker that is stuck in a job. The reactor's
//! own tasks run while it is driven.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use super::census::Census;
use super::hold::Hold;
use super::{Entered, Signal};
use crate::job::ignore_panic;

pub(crate) struct Reactor {
    /// Locked by the thread that drives the reactor, and emptied when it stops.
    runtime: Mutex<Option<Runtime>>,
    is_stopping: AtomicBool,
    pub(crate) handle: Handle,
    pub(crate) hold: Arc<Hold>,
    pub(super) census: Census,
}

impl Reactor {
    pub(crate) fn start(builder: &mut Builder) -> io::Result<Self> {
        let runtime = builder.enable_all().build().map_err(|cause| {
            let limit =
                "each worker needs a few descriptors: see the limit on open files (`ulimit -n`)";
            let message = format!("cannot start a reactor: {cause}; {limit}");
            io::Error::new(cause.kind(), message)
        })?;
        Ok(Self {
            handle: runtime.handle().clone(),
            hold: Arc::default(),
            census: Census::new(runtime.metrics()),
            runtime: Mutex::new(Some(runtime)),
            is_stopping: AtomicBool::new(false),
        })
    }

    /// Serves events and tokio's tasks until `signal` is notified. With no signal, it runs one batch
    /// of tasks and polls for events once. Once one of the tasks has been seen to spawn, they see
    /// `current()` as their runtime, if it is `Some`.
    ///
    /// Returns false at once if another thread drives the reactor, or if it is stopping.
    pub(super) fn try_drive<'a>(
        &self,
        signal: Option<&Signal>,
        current: impl FnOnce() -> Option<&'a Handle>,
    ) -> bool {
        let runtime = match self.runtime.try_lock() {
            Ok(runtime) => runtime,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        let Some(runtime) = runtime.as_ref().filter(|_| !self.is_stopping.load(Relaxed)) else {
            return false;
        };
        let mut has_yielded = false;
        let until = poll_fn(|cx| match signal {
            Some(signal) => signal.poll(cx),
            None if std::mem::replace(&mut has_yielded, true) => Poll::Ready(()),
            None => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        });
        self.census.begin_batch();
        let current = self.census.has_spawner().then(current).flatten();
        // A foreign waker may panic inside the driver, and that must not end the thread.
        ignore_panic(|| {
            runtime.block_on(async {
                let _current = current.map(Entered::new);
                until.await;
            })
        });
        self.census.end_batch();
        self.hold.end();
        true
    }

    /// For whoever finds the thread that drives this reactor stalled. Returns whether a hold begins.
    /// The caller must then end the drive through its signal, for the hold lasts until a drive ends.
    pub(super) fn note_stall(&self) -> bool {
        let begins = !self.hold.is_on() && self.handle.metrics().num_alive_tasks() > 0;
        if begins {
            self.hold.begin();
        }
        begins
    }

    /// Keeps every thread from driving the reactor again. One that is parked in it must be woken.
    pub(super) fn begin_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Drops tokio's tasks and drivers, and waits for its blocking jobs.
    pub(crate) fn stop(&self) {
        self.stop_within(None);
    }

    /// As `stop`, but waits no longer than `patience`.
    pub(crate) fn stop_within(&self, patience: Option<Duration>) {
        let runtime = self.runtime.lock();
        let runtime = runtime.unwrap_or_else(PoisonError::into_inner).take();
        ignore_panic(|| match (runtime, patience) {
            (Some(runtime), Some(patience)) => runtime.shutdown_timeout(patience),
            (runtime, _) => drop(runtime),
        });
    }
}

impl Drop for Reactor {
    /// A runtime is still here only if its worker never started. This thread may not be allowed
    /// to block.
    fn drop(&mut self) {
        let unused = self.runtime.get_mut().ok().and_then(Option::take);
        unused.into_iter().for_each(Runtime::shutdown_background);
    }
}
