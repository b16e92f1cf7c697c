//! tokio's I/O and timer drivers, as something that a worker can park in.
//!
//! Each worker has a current-thread tokio runtime. dunlin's tasks run *outside* its
//! `Runtime::block_on`, which is entered only to poll for events or to park, so any thread can turn
//! the reactor of a worker that is stuck in a task. Tasks from `tokio::spawn` run during a turn.

mod signal;
mod spread;

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError, TryLockError};
use std::task::{Context, Poll, Waker};

use tokio::runtime::{Builder, EnterGuard, Handle, Runtime, RuntimeMetrics};
use tokio::task::coop;

pub(crate) use signal::Signal;
pub(crate) use spread::Reactors;

use crate::job::contain;

pub(crate) struct Reactor {
    /// `None` under loom, which cannot see into tokio.
    handle: Option<Handle>,
    /// `None` if the application turns the drivers.
    own: Option<Own>,
}

struct Own {
    /// Locked by the thread that turns the reactor, and emptied at shutdown.
    runtime: Mutex<Option<Runtime>>,
    metrics: RuntimeMetrics,
}

impl Reactor {
    pub(crate) fn start(builder: &mut Builder) -> io::Result<Self> {
        let runtime = builder.enable_all().build()?;
        let (handle, metrics) = (Some(runtime.handle().clone()), runtime.metrics());
        let runtime = Mutex::new(Some(runtime));
        let own = Some(Own { runtime, metrics });
        Ok(Self { handle, own })
    }

    /// A reactor that somebody else turns, or none at all.
    pub(crate) fn borrowed(handle: Option<Handle>) -> Self {
        Self { handle, own: None }
    }

    pub(crate) fn handle(&self) -> Option<&Handle> {
        self.handle.as_ref()
    }

    pub(crate) fn is_own(&self) -> bool {
        self.own.is_some()
    }

    pub(crate) fn enter(&self) -> Option<EnterGuard<'_>> {
        self.handle.as_ref().map(Handle::enter)
    }

    /// As `enter`, but does nothing in a thread-local's destructor that runs after tokio's, where
    /// the panic would abort the process.
    pub(crate) fn try_enter(&self) -> Option<EnterGuard<'_>> {
        let is_too_late =
            Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
        if is_too_late { None } else { self.enter() }
    }

    /// Repeats `step` in tokio's context until it breaks. Each step gets a fresh cooperative budget,
    /// as a poll does on tokio, so that tokio's resources yield when they would there.
    #[inline(always)]
    pub(crate) fn repeat<B>(&self, mut step: impl FnMut() -> ControlFlow<B>) -> B {
        let mut steps = || {
            let mut cx = Context::from_waker(Waker::noop());
            loop {
                // Dropped with no progress reported, this puts the budget back to what it is now.
                let _refill = coop::poll_proceed(&mut cx);
                if let ControlFlow::Break(reason) = step() {
                    return reason;
                }
            }
        };
        // Behind a reference, so that the loop is compiled once.
        let steps: &mut dyn FnMut() -> B = &mut steps;
        match &self.handle {
            Some(handle) => handle.block_on(async { steps() }),
            None => steps(),
        }
    }

    /// Runs a batch of tokio's tasks and polls for events, without waiting for any.
    pub(crate) fn turn(&self) {
        let mut yielded = false;
        self.try_drive(poll_fn(|cx| {
            if std::mem::replace(&mut yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        }));
    }

    /// Serves events and tokio's tasks until `signal` is notified. Returns false at once if the
    /// reactor is not this thread's to turn.
    #[must_use]
    pub(crate) fn try_park(&self, signal: &Signal) -> bool {
        self.try_drive(poll_fn(|cx| signal.poll(cx)))
    }

    /// Drops tokio's tasks and drivers, and waits for its blocking jobs.
    pub(crate) fn stop(&self) {
        if let Some(own) = &self.own {
            let runtime = own
                .runtime
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take();
            contain(|| drop(runtime));
        }
    }

    fn tokio_tasks(&self) -> usize {
        self.own
            .as_ref()
            .map_or(0, |own| own.metrics.num_alive_tasks())
    }

    fn try_drive(&self, until: impl Future<Output = ()>) -> bool {
        let runtime = match self.own.as_ref().map(|own| own.runtime.try_lock()) {
            Some(Ok(runtime)) => runtime,
            Some(Err(TryLockError::Poisoned(poisoned))) => poisoned.into_inner(),
            Some(Err(TryLockError::WouldBlock)) | None => return false,
        };
        // A foreign waker may panic inside the driver, and that must not end the worker.
        runtime
            .as_ref()
            .inspect(|runtime| contain(|| runtime.block_on(until)))
            .is_some()
    }
}

impl Drop for Reactor {
    /// A runtime is still here only if its worker never started. This thread may not be allowed
    /// to block.
    fn drop(&mut self) {
        let unused = self
            .own
            .take()
            .and_then(|own| own.runtime.into_inner().ok()?);
        unused.into_iter().for_each(Runtime::shutdown_background);
    }
}
