//! The values and runtimes that models are played with.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use dunlin::runtime::{Builder, Runtime};
use loom::alloc::Track;
use loom::cell::Cell;
use loom::sync::atomic::AtomicBool;

/// Plain memory. loom objects if two threads use it with nothing to order them, if it drops twice,
/// or if it never drops.
pub struct Token {
    dropped: Cell<bool>,
    _leak: Track<()>,
}

impl Default for Token {
    fn default() -> Self {
        Self {
            dropped: Cell::new(false),
            _leak: Track::new(()),
        }
    }
}

impl Token {
    /// Writes to the token.
    pub fn touch(&self) {
        assert!(
            !self.dropped.replace(false),
            "a token was used after its drop"
        );
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        assert!(!self.dropped.replace(true), "a token dropped twice");
    }
}

/// Runs a closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// An event that one task awaits. It orders nothing, so only the wake can make it visible.
#[derive(Clone, Default)]
pub struct Flag(Arc<(AtomicBool, std::sync::Mutex<Option<Waker>>)>);

impl Flag {
    /// Is ready once it sees the flag. It leaves its waker at the first poll alone.
    pub async fn wait(self) {
        let mut is_first = true;
        poll_fn(|cx| {
            if std::mem::take(&mut is_first) {
                let waker = cx.waker().clone();
                *self.0.1.lock().unwrap() = Some(waker);
            }
            match self.0.0.load(Relaxed) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }

    /// Takes the waker that [`wait`](Self::wait) has left.
    pub fn waker(&self) -> Waker {
        self.0.1.lock().unwrap().take().expect("nobody waits yet")
    }

    /// Sets the flag, and wakes nobody.
    pub fn raise(&self) {
        self.0.0.store(true, Relaxed);
    }
}

/// Blocks one thread until another lets it pass.
#[derive(Clone, Default)]
pub struct Gate(Arc<(loom::sync::Mutex<bool>, loom::sync::Condvar)>);

impl Gate {
    /// Blocks until the gate is open.
    pub fn pass(&self) {
        let mut is_open = self.0.0.lock().unwrap();
        while !*is_open {
            is_open = self.0.1.wait(is_open).unwrap();
        }
    }

    /// Opens the gate for good.
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }
}

/// Blocks its worker until another has run one of its children.
pub async fn block_on_a_job_in_the_ring() {
    let gate = Gate::default();
    // One goes to the run-next slot, for which only the monitor guarantees a thief.
    for opener in [gate.clone(), gate.clone()] {
        dunlin::spawn(async move { opener.open() });
    }
    gate.pass();
}

/// A runtime whose workers have yet to run.
pub fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Runs `set_up` in one interleaving only, and then the other threads until they all block.
pub fn parked<T>(set_up: impl FnOnce() -> T) -> T {
    loom::stop_exploring();
    let made = set_up();
    loom::thread::yield_now();
    loom::explore();
    made
}

/// Shuts down in one interleaving only, for a model that is about something else.
pub fn finish(runtime: Runtime) {
    loom::skip_branch();
    drop(runtime);
}
