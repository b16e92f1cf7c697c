//! Lets dunlin's own loom models reach one protocol at a time. This is no stable interface.
//!
//! A whole runtime has locks and fences enough to hide a weak ordering in any of its parts. These
//! wrappers add no synchronisation that loom can see.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::Location;

pub use crate::bridge::idle_tasks::{IdleTasks, Receiver};
use crate::bridge::{Call, Core, Next, Slice};
#[cfg(feature = "green")]
pub use crate::green::isolated::link::{Exit, Link, Message};
use crate::job::{
    self, Allocator, Heaps, Host, Id, JoinHandle, Origin, Place, Polled, Ran, ReservedSlot,
    Schedule, Task,
};
use crate::runtime::{Builder, Handle, Runtime};
pub use crate::scheduler::parts::*;
use crate::scheduler::{RunnerShared, Stage, StalledPolls, context};
pub use crate::sync::atomic::explore_stale_loads;
use crate::sync::{Arc, Condvar, Mutex};
use crate::tls::barrier;

crate::thread_local! {
    static WOKEN: RefCell<Vec<job::Job>> = const { RefCell::new(Vec::new()) };
}

/// Makes tasks that have no scheduler: a woken one waits for its waker's thread to call
/// [`run_woken`]. A page has three cells, and loom reports one that is never freed.
pub struct Cells(Allocator, Scanner);

struct ToWaker(#[expect(dead_code, reason = "it is there to be dropped")] loom::alloc::Track<()>);

// SAFETY: `schedule_locally` queues nothing.
unsafe impl Schedule for ToWaker {
    fn schedule_locally(&self, job: job::Job) -> Result<(), job::Job> {
        Err(job)
    }

    fn schedule_remotely(self: Arc<Self>, job: job::Job) {
        let worker = job.route().worker();
        assert_eq!(worker, Some(0), "a wake missed the last poll's route");
        WOKEN.with_borrow_mut(|woken| woken.push(job));
    }
}

impl Default for Cells {
    fn default() -> Self {
        let heaps = Heaps::new();
        let allocator = heaps.allocator(Host {
            scheduler: Arc::new(ToWaker(loom::alloc::Track::new(()))),
            on_unjoined_panic: None,
        });
        Self(allocator, Scanner(Arc::new((heaps, Polled::default()))))
    }
}

impl Cells {
    pub fn spawn<F>(&mut self, future: F) -> (Job, JoinHandle<F::Output>)
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        // SAFETY: the reservation comes straight from an allocator, for the same shape.
        let slot = unsafe { ReservedSlot::new(|shape| self.0.reserve(shape)) };
        let (job, handle) = slot.fill(Task { future }, Origin::new(None, Location::caller()));
        (Job(job), handle)
    }

    pub fn scanner(&self) -> Scanner {
        self.1.clone()
    }
}

impl Job {
    /// Polls the work until it waits or ends, and changes its route as a worker does.
    #[inline(never)]
    pub fn run(self) {
        self.run_then(|| ());
    }

    fn run_then(mut self, after_poll: impl Fn()) {
        self.0.set_route(self.0.route().to(Place::Anywhere, 0));
        while let Ran::Woken(job) = self.0.run(barrier(), false, |_, _| after_poll()) {
            self = Self(job);
        }
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self.0.origin()).addr()
    }
}

/// What a task of tokio's would poll for `future`, and what follows that task's spawn. `share` sees
/// the handle first, as a scope does. An abort of the task wakes `on_abort`.
pub fn carried<F: Future<Output = ()> + Send + 'static>(
    future: F,
    share: &mut dyn FnMut(&JoinHandle<()>),
    on_abort: std::task::Waker,
) -> (
    impl Future<Output = ()> + Send + Unpin + use<F>,
    impl FnOnce() -> JoinHandle<()> + use<F>,
) {
    let (job, handle) = Cells::default().spawn(future);
    share(&handle);
    // SAFETY: they are of one cell, whose scanner is gone.
    let (carrier, handle) = unsafe { job::Carrier::new(job.0, handle) };
    (carrier, move || handle.link(on_abort))
}

/// Runs the jobs from [`Cells`] that this thread has woken.
pub fn run_woken() {
    while let Some(job) = WOKEN.with_borrow_mut(Vec::pop) {
        Job(job).run();
    }
}

/// Finds tasks through their pages, as a shutdown or a dump does.
#[derive(Clone)]
pub struct Scanner(Arc<(Heaps, Polled)>);

impl Scanner {
    /// Asks each live task for a traced poll, as a dump does.
    pub fn trace_all(&self) {
        self.0.0.live_jobs().iter().for_each(|job| job.trace());
    }

    /// Aborts the live tasks, and returns their ids.
    pub fn abort_all(&self) -> Vec<Id> {
        let jobs = self.0.0.live_jobs();
        let ids = jobs.iter().map(|job| job.id()).collect();
        jobs.iter().for_each(|job| job.abort());
        ids
    }

    /// Runs a job where [`polled`](Self::polled) can see its first poll.
    ///
    /// # Safety
    ///
    /// The job is from this scanner's cells.
    pub unsafe fn run(&self, job: Job) {
        // SAFETY: by the contract, and the closure runs before the job is given up.
        unsafe { self.0.1.set(&job.0) };
        job.run_then(|| self.0.1.clear());
    }

    pub fn polled(&self) -> Option<Id> {
        self.0.0.find(&self.0.1).map(|job| job.id())
    }
}

/// Takes the place of tokio's threads: each answers one call after another, in slices.
pub struct TokioThreads {
    runtime: Handle,
    calls: Arc<Calls>,
    threads: Vec<loom::thread::JoinHandle<()>>,
}

/// The queue, which ends with a `None` for each thread.
type Calls = (Mutex<VecDeque<Option<Call>>>, Condvar);

impl TokioThreads {
    /// Starts a runtime whose workers run on `count` such threads. Those that never park stand for
    /// threads that tokio's own tasks keep busy between calls.
    pub fn start(builder: &mut Builder, count: usize, may_park: bool) -> (Runtime, Self) {
        let calls = Arc::<Calls>::default();
        let queue = calls.clone();
        builder.modelled_calls = Some(Arc::new(move |call| {
            queue.0.lock().push_front(Some(call));
            queue.1.notify_all();
        }));
        let runtime = builder.build().unwrap();
        let start = |index| {
            let (runtime, calls) = (runtime.handle().clone(), calls.clone());
            loom::thread::spawn(move || Self::answer(index, &runtime, &calls, may_park))
        };
        let this = Self {
            threads: (0..count).map(start).collect(),
            runtime: runtime.handle().clone(),
            calls,
        };
        (runtime, this)
    }

    fn answer(index: usize, runtime: &Handle, calls: &Calls, may_park: bool) {
        let mut core = Core::default();
        core.index = index;
        let mut queue = calls.0.lock();
        loop {
            let mut call = match queue.pop_front() {
                Some(Some(call)) => call,
                Some(None) => return,
                None if !may_park => {
                    queue = calls.1.wait(queue, None);
                    continue;
                }
                None => {
                    drop(queue);
                    runtime.0.before_park(&core);
                    queue = calls.0.lock();
                    while queue.is_empty() {
                        queue = calls.1.wait(queue, None);
                    }
                    runtime.0.after_park();
                    continue;
                }
            };
            drop(queue);
            while let Next::Continue(next) | Next::Yield(next) =
                context::with_current(&runtime.0, || {
                    runtime.0.run_slice(call, &Slice::modelled(&core))
                })
            {
                call = next;
            }
            queue = calls.0.lock();
        }
    }

    /// Shuts the runtime down, and checks that every job has ended.
    pub fn finish(self, runtime: Runtime) {
        drop(runtime);
        (self.calls.0.lock()).extend(self.threads.iter().map(|_| None));
        self.calls.1.notify_all();
        self.threads.into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(self.runtime.0.stage(), Stage::Drained);
    }
}

/// What the monitor can do to a runtime. It acts by the clock, so under loom a model takes its place.
#[derive(Clone)]
pub struct Monitor(pub Handle);

impl Monitor {
    pub fn request_maintenance(&self, worker: usize) {
        self.runner(worker).request_maintenance();
    }

    pub fn wake_helper_for(&self, worker: usize) {
        self.0.0.wake_helper_for(worker, self.runner(worker));
    }

    pub fn set_stalled(&self, worker: usize) {
        self.0.0.set_stalled(worker, true);
    }

    pub fn queue_offer(&self, worker: usize) {
        self.0.0.queue_offer(worker, self.runner(worker));
    }

    /// Waits until the home of `worker` is called, and starts its thread.
    pub fn start_home(&self, worker: usize) {
        let scheduler = &self.0.0;
        while !scheduler.has_home(worker) {
            scheduler.alarm.sleep_while(|| true);
            scheduler.start_homes().unwrap();
        }
    }

    /// One look at a shutdown, which under loom has no patience.
    pub fn oversee(&self) {
        let scheduler = &self.0.0;
        if scheduler.is_closed() {
            scheduler.oversee(StalledPolls::default());
        }
    }

    /// Polls the ready isolated green threads on this thread.
    pub fn rescue_green_threads(&self) {
        let _current = self.0.enter();
        self.0.0.rescue_green_threads(&Arc::default());
    }

    /// Starts a thread that runs jobs in the place of `worker`.
    pub fn appoint(&self, worker: usize) -> Backup {
        let (shared, is_wanted) = (Arc::default(), Arc::new(Mutex::new(true)));
        let theirs = (self.0.clone(), Arc::clone(&shared), is_wanted.clone());
        let thread = loom::thread::spawn(move || {
            let (handle, shared, is_wanted) = theirs;
            let _current = handle.enter();
            let _ = handle.0.cover(worker, &shared, || *is_wanted.lock());
        });
        Backup {
            shared,
            is_wanted,
            thread,
        }
    }

    fn runner(&self, worker: usize) -> &RunnerShared {
        &self.0.0.workers[worker].runner
    }
}

pub struct Backup {
    shared: Arc<RunnerShared>,
    is_wanted: Arc<Mutex<bool>>,
    thread: loom::thread::JoinHandle<()>,
}

impl Backup {
    /// Returns when the thread has ended.
    pub fn dismiss(self) {
        *self.is_wanted.lock() = false;
        self.shared.interrupt();
        self.thread.join().unwrap();
    }
}
