//! A multi-threaded tokio that starts at first need. The one that runs libraries' tasks is *the* pool.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle, Runtime};

use super::Alarm;
use crate::job::ignore_panic;
use crate::sync::{Arc, Mutex};

pub(crate) struct Pool {
    /// What errors call it.
    name: &'static str,
    state: Mutex<State>,
    handle: OnceLock<Handle>,
    activity: Arc<Activity>,
}

enum State {
    Unstarted(Box<Builder>),
    Running(Runtime),
    /// It has been stopped, or has failed to start.
    Over,
}

/// What the pool's threads show of themselves.
struct Activity {
    /// How many are awake, and above that, how often one has parked or unparked.
    counts: AtomicU64,
    threads: u64,
    alarm: Arc<Alarm>,
}

const CHANGE: u64 = 1 << 32;

/// A look at the pool's threads. Two are equal if none has parked or unparked in between.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PoolSample(u64);

impl PoolSample {
    pub(crate) fn is_asleep(self) -> bool {
        self.0.is_multiple_of(CHANGE)
    }
}

impl Pool {
    /// Each of its threads ends the doze of `alarm` when it wakes, and calls `on_park` before it
    /// sleeps.
    pub(crate) fn new(
        name: &'static str,
        mut builder: Builder,
        threads: usize,
        alarm: Arc<Alarm>,
        on_park: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let activity = Arc::new(Activity {
            counts: AtomicU64::new(0),
            threads: threads as u64,
            alarm,
        });
        let (parks, unparks) = (activity.clone(), activity.clone());
        builder
            .worker_threads(threads)
            .enable_all()
            .on_thread_park(move || {
                on_park();
                parks.counts.fetch_add(CHANGE - 1, Relaxed);
            })
            .on_thread_unpark(move || unparks.wake(1));
        Self {
            name,
            state: Mutex::new(State::Unstarted(Box::new(builder))),
            handle: OnceLock::new(),
            activity,
        }
    }

    /// `None` until the pool has started.
    #[inline]
    pub(crate) fn handle(&self) -> Option<&Handle> {
        self.handle.get()
    }

    /// Starts the pool, unless that has been tried before or the pool has been stopped.
    pub(crate) fn start(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let State::Unstarted(builder) = &mut *state else {
            return Ok(());
        };
        self.activity.wake(self.activity.threads);
        // tokio panics when the system refuses it a thread.
        let built = catch_unwind(AssertUnwindSafe(|| builder.build()))
            .unwrap_or_else(|_| Err(io::Error::other("the system refused a thread")));
        *state = State::Over;
        let runtime = built.map_err(|cause| {
            let limits = "see the limits on threads (`ulimit -u`) and open files (`ulimit -n`)";
            let message = format!("cannot start {}: {cause}; {limits}", self.name);
            io::Error::new(cause.kind(), message)
        })?;
        self.handle.get_or_init(|| runtime.handle().clone());
        *state = State::Running(runtime);
        self.activity.alarm.end_doze();
        Ok(())
    }

    /// The handle, after a start if need be. `None` if that fails, which is logged once.
    pub(super) fn started(&self) -> Option<&Handle> {
        if self.handle().is_none()
            && let Err(error) = self.start()
        {
            // This may be in the middle of running a job, which must not unwind.
            ignore_panic(|| tracing::error!("{error}"));
        }
        self.handle()
    }

    /// Drops tokio's tasks and drivers, and waits for its threads.
    pub(crate) fn stop(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Over);
        ignore_panic(|| drop(state));
    }

    pub(super) fn sample(&self) -> PoolSample {
        let counts = self.handle().map(|_| self.activity.counts.load(Relaxed));
        PoolSample(counts.unwrap_or(0))
    }

    /// Whether the drivers may be unattended. The thread that leaves them to run a task counts on
    /// coming back, so if that task blocks, the others sleep on and no event is served.
    pub(super) fn may_be_frozen(&self, before: PoolSample, now: PoolSample) -> bool {
        before == now && (1..self.activity.threads).contains(&(now.0 % CHANGE))
    }
}

impl Activity {
    fn wake(&self, threads: u64) {
        self.counts.fetch_add(CHANGE + threads, Relaxed);
        self.alarm.end_doze();
    }
}

impl Drop for Pool {
    /// It is still running only if the rest never started. This thread may not be allowed to block.
    fn drop(&mut self) {
        if let State::Running(runtime) = std::mem::replace(&mut *self.state.lock(), State::Over) {
            runtime.shutdown_background();
        }
    }
}
