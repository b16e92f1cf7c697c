//! What a computation needs if it has begun on a stack that can suspend: that of a green thread.

use std::sync::OnceLock;

use super::Theft;
use crate::sync::{Arc, Mutex, Signal};

pub(crate) trait Suspender: Sync {
    /// For a thief: calls `branch` where it may suspend, and blocks meanwhile. It may also not call it.
    fn run(&self, thieves: &Thieves, branch: &mut dyn FnMut());

    /// For the owner: suspends until the closure has ended, unless it cannot suspend here.
    fn wait(&self, theft: &Theft);

    /// For an owner that helps: calls `branch` here, as shielded from a cancellation as it was offered.
    fn help(&self, branch: &mut dyn FnMut());

    /// Whether the closures go on after a cancellation.
    fn is_shielded(&self) -> bool;

    /// Whether the running stack has been cancelled, shielded or not.
    fn is_cancelled(&self) -> bool;
}

/// Gives the `Suspender` of the running stack, if it has one. It is set before any stack can.
pub(crate) static SUSPENDER: OnceLock<fn() -> Option<&'static dyn Suspender>> = OnceLock::new();

pub(super) fn suspender() -> Option<&'static dyn Suspender> {
    SUSPENDER.get()?()
}

/// The thieves of one computation whose closures are suspended.
///
/// A cancellation reaches them all at once, for one may hold what the clean-up of another needs.
#[derive(Default)]
pub(crate) struct Thieves(Mutex<State>);

#[derive(Default)]
struct State {
    asleep: Vec<Arc<Signal>>,
    is_cancelled: bool,
}

impl Thieves {
    pub(super) fn cancel(&self) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        state.asleep.drain(..).for_each(|thief| thief.notify());
    }

    /// Calls `sleep`, which waits on `signal`, unless there is a cancellation. Says whether there is.
    pub(crate) fn sleep_unless_cancelled(
        &self,
        signal: &Arc<Signal>,
        sleep: impl FnOnce(),
    ) -> bool {
        let mut state = self.0.lock();
        if !state.is_cancelled {
            state.asleep.push(signal.clone());
            drop(state);
            sleep();
            state = self.0.lock();
            state.asleep.retain(|it| !Arc::ptr_eq(it, signal));
        }
        state.is_cancelled
    }
}
