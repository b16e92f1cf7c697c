//! A current-thread runtime that stays on its thread, so that its tasks need not be `Send`.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use tokio::task::{LocalEnterGuard, LocalSet};

use super::{Builder, EnterGuard, Handle, Runtime, RuntimeMetrics, carrier};
use crate::job::{JoinHandle, Origin, ignore_panic, is_bulky};
use crate::scheduler::{Scheduler, context};
use crate::sync::Arc;
use crate::tls::stack::{self, NoSuspending};

crate::thread_local! {
    /// This thread's local runtimes, each with the set that takes what libraries give to tokio's
    /// `spawn_local`.
    static RUNTIMES: RefCell<Vec<(u64, Rc<LocalSet>)>> = const { RefCell::new(Vec::new()) };
    /// How many of dunlin's `LocalSet`s this thread has.
    static SETS: Cell<usize> = const { Cell::new(0) };
}

/// A current-thread [`Runtime`] in which `task::spawn_local` works with no `LocalSet`.
///
/// ```
/// let runtime = dunlin::runtime::LocalRuntime::new()?;
/// let shared = std::rc::Rc::new(7);
/// let task = runtime.spawn_local(async move { *shared });
/// assert_eq!(runtime.block_on(task)?, 7);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct LocalRuntime {
    runtime: Runtime,
    /// It outlasts the shutdown, whose destructors may spawn.
    registration: Registration,
}

/// An entry of `RUNTIMES`.
struct Registration {
    runtime: Handle,
    /// `None` only during the drop.
    tasks: Option<Rc<LocalSet>>,
    entered: Option<LocalEnterGuard>,
}

impl fmt::Debug for LocalRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalRuntime").field(&self.runtime).finish()
    }
}

impl UnwindSafe for LocalRuntime {}
impl RefUnwindSafe for LocalRuntime {}

/// The options of [`Builder::build_local`], of which there are none.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LocalOptions {}

impl Builder {
    /// Starts a [`LocalRuntime`].
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    ///
    /// # Panics
    ///
    /// Unless the builder came from [`new_current_thread`](Self::new_current_thread).
    #[track_caller]
    pub fn build_local(&mut self, _: LocalOptions) -> io::Result<LocalRuntime> {
        assert!(
            self.is_current_thread,
            "`build_local` needs a builder from `new_current_thread`"
        );
        let (runtime, tasks) = (self.build()?, Rc::new(LocalSet::new()));
        // A thread-local that is used first is destroyed last, and the drop needs tokio's.
        drop(tasks.enter());
        RUNTIMES.with_borrow_mut(|all| all.push((runtime.handle().0.config.id, tasks.clone())));
        let registration = Registration {
            runtime: runtime.handle().clone(),
            tasks: Some(tasks),
            entered: None,
        };
        Ok(LocalRuntime {
            runtime,
            registration,
        })
    }
}

impl LocalRuntime {
    /// Starts one with the defaults of [`Builder::new_current_thread`].
    pub fn new() -> io::Result<Self> {
        Builder::new_current_thread().build_local(LocalOptions::default())
    }

    /// See [`Runtime::handle`].
    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// As `task::spawn_local`, on this runtime.
    #[track_caller]
    pub fn spawn_local<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + 'static,
        F::Output: 'static,
    {
        let (_current, origin) = (self.enter(), Origin::new(None, Location::caller()));
        if self.handle().0.is_current_thread() {
            // SAFETY: this is the runtime's thread.
            unsafe { spawn_pinned_here(&self.handle().0, future, origin) }
        } else {
            carrier::spawn_local(future, origin, Some(self.tasks()))
        }
    }

    /// See [`Handle::spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, function: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.runtime.spawn_blocking(function)
    }

    /// See [`Runtime::block_on`].
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(self.tasks().run_until(future))
    }

    /// As [`Handle::enter`], and lets the caller use `task::spawn_local`.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }

    /// See [`Handle::metrics`].
    pub fn metrics(&self) -> RuntimeMetrics {
        self.runtime.metrics()
    }

    /// See [`Runtime::shutdown_timeout`].
    pub fn shutdown_timeout(mut self, timeout: Duration) {
        self.runtime.limit_patience(timeout);
    }

    /// See [`Runtime::shutdown_background`].
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }

    fn tasks(&self) -> &LocalSet {
        self.registration
            .tasks
            .as_ref()
            .expect("only the drop takes them")
    }
}

impl Drop for LocalRuntime {
    fn drop(&mut self) {
        let scheduler = &self.runtime.handle().0;
        if scheduler.is_current_thread() {
            // It panics in a thread that has lost tokio's thread-local.
            ignore_panic(|| self.registration.entered = enter(scheduler))
        } else {
            // A serial runtime's local tasks are in the set, and its shutdown would wait for them.
            self.registration.end()
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.end();
    }
}

impl Registration {
    fn end(&mut self) {
        self.entered = None;
        let (scheduler, tasks) = (&self.runtime.0, self.tasks.take());
        _ = RUNTIMES.try_with(|all| {
            all.borrow_mut()
                .retain(|(id, _)| *id != scheduler.config.id)
        });
        // Their destructors may spawn. Not `enter`, which panics in a thread that is exiting.
        let drop_tasks = || {
            let _current = scheduler.tokio.enter();
            context::with_current(scheduler, || drop(tasks));
        };
        let reason = &NoSuspending("while it shuts a runtime down");
        stack::without_suspending(crate::tls::barrier(), reason, drop_tasks);
    }
}

fn with_set<R>(scheduler: &Scheduler, use_set: impl FnOnce(&LocalSet) -> R) -> Option<R> {
    let find = |all: &RefCell<Vec<(u64, Rc<LocalSet>)>>| {
        (all.borrow().iter())
            .find_map(|(id, set)| (*id == scheduler.config.id).then(|| set.clone()))
    };
    let set = (scheduler.config.is_current_thread).then(|| RUNTIMES.try_with(find).ok()?)??;
    Some(use_set(&set))
}

/// On the thread of a `LocalRuntime`, lets tokio's `spawn_local` work.
pub(super) fn enter(scheduler: &Scheduler) -> Option<LocalEnterGuard> {
    with_set(scheduler, LocalSet::enter)
}

/// Counts one of dunlin's `LocalSet`s. While there is any, only tokio knows which set is current.
#[derive(Debug)]
pub(crate) struct SetCount(PhantomData<*const ()>);

impl SetCount {
    pub(crate) fn new() -> Self {
        SETS.set(SETS.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for SetCount {
    fn drop(&mut self) {
        SETS.set(SETS.get().saturating_sub(1));
    }
}

/// Runs `future` on this thread: in `set`, or else in the current set or `LocalRuntime`.
#[inline(always)]
#[track_caller]
pub(crate) fn spawn_local<F>(
    future: F,
    origin: Origin,
    set: Option<&LocalSet>,
) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    let is_local = |it: &Scheduler| it.is_current_thread() && with_set(it, |_| ()).is_some();
    match context::scheduler().filter(|it| set.is_none() && SETS.get() == 0 && is_local(it)) {
        // SAFETY: it is among this thread's local runtimes.
        Some(scheduler) => unsafe { spawn_pinned_here(&scheduler, future, origin) },
        None => carrier::spawn_local(future, origin, set),
    }
}

/// # Safety
///
/// `scheduler` is that of a `LocalRuntime` that this thread has built, and is not serial.
#[inline(always)]
unsafe fn spawn_pinned_here<F>(
    scheduler: &Arc<Scheduler>,
    future: F,
    origin: Origin,
) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    // SAFETY: a `LocalRuntime` is not `Send`, and nothing else drives or drops its scheduler.
    unsafe {
        if const { is_bulky::<F>() } {
            scheduler.spawn_local(carrier::Local::new(Box::pin(future)), origin)
        } else {
            scheduler.spawn_local(carrier::Local::new(future), origin)
        }
    }
}
