//! Starts, enters, drives and stops a runtime's one tokio.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};
use scopeguard::{defer, guard};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::Notify;

use super::budget::{self, Budgets};
use super::helpers::Helpers;
use super::slices::RunSlice;
use super::{Cores, Entered};
use crate::job::ignore_panic;
use crate::sync::{Arc, Signal, Weak};

type NewRunner = dyn Fn() -> Option<Box<RunSlice>> + Send + Sync;

#[cfg(dunlin_loom)]
pub(crate) type ModelledCalls = Arc<dyn Fn(super::Call) + Send + Sync>;

/// Under loom it never starts.
#[derive(Default)]
pub(crate) struct Tokio {
    pub(crate) cores: Cores,
    /// Those that it has started, for its cores and for blocking jobs.
    threads: AtomicUsize,
    handle: OnceLock<Handle>,
    /// `None` if it is the application's, and once it has stopped. Whoever drives it holds the lock.
    runtime: Mutex<Option<Runtime>>,
    is_borrowed: AtomicBool,
    is_stopping: AtomicBool,
    /// The task of `wake_parked_core` has yet to run.
    is_waking_core: AtomicBool,
    driver_left: Notify,
    stop: Notify,
    helpers: Helpers,
    slice_runner: OnceLock<(Weak<Self>, Box<NewRunner>)>,
    /// Takes the place of tokio's threads in a model.
    #[cfg(dunlin_loom)]
    pub(crate) modelled_calls: OnceLock<ModelledCalls>,
}

impl Tokio {
    pub(crate) fn new(cores: Cores) -> Arc<Self> {
        let mut tokio = Self::default();
        tokio.cores = cores;
        Arc::new(tokio)
    }

    /// Uses the application's runtime.
    pub(crate) fn borrow(&self, handle: Handle) {
        self.is_borrowed.store(true, Relaxed);
        self.handle.get_or_init(|| handle);
    }

    /// Each thread that `builder` starts must call `thread_starts` first, and `thread_stops` last.
    pub(crate) fn start(&self, builder: &mut Builder) -> io::Result<()> {
        // tokio panics when the system refuses it a thread.
        let built = catch_unwind(AssertUnwindSafe(|| builder.enable_all().build()))
            .unwrap_or_else(|_| Err(io::Error::other("the system refused a thread")));
        let runtime = built.map_err(|cause| {
            let limits = "see the limits on threads (`ulimit -u`) and open files (`ulimit -n`)";
            io::Error::new(
                cause.kind(),
                format!("cannot start tokio: {cause}; {limits}"),
            )
        })?;
        self.handle.get_or_init(|| runtime.handle().clone());
        *self.runtime.lock().unwrap_or_else(PoisonError::into_inner) = Some(runtime);
        Ok(())
    }

    pub(crate) fn thread_starts(&self) {
        self.threads.fetch_add(1, Relaxed);
        Budgets::learn(&Handle::current());
    }

    pub(crate) fn thread_stops(&self) {
        self.threads.fetch_sub(1, Relaxed);
    }

    /// The threads for blocking jobs, busy or idle. Those of the application's tokio are unknown.
    pub(crate) fn blocking_threads(&self) -> usize {
        let for_cores = self.cores.all.len() * usize::from(self.cores.has_lifo);
        self.threads.load(Relaxed).saturating_sub(for_cores)
    }

    /// Each task that runs slices keeps one result of `new_runner`.
    pub(crate) fn run_slices_with(
        self: &Arc<Self>,
        new_runner: impl Fn() -> Option<Box<RunSlice>> + Send + Sync + 'static,
    ) {
        (self.slice_runner).get_or_init(|| (Arc::downgrade(self), Box::new(new_runner)));
    }

    pub(super) fn slice_runner(&self) -> Option<(Arc<Self>, Box<RunSlice>)> {
        let (this, runner) = self.slice_runner.get()?;
        this.upgrade().zip(runner())
    }

    #[inline]
    pub(crate) fn handle(&self) -> Option<&Handle> {
        self.handle.get()
    }

    pub(crate) fn enter(&self) -> Option<Entered> {
        Entered::try_new(self.handle()?)
    }

    /// The application's and its libraries' tasks.
    pub(crate) fn count_tasks(&self) -> usize {
        let all = || self.handle().map_or(0, |it| it.metrics().num_alive_tasks());
        self.helpers.subtract_from(all)
    }

    /// Returns false if tokio has stopped.
    pub(super) fn spawn_helper(&self, future: impl Future<Output = ()> + Send + 'static) -> bool {
        // A hook may run before `start` has returned.
        let current = || Handle::try_current().ok();
        match self.handle() {
            Some(tokio) => Some(self.helpers.spawn(tokio, future)),
            None => current().map(|tokio| self.helpers.spawn(&tokio, future)),
        }
        .is_some_and(|task| !task.is_finished())
    }

    /// If tokio's I/O thread is stuck in a task, nobody polls for I/O. This spawns an empty task, so
    /// that another thread takes over. A core that is only busy shows that by running it.
    ///
    /// Test: `a_spawn_has_a_parked_core_take_over_the_drivers`.
    pub(crate) fn wake_parked_core(self: &Arc<Self>) {
        let is_multi_thread = |it: &Handle| it.runtime_flavor() == RuntimeFlavor::MultiThread;
        if self.handle().is_some_and(is_multi_thread) && !self.is_waking_core.swap(true, Relaxed) {
            let this = self.clone();
            self.spawn_helper(async move {
                this.is_waking_core.store(false, Relaxed);
                this.cores.attach();
            });
        }
    }

    /// Has `waker` woken when tokio drops its tasks. Returns false if that has happened, or if
    /// tokio is the application's.
    pub(crate) fn wake_at_stop(&self, waker: &Waker) -> bool {
        let waker = guard(waker.clone(), Waker::wake);
        !self.is_borrowed.load(Relaxed)
            && self.spawn_helper(async move {
                let _waker = waker;
                std::future::pending::<()>().await;
            })
    }

    /// For a thread that is not tokio's: repeats `step` in tokio's context until it breaks. Each
    /// step gets the whole budget, as a poll does on tokio.
    #[inline(always)]
    pub(crate) fn repeat<B>(&self, mut step: impl FnMut() -> ControlFlow<B>) -> B {
        let mut steps = || {
            let whole = &Budgets::get().whole;
            loop {
                if let ControlFlow::Break(reason) = step() {
                    return reason;
                }
                whole.restore();
            }
        };
        // Behind a reference, so that the loop is compiled once.
        let steps: &mut dyn FnMut() -> B = &mut steps;
        match self.handle() {
            Some(handle) => handle.block_on(async { steps() }),
            None => steps(),
        }
    }

    /// Runs `future` on this thread, while others run the tasks.
    pub(crate) fn block_on<F: Future>(&self, future: Pin<&mut F>) -> F::Output {
        #[cfg(dunlin_loom)]
        return loom::future::block_on(future);
        #[cfg(not(dunlin_loom))]
        (self.handle().expect("only loom has no tokio")).block_on(future)
    }

    /// Drops tokio's tasks and drivers, and waits for its threads, but no longer than `patience`.
    /// A call of `try_drive` in progress must be woken.
    pub(crate) fn stop(&self, patience: Option<Duration>) {
        self.begin_stop();
        let runtime = (self.runtime.lock())
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        self.driver_left.notify_waiters();
        ignore_panic(|| match (runtime, patience) {
            (Some(runtime), Some(patience)) => runtime.shutdown_timeout(patience),
            (runtime, _) => drop(runtime),
        });
    }

    /// Keeps every thread from driving tokio again.
    pub(crate) fn begin_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.want_spares(usize::MAX);
        self.stop.notify_waiters();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Ready once `begin_stop` has been called.
    pub(crate) async fn stopping(&self) {
        let stop = self.stop.notified();
        if !self.is_stopping() {
            stop.await;
        }
    }
}

/// For a current-thread tokio, which runs only while some thread drives it.
impl Tokio {
    /// Runs `future`, and tokio with it unless another thread does that. `on_drive` is called
    /// before this thread runs any task.
    ///
    /// tokio would choose among the callers itself, but does not tell them which it has chosen.
    pub(crate) fn drive<F: Future>(
        &self,
        mut future: Pin<&mut F>,
        on_drive: impl FnOnce(),
    ) -> F::Output {
        let mut runtime = self.try_lock_runtime();
        while runtime.is_none() {
            let driver_left = pin!(self.driver_left.notified());
            runtime = self.try_lock_runtime();
            if runtime.is_none()
                && let Either::Right((output, _)) =
                    self.block_on(pin!(select(driver_left, future.as_mut())))
            {
                return output;
            }
        }
        let runtime = guard(runtime, |runtime| {
            drop(runtime);
            // All of them, since one may be blocked in its future until another has driven.
            self.driver_left.notify_waiters();
        });
        let Some(Some(runtime)) = runtime.as_deref() else {
            drop(runtime);
            return self.block_on(future);
        };
        defer!(self.cores.all.iter().for_each(|core| core.detach()));
        on_drive();
        runtime.block_on(async {
            self.cores.attach();
            future.await
        })
    }

    fn try_lock_runtime(&self) -> Option<MutexGuard<'_, Option<Runtime>>> {
        match self.runtime.try_lock() {
            Ok(runtime) => Some(runtime),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(crate) fn drive_until_stop(&self) {
        ignore_panic(|| self.drive(pin!(self.stopping()), || ()));
    }

    /// Serves events and tokio's tasks until `signal` is notified. With no signal, it runs one batch
    /// of tasks and polls for events once.
    ///
    /// Returns false at once if another thread is in this call, or if tokio is stopping.
    pub(crate) fn try_drive(&self, signal: Option<&Signal>) -> bool {
        let Some(runtime) = self.try_lock_runtime() else {
            return false;
        };
        let Some(runtime) = runtime.as_ref().filter(|_| !self.is_stopping()) else {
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
        // A foreign waker may panic inside the driver, and that must not end the thread.
        ignore_panic(|| runtime.block_on(until));
        true
    }
}

impl Drop for Tokio {
    /// It is still running only if the rest never started. This thread may not be allowed to block.
    fn drop(&mut self) {
        let unused = self.runtime.get_mut().ok().and_then(Option::take);
        if let Some(runtime) = unused {
            runtime.shutdown_background();
        }
    }
}

/// Never inlined, because it reads tokio's thread-local for a stack that may move.
#[inline(never)]
pub(crate) fn current_tokio() -> Option<Handle> {
    Handle::try_current().ok()
}

pub(crate) fn is_in_multi_thread_tokio() -> bool {
    current_tokio()
        .is_some_and(|it| it.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread)
}

/// tokio's `block_in_place`, which by itself brings the budget back only on tokio's own threads.
///
/// Test: `block_in_place_inside_block_on_leaves_the_budget_off`.
pub(crate) fn block_in_place<R>(call: impl FnOnce() -> R) -> R {
    budget::unlimited(|| tokio::task::block_in_place(call))
}

/// As `block_in_place`, but if tokio can get no thread for the core, this one keeps it and makes the call.
#[inline(never)]
pub(crate) fn try_block_in_place<R>(call: impl FnOnce() -> R) -> R {
    let mut call = Some(call);
    let attempt = || block_in_place(|| call.take().expect("it is called once")());
    catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| match call {
        Some(call) => budget::unlimited(call),
        None => resume_unwind(panic),
    })
}
