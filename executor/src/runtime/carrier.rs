//! Tasks that tokio schedules: those of a `LocalSet`, and those spawned where no dunlin runtime is.
//!
//! Each has an ordinary cell, and so an ordinary `JoinHandle`. A [`Carrier`] polls it.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use tokio::runtime::Handle as TokioHandle;

use super::TryCurrentError;
use crate::bridge;
use crate::job::{
    Allocator, Carrier, Host, Job, JoinHandle, Kind, Origin, Reservation, ReservedSlot, Schedule,
    Shape, Task, Work, is_bulky,
};
use crate::scheduler::context;
use crate::sync::{Arc, Mutex};

crate::thread_local! {
    /// No runtime lists its cells: they end with tokio's tasks, and not with a runtime of ours.
    static ALLOCATOR: RefCell<Lease> = RefCell::new(Lease::new());
}

/// The allocators of threads that have exited. Without them, each task that outlives its thread
/// would keep a page to itself. They keep no empty page.
static SPARE_ALLOCATORS: LazyLock<Mutex<Vec<Allocator>>> = LazyLock::new(Mutex::default);

/// `None` only during the drop.
struct Lease(Option<Allocator>);

impl Lease {
    fn new() -> Self {
        let spare = SPARE_ALLOCATORS.lock().pop();
        let mut allocator = spare.unwrap_or_else(|| {
            Allocator::new(Host {
                scheduler: Arc::new(NoQueue),
                on_unjoined_panic: None,
            })
        });
        allocator.take_up();
        Self(Some(allocator))
    }

    #[inline]
    fn reserve(&mut self, shape: &Shape) -> Reservation {
        self.0.as_mut().expect("it is not dropped").reserve(shape)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(mut allocator) = self.0.take() {
            allocator.set_aside();
            SPARE_ALLOCATORS.lock().push(allocator);
        }
    }
}

/// Carriers and blocking threads keep their jobs to the end, so a wake never has one to queue.
struct NoQueue;

// SAFETY: it queues nothing.
unsafe impl Schedule for NoQueue {
    fn schedule_locally(&self, job: Job) -> Result<(), Job> {
        Err(job)
    }

    fn schedule_remotely(self: Arc<Self>, _: Job) {
        unreachable!("the job is always busy");
    }
}

/// A slot for a job that belongs to no runtime of ours.
pub(super) fn reserve<W: Work>() -> ReservedSlot<W> {
    // SAFETY: the function passes the shape on to an allocator.
    unsafe { ReservedSlot::new(reserve_shape) }
}

pub(super) fn reserve_shape(shape: &Shape) -> Reservation {
    let reserved = ALLOCATOR.try_with(|allocator| allocator.borrow_mut().reserve(shape));
    reserved.unwrap_or_else(|_| Lease::new().reserve(shape))
}

#[track_caller]
pub(super) fn current_tokio() -> TokioHandle {
    match bridge::current_tokio() {
        Some(tokio) => tokio,
        None => panic!("{}", TryCurrentError::new()),
    }
}

/// Runs `future` on the current tokio runtime.
#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn spawn<F>(future: F, origin: Origin) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let tokio = current_tokio_off_core();
    let (job, handle) = reserve().fill(Task { future }, origin);
    // SAFETY: nobody scans the heaps of `reserve`.
    let (carrier, handle) = unsafe { Carrier::new(job, handle) };
    handle.link(start(tokio.as_ref(), carrier))
}

/// A core needs no handle, whose count all cores share.
#[track_caller]
fn current_tokio_off_core() -> Option<TokioHandle> {
    if bridge::is_on_core() {
        None
    } else {
        Some(current_tokio())
    }
}

/// Spawns on `tokio`, or else on the current runtime.
///
/// Never inlined, because it uses tokio's thread-local for a stack that may have moved.
#[inline(never)]
pub(super) fn start(tokio: Option<&TokioHandle>, carrier: Carrier) -> tokio::task::JoinHandle<()> {
    match tokio {
        Some(tokio) => tokio.spawn(carrier),
        None => tokio::spawn(carrier),
    }
}

/// Runs `future` on this thread: in `set`, or else in the current one.
#[inline(always)]
#[track_caller]
pub(super) fn spawn_local<F>(
    future: F,
    origin: Origin,
    set: Option<&tokio::task::LocalSet>,
) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    if const { is_bulky::<F>() } {
        spawn_local_in_place(Box::pin(future), origin, set)
    } else {
        spawn_local_in_place(future, origin, set)
    }
}

#[inline(never)]
#[track_caller]
fn spawn_local_in_place<F>(
    future: F,
    origin: Origin,
    set: Option<&tokio::task::LocalSet>,
) -> JoinHandle<F::Output>
where
    F: Future<Output: 'static> + 'static,
{
    let origin = match context::scheduler().and_then(|it| it.config.on_unjoined_panic.clone()) {
        Some(hook) => origin.with_unjoined_panic_hook(hook),
        None => origin,
    };
    // SAFETY: only the carrier runs the job, and tokio keeps a local task on its thread.
    let (job, handle) = unsafe { reserve().fill_local(Local::new(future), origin) };
    // SAFETY: nobody scans the heaps of `reserve`.
    let (carrier, handle) = unsafe { Carrier::new(job, handle) };
    handle.link(match set {
        Some(set) => set.spawn_local(carrier),
        None => tokio::task::spawn_local(carrier),
    })
}

pin_project_lite::pin_project! {
    pub(super) struct Local<F> {
        #[pin]
        future: F,
    }
}

impl<F> Local<F> {
    /// # Safety
    ///
    /// The result is polled and dropped only on this thread.
    pub(super) unsafe fn new(future: F) -> Self {
        Self { future }
    }
}

// SAFETY: by the contract of `new`.
unsafe impl<F> Send for Local<F> {}

impl<F: Future<Output: 'static> + 'static> Work for Local<F> {
    type Output = F::Output;

    const KIND: Kind = Kind::Task;

    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx)
    }
}
