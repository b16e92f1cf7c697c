//! Lets an observer sleep for as long as every thread that it watches does, or wakes only briefly.
//!
//! The observer raises `dozing`, fences and looks at the threads again. A thread that wakes shows
//! that, fences and looks at `dozing`. So one of them sees the other.
//!
//! To wake the observer for each tick of a timer would cost more than the tick. So a thread may
//! *snooze* instead: it sets the timer that the observer waits on, and the last of such threads
//! to go back to sleep cancels it.

use std::time::{Duration, Instant};

use super::Signal;
use super::timer::Timer;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, fence};
use crate::sync::{LOOM, Mutex};

/// How long threads may be awake unobserved.
const SNOOZE: Duration = Duration::from_millis(2);
/// With more snoozes than this in that time, to observe is cheaper.
const MAX_SNOOZES: u32 = 4;

/// The default has no timer, and so no snoozes.
#[derive(Default)]
pub(crate) struct Alarm {
    dozing: AtomicBool,
    signal: Signal,
    timer: Option<Timer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    setting: Setting,
    /// The threads that have snoozed and are still awake.
    awake: usize,
    /// Since when snoozes have been counted, and their number.
    recent: Option<(Instant, u32)>,
}

/// What has been done to the timer since the doze began.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Setting {
    #[default]
    Off,
    Later,
    Now,
}

/// A thread's promise to call `Alarm::back_to_sleep`. If it is dropped, the observer wakes.
#[must_use]
pub(crate) struct Snooze(());

impl Alarm {
    /// One that allows snoozes, if the system has a timer to give.
    pub(crate) fn with_timer() -> Self {
        Self {
            timer: Timer::new(),
            ..Self::default()
        }
    }

    /// For a thread that has just shown that it is awake.
    pub(crate) fn end_doze(&self) {
        fence(SeqCst);
        if self.dozing.load(Relaxed) {
            self.wake(&mut self.state.lock());
        }
    }

    /// As `end_doze`, for a thread that needs no observer if it is soon asleep again.
    pub(crate) fn snooze(&self) -> Option<Snooze> {
        fence(SeqCst);
        self.dozing.load(Relaxed).then(|| self.set_for_later())?
    }

    #[cold]
    fn set_for_later(&self) -> Option<Snooze> {
        let mut state = self.state.lock();
        let Some(timer) = self.timer.as_ref().filter(|_| state.allows_snooze()) else {
            self.wake(&mut state);
            return None;
        };
        if state.setting == Setting::Off {
            state.setting = Setting::Later;
            timer.set(SNOOZE);
        }
        state.awake += 1;
        Some(Snooze(()))
    }

    #[cold]
    pub(crate) fn back_to_sleep(&self, _: Snooze) {
        let mut state = self.state.lock();
        state.awake -= 1;
        if state.awake == 0 && state.setting == Setting::Later {
            state.setting = Setting::Off;
            self.timer.iter().for_each(Timer::cancel);
        }
    }

    fn wake(&self, state: &mut State) {
        match (
            &self.timer,
            std::mem::replace(&mut state.setting, Setting::Now),
        ) {
            (_, Setting::Now) => {}
            (Some(timer), _) => timer.set(Duration::from_nanos(1)),
            (None, _) => self.signal.notify(),
        }
    }

    /// Sleeps until `end_doze` or `ring` is called or a snooze lasts, if `all_asleep` still holds.
    /// It may also return for no reason.
    pub(crate) fn doze(&self, all_asleep: impl FnOnce() -> bool) {
        self.state.lock().setting = Setting::Off;
        self.dozing.store(true, Relaxed);
        fence(SeqCst);
        if all_asleep() && !self.signal.take() {
            (self.timer.as_ref()).map_or_else(|| self.signal.wait(None), Timer::wait);
        }
        self.dozing.store(false, Relaxed);
    }

    /// Sleeps for up to `limit`, or until `ring` is called.
    pub(crate) fn nap(&self, limit: Duration) {
        self.signal.wait(Some(limit));
    }

    pub(crate) fn ring(&self) {
        self.signal.notify();
        if self.timer.is_some() {
            self.end_doze();
        }
    }
}

impl State {
    fn allows_snooze(&mut self) -> bool {
        let now = Instant::now();
        let recent = self.recent.filter(|&(since, _)| now - since < SNOOZE);
        let (since, count) = recent.unwrap_or((now, 0));
        self.recent = Some((since, count + 1));
        // Under loom, which replays each run, time must decide nothing.
        LOOM || count < MAX_SNOOZES
    }
}
