//! Blocks threads for exactly as long as a test wants.

use std::sync::{Arc, Condvar, Mutex};

use crate::support::{DEADLINE, OnDrop};

#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    arrivals: usize,
    is_open: bool,
}

impl Gate {
    /// Blocks until the gate opens.
    pub(crate) fn pass(&self) {
        self.change(|state| state.arrivals += 1);
        let (state, changed) = &*self.0;
        drop(changed.wait_while(state.lock().unwrap(), |state| !state.is_open));
    }

    /// Blocks until `count` threads are in this call at once.
    pub(crate) fn meet(&self, count: usize) {
        self.change(|state| state.arrivals += 1);
        self.expect_arrivals(count);
    }

    pub(crate) fn expect_arrivals(&self, count: usize) {
        let (state, changed) = &*self.0;
        let too_few = |state: &mut State| state.arrivals < count;
        let waited = changed.wait_timeout_while(state.lock().unwrap(), DEADLINE, too_few);
        let arrivals = waited.unwrap().0.arrivals;
        assert!(arrivals >= count, "{arrivals} of {count} threads arrived");
    }

    /// The gate opens when this drops, so a test that fails leaves no thread behind.
    pub(crate) fn opener(&self) -> OnDrop<impl FnMut()> {
        OnDrop(|| self.change(|state| state.is_open = true))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }
}
