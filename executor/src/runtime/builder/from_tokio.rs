//! The settings that are here so that a program written for tokio's builder keeps its meaning.

use std::time::Duration;

use super::Builder;
use crate::scheduler::InOrder;
use crate::sync::Arc;

/// What is passed on to the runtime's tokio.
#[derive(Clone, Default)]
pub(in crate::runtime) struct Tuning {
    pub(in crate::runtime) keep_alive: Option<Duration>,
    pub(in crate::runtime) event_interval: Option<u32>,
    global_queue_interval: Option<u32>,
    events_per_tick: Option<usize>,
    events_per_busy_tick: Option<usize>,
}

impl Tuning {
    /// With tokio's defaults.
    pub(in crate::runtime) fn in_order(&self) -> InOrder {
        InOrder {
            event_interval: self.event_interval.unwrap_or(61),
            global_queue_interval: self.global_queue_interval.unwrap_or(31),
        }
    }

    pub(in crate::runtime) fn apply(&self, tokio: &mut tokio::runtime::Builder) {
        self.keep_alive.map(|it| tokio.thread_keep_alive(it));
        self.event_interval.map(|it| tokio.event_interval(it));
        self.global_queue_interval
            .map(|it| tokio.global_queue_interval(it));
        self.events_per_tick
            .map(|it| tokio.max_io_events_per_tick(it));
        self.events_per_busy_tick
            .map(|it| tokio.max_io_events_per_busy_tick(it));
    }
}

/// More of tokio's settings. Those that go to tokio do not apply under
/// [`tokio_handle`](Self::tokio_handle), whose runtime has its own.
impl Builder {
    /// Does nothing: I/O and time are always on.
    pub fn enable_all(&mut self) -> &mut Self {
        self
    }

    /// Does nothing: I/O is always on.
    pub fn enable_io(&mut self) -> &mut Self {
        self
    }

    /// Does nothing: time is always on.
    pub fn enable_time(&mut self) -> &mut Self {
        self
    }

    /// Names the runtime, for [`Handle::name`](crate::runtime::Handle::name).
    ///
    /// # Panics
    ///
    /// If the name is blank.
    #[track_caller]
    pub fn name(&mut self, name: impl Into<String>) -> &mut Self {
        let name = name.into();
        assert!(!name.trim().is_empty(), "a runtime's name cannot be empty");
        self.name = Some(name);
        self
    }

    /// As [`thread_name`](Self::thread_name), with a call of `name` for each thread.
    pub fn thread_name_fn(
        &mut self,
        name: impl Fn() -> String + Send + Sync + 'static,
    ) -> &mut Self {
        self.hooks.name = Some(Arc::new(name));
        self
    }

    /// Calls `hook` on a thread that runs tasks and has nothing left to do, just before it sleeps.
    /// It may spawn.
    pub fn on_thread_park(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.hooks.on_park.0 = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` on such a thread as it wakes, once for each call of the hook above.
    pub fn on_thread_unpark(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.hooks.on_unpark.0 = Some(Arc::new(hook));
        self
    }

    /// Sets how long an idle thread of the blocking pool stays. The default is 10 seconds.
    pub fn thread_keep_alive(&mut self, duration: Duration) -> &mut Self {
        self.tuning.keep_alive = Some(duration);
        self
    }

    /// Sets the most polls between two looks at sockets and timers. The default is 61.
    ///
    /// It counts tasks from `tokio::spawn`, and all tasks of a current-thread, seeded or paused
    /// runtime. Between dunlin's tasks, any other looks about every 100 µs.
    ///
    /// # Panics
    ///
    /// If `polls` is zero.
    #[track_caller]
    pub fn event_interval(&mut self, polls: u32) -> &mut Self {
        assert!(polls > 0, "`event_interval` must be greater than 0");
        self.tuning.event_interval = Some(polls);
        self
    }

    /// As tokio's, for tasks from `tokio::spawn` and those of a current-thread runtime. dunlin's
    /// others have fixed bounds on their waits.
    ///
    /// # Panics
    ///
    /// If `polls` is zero.
    #[track_caller]
    pub fn global_queue_interval(&mut self, polls: u32) -> &mut Self {
        assert!(polls > 0, "`global_queue_interval` must be greater than 0");
        self.tuning.global_queue_interval = Some(polls);
        self
    }

    /// As tokio's.
    ///
    /// # Panics
    ///
    /// If `events` is zero.
    #[track_caller]
    pub fn max_io_events_per_tick(&mut self, events: usize) -> &mut Self {
        assert!(
            events > 0,
            "`max_io_events_per_tick` must be greater than 0"
        );
        self.tuning.events_per_tick = Some(events);
        self
    }

    /// As tokio's.
    ///
    /// # Panics
    ///
    /// If `events` is zero.
    #[track_caller]
    pub fn max_io_events_per_busy_tick(&mut self, events: usize) -> &mut Self {
        assert!(
            events > 0,
            "`max_io_events_per_busy_tick` must be greater than 0"
        );
        self.tuning.events_per_busy_tick = Some(events);
        self
    }
}
