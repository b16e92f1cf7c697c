//! Runs a function on tokio's blocking pool, inside an ordinary cell.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Handle;
use super::context::{self, Role};
use super::threads::no_thread;
use crate::job::{Job, JoinHandle, Kind, Origin, Work};

struct Function<F>(Option<F>);

impl<F> Unpin for Function<F> {}

impl<F, R> Work for Function<F>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    type Output = R;

    const KIND: Kind = Kind::Blocking;

    fn resume(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<R> {
        Poll::Ready(self.0.take().expect("blocking work runs once")())
    }
}

/// Cancels the job if the pool drops it unrun.
struct Waiting(Option<Job>);

impl Waiting {
    fn run(mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(|job| job.run_to_end(false));
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(|job| job.run_to_end(true));
    }
}

impl Handle {
    pub(crate) fn spawn_function<F, R>(
        &self,
        function: F,
        origin: Origin,
    ) -> io::Result<JoinHandle<R>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let (job, handle) = self.scheduler().create(Function(Some(function)), origin);
        // The pool keeps a job that it had no thread for.
        self.send_to_pool(Waiting(Some(job)))
            .inspect_err(|_| handle.abort())?;
        Ok(handle)
    }

    /// Every job goes to the first reactor's pool, so that one limit covers them all.
    ///
    /// Never inlined, because it uses foreign thread-locals for a green thread that may move.
    #[inline(never)]
    fn send_to_pool(&self, job: Waiting) -> io::Result<()> {
        let reactor = &self.scheduler().reactors[0];
        let pool = reactor
            .handle()
            .expect("`spawn_blocking` needs a reactor, and there is none under loom");
        if self.scheduler().is_closed() {
            let _current = reactor.try_enter();
            drop(job);
            return Ok(());
        }
        let handle = self.clone();
        let run = move || context::lend(&handle, Role::Free, || job.run());
        // tokio's stable interface panics when the system refuses it a thread.
        catch_unwind(AssertUnwindSafe(|| drop(pool.spawn_blocking(run))))
            .map_err(|_| no_thread(io::Error::other("the blocking pool has none")))
    }
}
