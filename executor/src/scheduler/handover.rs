//! Passes a worker between tokio's threads and its home, so that one runs it at a time.
//!
//! All of it is under one lock, which threads other than the one that runs the worker rarely take.
//! Whoever gives the worker a job queues that first and then comes here. Whoever releases the
//! worker comes here first and then looks at its queues. So one of them sees the other.

use crate::sync::{Counter, Mutex};

pub(super) struct Handover<T> {
    state: Mutex<State<T>>,
    /// Not zero if `claim` would probably succeed.
    is_free: Counter,
    /// Not zero if its home was the last to run it.
    was_at_home: Counter,
}

struct State<T> {
    /// `None` while some thread runs it.
    idle: Option<T>,
    home: Home,
    /// The core on which a slice is on its way to resume the worker.
    resumer: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Unstarted,
    /// It is needed, and its thread has yet to start.
    Requested,
    Starting,
    Asleep,
    /// It gets the worker as soon as that is idle.
    Called,
    Running,
    /// It must look for work again before it lets go.
    CalledAgain,
    /// The scheduler has drained.
    Retired,
}

/// What is left to do for a call of the home.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallHome {
    Nothing,
    StartThread,
    /// The worker is idle, so wake the home.
    Wake,
    /// Have the thread that runs the worker release it.
    Interrupt,
}

#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Released {
    Free,
    /// Wake the home, which has been called.
    ToHome,
    Retired,
}

pub(super) struct Retired;

impl<T> Default for Handover<T> {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                idle: None,
                home: Home::Unstarted,
                resumer: None,
            }),
            is_free: Counter::default(),
            was_at_home: Counter::default(),
        }
    }
}

impl<T> State<T> {
    fn is_free(&self) -> bool {
        self.idle.is_some() && self.home != Home::Called
    }
}

impl<T> Handover<T> {
    #[inline]
    fn edit<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.is_free.set(state.is_free().into());
        result
    }

    #[inline]
    pub(super) fn seems_free(&self) -> bool {
        self.is_free.get() != 0
    }

    pub(super) fn seems_free_at_home(&self) -> bool {
        self.seems_free() && self.was_at_home.get() != 0
    }

    pub(super) fn is_free(&self) -> bool {
        self.state.lock().is_free()
    }

    /// For any thread but the home.
    #[inline]
    pub(super) fn claim(&self) -> Option<T> {
        self.edit(|state| state.is_free().then(|| state.idle.take())?)
    }

    /// As `claim`, for a slice that has come to resume the worker.
    #[inline]
    pub(super) fn resume(&self) -> Option<T> {
        self.edit(|state| {
            state.resumer = None;
            state.is_free().then(|| state.idle.take())?
        })
    }

    /// Undoes a claim. `resumer` is the core that will resume the worker, if any.
    #[inline]
    pub(super) fn release(&self, worker: T, resumer: Option<usize>) -> Released {
        self.was_at_home.set(0);
        self.put_back(worker, resumer)
    }

    #[inline]
    fn put_back(&self, worker: T, resumer: Option<usize>) -> Released {
        let (released, _dropped_after_the_lock) = self.edit(|state| {
            if state.home == Home::Retired {
                return (Released::Retired, Some(worker));
            }
            state.idle = Some(worker);
            if state.home == Home::Called {
                return (Released::ToHome, None);
            }
            state.resumer = resumer.or(state.resumer);
            (Released::Free, None)
        });
        released
    }

    /// Shows `visit` the worker, if it is free. `visit` must not come back here.
    #[inline]
    pub(super) fn borrow<R>(&self, visit: impl FnOnce(&T) -> R) -> Option<R> {
        let state = self.state.lock();
        state.idle.as_ref().filter(|_| state.is_free()).map(visit)
    }

    /// As `borrow`, to give the worker `job`. Returns whether `core` has yet to be told to resume it.
    #[inline]
    pub(super) fn give<J>(
        &self,
        core: usize,
        job: J,
        queue: impl FnOnce(&T, J),
    ) -> Result<bool, J> {
        let mut state = self.state.lock();
        match &state.idle {
            Some(worker) if state.is_free() => queue(worker, job),
            _ => return Err(job),
        }
        Ok(state.resumer.replace(core) != Some(core))
    }

    /// Drops the worker, now or when it is released.
    pub(super) fn retire(&self) {
        let _dropped_after_the_lock = self.edit(|state| {
            state.home = Home::Retired;
            state.idle.take()
        });
    }
}

/// The home's side.
impl<T> Handover<T> {
    /// Has the home run the worker, once at least.
    pub(super) fn call_home(&self) -> CallHome {
        self.edit(|state| {
            let (home, action) = match state.home {
                Home::Unstarted => (Home::Requested, CallHome::StartThread),
                Home::Asleep if state.idle.is_some() => (Home::Called, CallHome::Wake),
                Home::Asleep => (Home::Called, CallHome::Interrupt),
                Home::Running => (Home::CalledAgain, CallHome::Nothing),
                unchanged => (unchanged, CallHome::Nothing),
            };
            state.home = home;
            action
        })
    }

    /// Calls `start` if the home is needed, and has no thread. That must call `home_starts`.
    pub(super) fn start_home<E>(&self, start: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let change = |from, to| {
            self.edit(|state| {
                let applies = state.home == from;
                state.home = if applies { to } else { state.home };
                applies
            })
        };
        if !change(Home::Requested, Home::Starting) {
            return Ok(());
        }
        start().inspect_err(|_| _ = change(Home::Starting, Home::Requested))
    }

    /// For the home's thread, which must then interrupt whoever runs the worker.
    pub(super) fn home_starts(&self) {
        self.edit(|state| {
            if state.home != Home::Retired {
                state.home = Home::Called;
            }
        });
    }

    pub(super) fn has_home(&self) -> bool {
        !matches!(self.state.lock().home, Home::Unstarted | Home::Requested)
    }

    /// Whether the home has the worker, or is about to.
    pub(super) fn is_with_home(&self) -> bool {
        use Home::*;
        matches!(
            self.state.lock().home,
            Starting | Called | Running | CalledAgain
        )
    }

    pub(super) fn is_home_called(&self) -> bool {
        self.state.lock().home == Home::Called
    }

    /// `None` means that the home should sleep until it is woken.
    pub(super) fn claim_at_home(&self) -> Result<Option<T>, Retired> {
        self.edit(|state| match state.home {
            Home::Retired => Err(Retired),
            Home::Called => Ok(state.idle.take().inspect(|_| state.home = Home::Running)),
            _ => Ok(None),
        })
    }

    pub(super) fn release_at_home(&self, worker: T) -> Released {
        self.edit(|state| {
            state.home = match state.home {
                Home::CalledAgain => Home::Called,
                Home::Running => Home::Asleep,
                unchanged => unchanged,
            };
        });
        self.was_at_home.set(1);
        self.put_back(worker, None)
    }
}
