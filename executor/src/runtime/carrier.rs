//! Tasks that tokio schedules: those of a `LocalSet`, and those spawned where no dunlin runtime is.
//!
//! Each has an ordinary cell, and so an ordinary `JoinHandle`. A *carrier*, which is a task of
//! tokio's, polls it. A wake puts the job in the carrier's mailbox, and wakes the carrier.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tokio::runtime::Handle as TokioHandle;

use super::TryCurrentError;
use crate::bridge;
use crate::job::{
    Allocator, Host, Job, JobRef, JoinHandle, Kind, Origin, PanicHook, Place, Ran, Reservation,
    ReservedSlot, Route, Schedule, Shape, Task, Work, is_bulky,
};
use crate::scheduler::context;
use crate::sync::{Arc, Condvar, Mutex};
use crate::tls::stack::{self, NoSuspending};

crate::thread_local! {
    /// No runtime lists its cells: they end with tokio's tasks, and not with a runtime of ours.
    static ALLOCATOR: RefCell<Allocator> = RefCell::new(new_allocator());
}

#[derive(Default)]
struct Mailbox {
    contents: Mutex<(Option<Job>, Option<Waker>)>,
    delivered: Condvar,
}

// SAFETY: it queues nothing locally.
unsafe impl Schedule for Mailbox {
    fn schedule_locally(&self, job: Job) -> Result<(), Job> {
        Err(job)
    }

    fn schedule_remotely(self: Arc<Self>, job: Job) {
        let mut contents = self.contents.lock();
        contents.0 = Some(job);
        let carrier = contents.1.take();
        drop(contents);
        match carrier {
            Some(carrier) => carrier.wake(),
            None => self.delivered.notify_one(),
        }
    }
}

/// The only way to its job: whichever thread polls or drops this, polls or drops the work.
struct Carrier {
    mailbox: Arc<Mailbox>,
    /// `None` once the work has ended.
    cell: Option<JobRef>,
}

impl Carrier {
    fn new<T>(
        origin: Origin,
        hook: Option<PanicHook>,
        create: impl FnOnce(Origin) -> (Job, JoinHandle<T>),
    ) -> (Self, JoinHandle<T>) {
        let mailbox = Arc::<Mailbox>::default();
        let origin = origin.with_host(Host {
            scheduler: mailbox.clone(),
            on_unjoined_panic: hook,
        });
        let (mut job, handle) = create(origin);
        // So that `migrate_to` refuses, should a worker poll the carrier.
        job.set_route(job.route().to(Place::Pinned, Route::MAX_WORKERS));
        let cell = Some(job.reference());
        mailbox.contents.lock().0 = Some(job);
        (Self { mailbox, cell }, handle)
    }
}

impl Future for Carrier {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut contents = self.mailbox.contents.lock();
        contents.1.get_or_insert_with(|| cx.waker().clone());
        let job = contents.0.take();
        drop(contents);
        match job.map_or(Ran::Idle, |job| run(job, false)) {
            Ran::Idle => Poll::Pending,
            Ran::Woken(job) => {
                self.mailbox.contents.lock().0 = Some(job);
                // tokio looks for I/O before it answers this wake.
                pin!(tokio::task::yield_now()).poll(cx)
            }
            Ran::Ended { .. } => {
                self.cell = None;
                Poll::Ready(())
            }
        }
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        let _waker = self.mailbox.contents.lock().1.take();
        let Some(cell) = self.cell.take() else {
            return;
        };
        // Either this delivers the job, or it is there, or another thread's wake is bringing it.
        cell.abort();
        let mut contents = self.mailbox.contents.lock();
        let job = loop {
            match contents.0.take() {
                Some(job) => break job,
                None => contents = self.mailbox.delivered.wait(contents, None),
            }
        };
        drop(contents);
        let _ended = run(job, true);
    }
}

#[inline(never)]
fn run(job: Job, cancel: bool) -> Ran {
    let (barrier, reason) = (crate::tls::barrier(), &NoSuspending("inside a task"));
    stack::without_suspending(barrier, reason, || job.run(barrier, cancel, |_, _| ()))
}

fn new_allocator() -> Allocator {
    Allocator::new(Host {
        scheduler: Arc::<Mailbox>::default(),
        on_unjoined_panic: None,
    })
}

/// A slot for a job that belongs to no runtime of ours.
pub(super) fn reserve<W: Work>() -> ReservedSlot<W> {
    // SAFETY: the function passes the shape on to an allocator.
    unsafe { ReservedSlot::new(reserve_shape) }
}

pub(super) fn reserve_shape(shape: &Shape) -> Reservation {
    let reserved = ALLOCATOR.try_with(|allocator| allocator.borrow_mut().reserve(shape));
    reserved.unwrap_or_else(|_| new_allocator().reserve(shape))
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
    spawn_on(&current_tokio(), origin, |origin| {
        reserve().fill(Task { future }, origin)
    })
}

/// Has `tokio` run the job that `create` makes.
pub(super) fn spawn_on<T>(
    tokio: &TokioHandle,
    origin: Origin,
    create: impl FnOnce(Origin) -> (Job, JoinHandle<T>),
) -> JoinHandle<T> {
    #[inline(never)]
    fn start(tokio: &TokioHandle, carrier: Carrier) {
        tokio.spawn(carrier);
    }

    let (carrier, handle) = Carrier::new(origin, None, create);
    start(tokio, carrier);
    handle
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
    let hook = context::scheduler().and_then(|it| it.config.on_unjoined_panic.clone());
    // SAFETY: only the carrier runs the job, and tokio keeps a local task on its thread.
    let create = |origin| unsafe { reserve().fill_local(Local::new(future), origin) };
    let (carrier, handle) = Carrier::new(origin, hook, create);
    match set {
        Some(set) => set.spawn_local(carrier),
        None => tokio::task::spawn_local(carrier),
    };
    handle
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
