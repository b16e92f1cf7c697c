//! The shared way into a runtime.

use std::borrow::Cow;
use std::fmt;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::pin::pin;

use super::{Dump, EnterGuard, Id, RuntimeFlavor, RuntimeMetrics, TryCurrentError, carrier};
use crate::job::{JoinHandle, Origin, Priority, Task, is_bulky};
use crate::scheduler::{Scheduler, context};
use crate::serial::AsSerial;
use crate::sync::Arc;

/// Spawns on a runtime from any thread. It is cheap to clone.
///
/// A handle does not keep its runtime running: after the shutdown, what it spawns is cancelled.
///
/// ```
/// let runtime = dunlin::runtime::Runtime::new()?;
/// let handle = runtime.handle().clone();
///
/// let task = std::thread::spawn(move || handle.spawn(async { 7 })).join().unwrap();
/// assert_eq!(runtime.block_on(task)?, 7);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Scheduler>);

impl UnwindSafe for Handle {}
impl RefUnwindSafe for Handle {}

impl Handle {
    /// The runtime that is current on this thread.
    ///
    /// # Panics
    ///
    /// If there is none.
    #[track_caller]
    pub fn current() -> Self {
        Self(super::current().into_owned())
    }

    /// The runtime that is current on this thread, if there is one. A plain tokio runtime does not count.
    pub fn try_current() -> Result<Self, TryCurrentError> {
        context::scheduler()
            .map(|it| Self(it.into_owned()))
            .ok_or_else(TryCurrentError::new)
    }

    /// Makes this runtime current, so that synchronous code can call `dunlin::spawn` and
    /// make tokio's sockets and timers.
    ///
    /// Drop guards in the reverse order of their making, and before the next suspend point.
    ///
    /// ```
    /// let runtime = dunlin::runtime::Runtime::new()?;
    /// let task = {
    ///     let _current = runtime.handle().enter();
    ///     dunlin::spawn(tokio::time::sleep(std::time::Duration::from_millis(1)))
    /// };
    /// runtime.block_on(task)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn enter(&self) -> EnterGuard<'_> {
        EnterGuard::new(self)
    }

    /// Runs `future` to its end on this thread, while the workers run whatever it spawns.
    ///
    /// As on tokio, only [`Runtime::block_on`](super::Runtime::block_on) runs the tasks, timers and
    /// sockets of a current-thread runtime.
    ///
    /// # Panics
    ///
    /// Inside a task or another `block_on`, of dunlin's or of tokio's. There, await the future, or
    /// wrap the call in `task::block_in_place`.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.block_on_as(!self.0.config.is_current_thread, future)
    }

    /// `may_drive` says whether the caller may run a current-thread or serial scheduler.
    #[inline]
    #[track_caller]
    pub(super) fn block_on_as<F: Future>(&self, may_drive: bool, future: F) -> F::Output {
        assert!(
            context::may_block(),
            "`block_on` cannot be called inside a task or another `block_on`, because it would block \
             a thread that drives the runtime: await the future, or wrap the call in \
             `dunlin::task::block_in_place`"
        );
        // Declared first, so that the future drops in the runtime's context even if it panics.
        let _current = self.enter();
        let (future, scheduler) = (pin!(future), &self.0);
        super::blocking::while_blocked(|| {
            context::with_current_in_block_on(scheduler, || match AsSerial::of(scheduler) {
                Some(serial) => {
                    (scheduler.tokio).block_on(pin!(serial.block_on(future, may_drive)))
                }
                None if may_drive && scheduler.is_current_thread() => scheduler.drive(future),
                None => scheduler.tokio.block_on(future),
            })
        })
    }

    /// As `dunlin::spawn`, on this runtime.
    #[inline]
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        spawn_future(
            Some(&self.0),
            future,
            Origin::new(None, Location::caller()),
            None,
        )
    }

    /// As `task::spawn_blocking`, on this runtime.
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, function: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let origin = Origin::new(None, Location::caller());
        match super::spawn_function(Some(&self.0), function, origin, None) {
            Ok(handle) => handle,
            Err(error) => panic!("{error}"),
        }
    }

    /// Whether the runtime has workers, or runs its tasks on the thread that calls `block_on`.
    pub fn runtime_flavor(&self) -> RuntimeFlavor {
        if self.0.config.is_current_thread {
            RuntimeFlavor::CurrentThread
        } else {
            RuntimeFlavor::MultiThread
        }
    }

    /// Tells this runtime from every other.
    pub fn id(&self) -> Id {
        Id(self.0.config.id)
    }

    /// What was given to [`Builder::name`](super::Builder::name).
    pub fn name(&self) -> Option<&str> {
        self.0.config.name.as_deref()
    }

    /// A snapshot of what the workers have done, and of what waits for them. Unlike tokio's result,
    /// it does not follow later changes.
    pub fn metrics(&self) -> RuntimeMetrics {
        RuntimeMetrics::of(&self.0)
    }

    /// Lists the tasks, each with its name, spawn line and state, and where and for how long it waits.
    /// Running tasks come first, and then the oldest wait. Tasks that wait in one place share an entry.
    ///
    /// To find where they wait, each of up to 20,000 tasks is woken and polled once more, on a worker
    /// as usual. The call blocks until they have answered, or none has for 50 ms. The first dump also
    /// loads the program's symbols, which then stay in memory.
    ///
    /// ```
    /// let runtime = dunlin::runtime::Runtime::new()?;
    /// dunlin::task::Builder::new()
    ///     .name("listener")
    ///     .spawn_on(std::future::pending::<()>(), runtime.handle())?;
    ///
    /// assert!(runtime.handle().dump().to_string().contains("listener"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump(&self) -> Dump {
        Dump::take(&self.0)
    }

    /// Records each poll for `duration` of real time, or until the runtime shuts down.
    ///
    /// The call blocks, as [`dump`](Self::dump) does, and waits for any other that is recording this
    /// runtime. So make it in `spawn_blocking` or on a plain thread.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let runtime = dunlin::runtime::Runtime::new()?;
    /// runtime.spawn(async {
    ///     loop {
    ///         tokio::time::sleep(Duration::from_millis(1)).await;
    ///     }
    /// });
    ///
    /// let timeline = runtime.handle().record(Duration::from_millis(50));
    /// println!("{timeline}");
    /// let mut json = Vec::new();
    /// timeline.write_json(&mut json)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(feature = "timeline")]
    pub fn record(&self, duration: std::time::Duration) -> super::Timeline {
        super::Timeline::record(&self.0, duration)
    }
}

/// Spawns on `scheduler`, or else on the current runtime, or else on the current tokio runtime.
#[inline(always)]
#[track_caller]
pub(crate) fn spawn_future<F>(
    scheduler: Option<&Arc<Scheduler>>,
    future: F,
    origin: Origin,
    priority: Option<Priority>,
) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    match scheduler
        .map(Cow::Borrowed)
        .or_else(|| context::scheduler())
    {
        Some(scheduler) if const { is_bulky::<F>() } => {
            let future = Box::pin(future);
            scheduler.spawn_with(Task { future }, origin, priority)
        }
        Some(scheduler) => scheduler.spawn_with(Task { future }, origin, priority),
        None if const { is_bulky::<F>() } => carrier::spawn(Box::pin(future), origin),
        None => carrier::spawn(future, origin),
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("workers", &self.0.workers.len())
            .finish_non_exhaustive()
    }
}
