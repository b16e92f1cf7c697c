//! Starts a runtime's threads, and waits for them with a deadline.

use std::io;
use std::time::Instant;

use super::{Scheduler, context};
use crate::job::ignore_panic;
use crate::sync::{Arc, Condvar, Mutex, SameCpu, thread};

/// For the threads that watch the others. It is generous, because a subscriber may run on them.
pub(crate) const HELPER_STACK_SIZE: usize = 2 << 20;

/// What the application has called on the threads that run its code.
#[derive(Clone, Default)]
pub(crate) struct ThreadHooks {
    pub(crate) name: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    pub(crate) on_start: Hook,
    pub(crate) on_stop: Hook,
    pub(crate) on_park: Hook,
    pub(crate) on_unpark: Hook,
}

#[derive(Clone, Default)]
pub(crate) struct Hook(pub(crate) Option<Arc<dyn Fn() + Send + Sync>>);

impl Hook {
    pub(crate) fn call(&self) {
        if let Some(hook) = &self.0 {
            ignore_panic(&**hook);
        }
    }
}

impl ThreadHooks {
    /// The caller may be the monitor, which must outlive a panic of the application's.
    pub(crate) fn thread_name(&self) -> String {
        let mut name = None;
        ignore_panic(|| name = self.name.as_ref().map(|name| name()));
        name.unwrap_or_else(|| "dunlin-worker".to_owned())
    }
}

impl Scheduler {
    /// Starts a thread that runs `body` between the application's hooks, as `worker` if that is given.
    pub(crate) fn spawn_thread(
        self: &Arc<Self>,
        worker: Option<usize>,
        body: impl FnOnce(&Arc<Self>) -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        self.spawn_thread_with_stack(worker, self.config.stack_size, body)
    }

    pub(crate) fn spawn_thread_with_stack(
        self: &Arc<Self>,
        worker: Option<usize>,
        stack_size: usize,
        body: impl FnOnce(&Arc<Self>) -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        let (this, name) = (self.clone(), self.config.hooks.thread_name());
        // Its threads take turns, so one CPU serves them best.
        let same_cpu = self
            .is_serial()
            .then(|| SameCpu::bring(super::current::os_thread()));
        let undo = same_cpu.iter().flatten().map(SameCpu::undo_in_child).next();
        self.threads.spawn(&name, stack_size, move || {
            undo.into_iter().for_each(|undo| undo());
            if let Some(cpus) = &this.config.cpus {
                worker.map_or_else(|| cpus.unpin(), |worker| cpus.pin_worker(worker));
            }
            this.adopt_thread();
            context::with_current(&this, || {
                this.call_hook(&this.config.hooks.on_start);
                let afterwards = body(&this);
                this.call_hook(&this.config.hooks.on_stop);
                // Donors come and go, and an unjoined thread keeps its stack.
                if !this.is_closed() {
                    this.threads.reap();
                }
                afterwards
            })
        })
    }

    /// For a thread that is not tokio's.
    pub(super) fn call_hook(&self, hook: &Hook) {
        ignore_panic(|| {
            let _current = hook.0.as_ref().map(|_| self.tokio.enter());
            hook.call();
        });
    }

    /// It does nothing if the monitor is running.
    pub(crate) fn start_monitor(self: &Arc<Self>) -> io::Result<()> {
        let mut has_monitor = self.has_monitor.lock();
        if let Some(start) = self.config.start_monitor.filter(|_| !*has_monitor) {
            start(self)?;
            *has_monitor = true;
        }
        Ok(())
    }

    /// Keeps a monitor from ever starting. Returns whether it falls to the caller to stop tokio.
    pub(crate) fn forgo_monitor(&self) -> bool {
        !std::mem::replace(&mut *self.has_monitor.lock(), true)
    }
}

#[derive(Default)]
pub(crate) struct Threads {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    started: u64,
    running: Vec<(u64, thread::JoinHandle<()>)>,
    /// None is detached, for it may still be in a thread-local's destructor.
    exiting: Vec<thread::JoinHandle<()>>,
}

/// What a thread does when its work is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Afterwards {
    Exit,
    /// It sleeps for ever, because something that was leaked may point to its thread-locals.
    Linger,
}

impl Threads {
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        stack_size: usize,
        body: impl FnOnce() -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        let builder = thread::Builder::new()
            .name(name.to_owned())
            .stack_size(stack_size);
        let mut state = self.state.lock();
        state.started += 1;
        let (threads, number) = (self.clone(), state.started);
        let spawned = builder.spawn(move || {
            let mut end = End(threads, number, Afterwards::Exit);
            end.2 = body();
        });
        let handle = spawned.map_err(no_thread)?;
        state.running.push((number, handle));
        Ok(())
    }

    /// Waits for the threads that are exiting, and so frees their stacks. For one that is running.
    fn reap(&self) {
        let exiting = std::mem::take(&mut self.state.lock().exiting);
        exiting.into_iter().for_each(|thread| _ = thread.join());
    }

    /// Blocks for ever, and has `join` pass over the calling thread.
    pub(crate) fn abandon_this_thread(&self) -> ! {
        let this = thread::current().id();
        (self.state.lock().running).retain(|(_, handle)| handle.thread().id() != this);
        self.ended.notify_all();
        loop {
            thread::park();
        }
    }

    /// Returns whether every thread ended in time.
    pub(crate) fn join(&self, deadline: Option<Instant>) -> bool {
        let mut state = self.state.lock();
        while !state.running.is_empty() {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return false;
            }
            state = self.ended.wait(state, left);
        }
        let exiting = std::mem::take(&mut state.exiting);
        drop(state);
        for thread in exiting {
            // The panic hook has reported any panic.
            let _ = thread.join();
        }
        true
    }
}

pub(crate) fn no_thread(cause: io::Error) -> io::Error {
    let limits = "see the limits on threads (`ulimit -u`, the cgroup's `pids.max`), on memory, and \
                  after `mlockall` on locked memory (`ulimit -l`)";
    io::Error::new(
        cause.kind(),
        format!("cannot start a thread: {cause}; {limits}"),
    )
}

struct End(Arc<Threads>, u64, Afterwards);

impl Drop for End {
    fn drop(&mut self) {
        let Self(threads, number, afterwards) = self;
        let mut state = threads.state.lock();
        let this = state
            .running
            .extract_if(.., |(running, _)| running == number)
            .next();
        if *afterwards == Afterwards::Exit {
            state.exiting.extend(this.map(|(_, handle)| handle));
        }
        let is_last = state.running.is_empty();
        drop(state);
        if is_last {
            threads.ended.notify_all();
        }
        if *afterwards == Afterwards::Linger {
            loop {
                thread::park();
            }
        }
    }
}
