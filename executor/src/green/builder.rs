//! Spawning green threads.

use std::io;
use std::panic::Location;

use super::fiber::Fiber;
use super::isolated::{self, Isolation};
use super::thread::GreenThread;
use super::turn::{Label, Pinning};
use super::{late, size};
use crate::job::{JoinHandle, Origin, Priority};
use crate::runtime;
use crate::scheduler::Scheduler;
use crate::sync::Arc;

/// Starts a green thread that has thread-locals of its own, and takes them along when it moves.
///
/// Any worker may steal it each time it suspends, and it may do whatever a thread from
/// [`std::thread::spawn`] may: keep an `Rc` or a lock across a suspension, say. Aborting the handle
/// unwinds it. As with `spawn_blocking`, it may inherit the thread-locals of one that has ended.
///
/// It costs an OS thread's memory, and counts against the limits on threads. See
/// [`isolation`](super::isolation) for how it is run.
///
/// # Panics
///
/// Outside a runtime, and where [`Builder::spawn_isolated`] returns an error.
///
/// ```
/// use std::cell::Cell;
///
/// use dunlin::{green, task};
///
/// thread_local!(static STEPS: Cell<u32> = const { Cell::new(0) });
///
/// # dunlin::runtime::Builder::new().worker_threads(2).build().unwrap().block_on(async {
/// let tour = green::spawn_isolated(|| {
///     for worker in [1, 0, 1] {
///         green::wait(task::migrate_to(worker));
///         STEPS.set(STEPS.get() + 1);
///     }
///     STEPS.get()
/// });
/// assert_eq!(tour.await.unwrap(), 3);
/// # });
/// ```
#[track_caller]
pub fn spawn_isolated<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    or_panic(Builder::new().spawn_isolated(f))
}

/// Starts a green thread that stays on the worker where it first runs.
///
/// New green threads are spread over the workers. Since this one never moves, its stack may hold
/// `!Send` values, and it may use any thread-local. Aborting the handle unwinds it.
///
/// # Safety
///
/// Other work runs on the same OS thread whenever this green thread suspends. So neither `f`, nor
/// any child that it starts with [`scope`](super::scope), may suspend:
///
/// 1. inside a call that lends a borrow to a thread-local, such as `scoped_tls`'s `set`, or a
///    future's `poll` that is called by hand or by another executor;
/// 2. in the initialiser of a thread-local from std's `thread_local!`.
///
/// # Panics
///
/// Outside a runtime, or if no stack can be had. [`Builder::spawn`] returns the latter as an error.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let body = || {
///     let shared = std::rc::Rc::new(20);
///     *shared + green::wait(dunlin::spawn(async { 22 })).unwrap()
/// };
/// // SAFETY: the closure lends nothing to a thread-local.
/// assert_eq!(unsafe { green::spawn(body) }.await.unwrap(), 42);
/// # });
/// ```
#[track_caller]
pub unsafe fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: the contract is the same.
    or_panic(unsafe { Builder::new().spawn(f) })
}

/// Starts a green thread that any worker may steal each time it suspends.
///
/// # Safety
///
/// The contract of [`spawn`] holds, and outside [`pinned`](super::pinned):
///
/// 3. No `!Send` value is alive across a suspension. That includes the future given to
///    [`wait`](super::wait).
/// 4. Nothing uses a thread-local other than dunlin's, even between suspensions, because the
///    compiler may reuse its address from before a move. Treat a call into another crate, or a drop
///    of one of its values, as such a use unless you know better: `HashMap::new`, `println!`,
///    `catch_unwind` and `tokio::time::sleep` all are. dunlin's own functions are exempt, and so
///    are the polls and the drop of a future that is given to `wait`.
/// 5. Only `wait` polls a future, even one of dunlin's or one that is ready at once.
/// 6. The global allocator cannot be inlined together with a thread-local. The system's cannot, nor
///    can a C library that is built without cross-language LTO.
///
/// # Panics
///
/// Where [`spawn`] does.
///
/// ```
/// use dunlin::{green, runtime, task};
///
/// # runtime::Builder::new().worker_threads(2).build().unwrap().block_on(async {
/// let tour = || {
///     [1, 0].map(|worker| {
///         green::wait(task::migrate_to(worker));
///         runtime::worker_index()
///     })
/// };
/// // SAFETY: the closure holds only `Send` values, and calls only dunlin.
/// let visited = unsafe { green::spawn_migrating(tour) }.await.unwrap();
/// assert_eq!(visited, [Some(1), Some(0)]);
/// # });
/// ```
#[track_caller]
pub unsafe fn spawn_migrating<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: the contract is the same.
    or_panic(unsafe { Builder::new().spawn_migrating(f) })
}

#[inline]
#[track_caller]
pub(super) fn or_panic<H>(spawned: io::Result<H>) -> H {
    match spawned {
        Ok(handle) => handle,
        Err(error) => panic!("failed to spawn a green thread: {error}"),
    }
}

/// Sets a green thread's name and stack size, and spawns it without panicking at a limit.
///
/// ```
/// use dunlin::green::Builder;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let builder = Builder::new().name("parser").stack_size(1 << 20);
/// let parser = builder.spawn_isolated(|| "42".parse::<u8>()).unwrap();
/// assert_eq!(parser.await.unwrap(), Ok(42));
/// # });
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it spawns"]
pub struct Builder {
    name: Option<Box<str>>,
    stack_size: Option<usize>,
    pub(super) isolation: Option<Isolation>,
    priority: Option<Priority>,
}

impl Builder {
    /// A builder for an unnamed green thread.
    #[inline]
    pub fn new() -> Self {
        Self {
            name: None,
            stack_size: None,
            isolation: None,
            priority: None,
        }
    }

    /// Names the green thread in dumps, stall reports and the message for a stack overflow.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into());
        self
    }

    /// Sets the stack's size, from 16 KiB to 1 GiB. It is rounded up to a power of two, and only
    /// the pages that are touched take memory.
    ///
    /// By default an isolated green thread gets what a thread of std's does: 2 MiB, or
    /// `RUST_MIN_STACK`. The `unsafe` kinds get 256 KiB.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Sets the priority, which the green thread would otherwise inherit from the work that spawns it.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Chooses how an isolated green thread is run, in place of the default or of its parent's way.
    /// Where the system lacks [`Isolation::Switch`], asking for it gives an OS thread.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = Some(isolation.or_fallback());
        self
    }

    /// Like [`spawn_isolated`], with these settings.
    ///
    /// # Errors
    ///
    /// Those of [`Builder::spawn`]; the system's, naming the limits, if it refuses a thread; and
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) if `DUNLIN_ISOLATION` has a bad value.
    #[inline(never)]
    #[track_caller]
    pub fn spawn_isolated<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // The caller may be a green thread that has moved.
        crate::tls::barrier();
        let (choice, label) = (self.isolation, self.into_label(size::isolated()));
        isolated::start(&runtime::current(), f, label, choice)
    }

    /// Like [`spawn`], with these settings.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) if the stack size is out of range, and
    /// [`OutOfMemory`](io::ErrorKind::OutOfMemory), naming the limit, if no stack can be had.
    ///
    /// # Safety
    ///
    /// As for [`spawn`].
    #[track_caller]
    pub unsafe fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_here::<F, T, false>(f)
    }

    /// Like [`spawn_migrating`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`Builder::spawn`].
    ///
    /// # Safety
    ///
    /// As for [`spawn_migrating`].
    #[track_caller]
    pub unsafe fn spawn_migrating<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_here::<F, T, true>(f)
    }

    /// The caller may be a green thread that has moved, so this is behind a barrier.
    #[inline(never)]
    #[track_caller]
    fn spawn_here<F, T, const MIGRATES: bool>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        crate::tls::barrier();
        let label = self.into_label(size::SMALL);
        start::<F, T, MIGRATES>(&runtime::current(), f, label)
    }

    #[inline]
    #[track_caller]
    pub(super) fn into_label(self, default_size: usize) -> Label {
        Label {
            name: self.name,
            spawned_at: Location::caller(),
            stack_size: self.stack_size.unwrap_or(default_size),
            canceller: None,
            is_too_late: false,
            priority: self.priority,
        }
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

/// Only for a green thread that the contract of an `unsafe` spawn covers.
#[inline]
pub(super) fn start<F, T, const MIGRATES: bool>(
    scheduler: &Arc<Scheduler>,
    f: F,
    mut label: Label,
) -> io::Result<JoinHandle<T>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    label.is_too_late = late::is_too_late(scheduler, &label);
    let origin = Origin::new(label.name.as_deref(), label.spawned_at);
    let priority = label.priority;
    let pinning = if MIGRATES {
        Pinning::Never
    } else {
        Pinning::Always
    };
    let work = GreenThread::<F, T, MIGRATES>::new(Fiber::new(f, label, pinning)?.with_contract());
    Ok(scheduler.spawn_with(work, origin, priority))
}
