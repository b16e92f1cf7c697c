//! Starts a runtime's threads, and waits for them with a deadline.

use std::io;
use std::time::Instant;

use crate::sync::{Arc, Condvar, Mutex, thread};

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

pub(crate) type Body = Box<dyn FnOnce() -> Afterwards + Send>;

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
    pub(crate) fn reap(&self) {
        let exiting = std::mem::take(&mut self.state.lock().exiting);
        exiting.into_iter().for_each(|thread| _ = thread.join());
    }

    /// Has `join` pass over the calling thread, which will never end.
    pub(super) fn forget_this_thread(&self) {
        let this = thread::current().id();
        (self.state.lock().running).retain(|(_, handle)| handle.thread().id() != this);
        self.ended.notify_all();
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
        if state.running.is_empty() {
            threads.ended.notify_all();
        }
        drop(state);
        if *afterwards == Afterwards::Linger {
            loop {
                thread::park();
            }
        }
    }
}
