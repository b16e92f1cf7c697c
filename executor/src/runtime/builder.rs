//! A runtime's settings.

use std::num::NonZero;
use std::{env, fmt, io};

use super::Runtime;
use crate::job::{JoinError, PanicHook, Route};
use crate::sync::{Arc, LOOM};

const WORKERS_VARIABLE: &str = "DUNLIN_WORKER_THREADS";

pub(super) type ThreadHook = Arc<dyn Fn() + Send + Sync>;

/// Configures and starts a [`Runtime`].
///
/// ```
/// let runtime = dunlin::runtime::Builder::new()
///     .worker_threads(4)
///     .thread_name("api")
///     .on_unjoined_panic(|error| eprintln!("{error}"))
///     .build()?;
/// assert_eq!(runtime.metrics().num_workers(), 4);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Builder {
    workers: Option<usize>,
    pub(super) thread_name: String,
    pub(super) stack_size: usize,
    pub(super) max_blocking_threads: usize,
    pub(super) pin_workers: bool,
    pub(super) shuffle: bool,
    pub(super) tokio_pool: bool,
    pub(super) tokio: Option<tokio::runtime::Handle>,
    pub(super) on_thread_start: Option<ThreadHook>,
    pub(super) on_thread_stop: Option<ThreadHook>,
    pub(super) on_unjoined_panic: Option<PanicHook>,
}

impl Builder {
    /// A builder with every setting at its default.
    pub fn new() -> Self {
        Self {
            workers: None,
            thread_name: "dunlin-worker".to_owned(),
            // loom's own default is too small for a panic.
            stack_size: if LOOM { 64 << 10 } else { 2 << 20 },
            max_blocking_threads: 512,
            pin_workers: false,
            shuffle: false,
            tokio_pool: false,
            tokio: None,
            on_thread_start: None,
            on_thread_stop: None,
            on_unjoined_panic: None,
        }
    }

    /// Sets the number of workers.
    ///
    /// The default is the value of `DUNLIN_WORKER_THREADS`, or else the number of CPUs that the
    /// affinity mask and the cgroup's quota allow.
    ///
    /// # Panics
    ///
    /// If `workers` is zero or above 65,535.
    #[track_caller]
    pub fn worker_threads(&mut self, workers: usize) -> &mut Self {
        assert!(
            (1..=Route::MAX_WORKERS).contains(&workers),
            "`worker_threads` cannot be {workers}: a runtime needs at least 1 worker, and at most {}",
            Route::MAX_WORKERS
        );
        self.workers = Some(workers);
        self
    }

    /// Names the threads that run tasks. The default is `dunlin-worker`.
    ///
    /// # Panics
    ///
    /// If the name contains a NUL character.
    #[track_caller]
    pub fn thread_name(&mut self, name: impl Into<String>) -> &mut Self {
        let name = name.into();
        assert!(
            !name.contains('\0'),
            "`thread_name` cannot contain a NUL character"
        );
        self.thread_name = name;
        self
    }

    /// Sets the stack size, in bytes, of the threads that run tasks. The default is 2 MiB.
    pub fn thread_stack_size(&mut self, bytes: usize) -> &mut Self {
        self.stack_size = bytes;
        self
    }

    /// Limits the threads that run `task::spawn_blocking` jobs. Further
    /// jobs wait. The default is 512. As many backup threads again may be inside
    /// `task::block_in_place`.
    ///
    /// tokio's own blocking jobs, such as those of `tokio::fs`, go to the current tokio runtime,
    /// and each of those has this limit too. Under [`tokio_pool`](Self::tokio_pool) there is just
    /// one. It does not apply under [`tokio_handle`](Self::tokio_handle).
    ///
    /// # Panics
    ///
    /// If `threads` is zero.
    #[track_caller]
    pub fn max_blocking_threads(&mut self, threads: usize) -> &mut Self {
        assert!(threads > 0, "`max_blocking_threads` cannot be 0");
        self.max_blocking_threads = threads;
        self
    }

    /// Pins each worker to one of the CPUs that the building thread may use, in turn.
    ///
    /// The runtime's other threads stay unpinned. On Linux, a thread or a child process that a task
    /// starts inherits its worker's CPU, so start it in `spawn_blocking`. Under
    /// [`tokio_handle`](Self::tokio_handle), the application's blocking threads may inherit it too.
    pub fn pin_workers(&mut self, pin: bool) -> &mut Self {
        self.pin_workers = pin;
        self
    }

    /// Resumes every task on another worker than the one it suspended on, unless it is pinned.
    ///
    /// This is for tests: it turns a rare move into a certain one.
    pub fn shuffle(&mut self, shuffle: bool) -> &mut Self {
        self.shuffle = shuffle;
        self
    }

    /// Makes a multi-threaded tokio runtime the current one in all work, from its first poll.
    ///
    /// By default, work gets that runtime, the *pool*, only once it has been seen to call
    /// `tokio::spawn`, and never if there is just one worker. With this option, every task from
    /// `tokio::spawn` runs exactly as it does on tokio. The price is that sockets and timers live in
    /// the pool too, so each of their events crosses threads on its way to a dunlin task.
    ///
    /// ```
    /// let runtime = dunlin::runtime::Builder::new().tokio_pool(true).build()?;
    /// let task = runtime.block_on(async { tokio::spawn(async { tokio::task::block_in_place(|| 7) }).await });
    /// assert_eq!(task?, 7);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn tokio_pool(&mut self, from_first_poll: bool) -> &mut Self {
        self.tokio_pool = from_first_poll;
        self
    }

    /// Uses the application's tokio runtime for I/O, timers, `tokio::spawn` and blocking jobs,
    /// in place of a reactor for each worker.
    ///
    /// That runtime must be running, and must outlive this one. Its tasks can call
    /// `dunlin::spawn`, which goes to the dunlin runtime that was last built on it.
    pub fn tokio_handle(&mut self, handle: tokio::runtime::Handle) -> &mut Self {
        self.tokio = Some(handle);
        self
    }

    /// Calls `hook` on each thread that may run tasks or blocking jobs, before it runs any.
    pub fn on_thread_start(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.on_thread_start = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` on each of those threads before it exits.
    pub fn on_thread_stop(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.on_thread_stop = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` with each panic that no `task::JoinHandle` received.
    ///
    /// It runs on the worker, or in the drop of the handle if the task panicked before that.
    pub fn on_unjoined_panic(
        &mut self,
        hook: impl Fn(JoinError) + Send + Sync + 'static,
    ) -> &mut Self {
        self.on_unjoined_panic = Some(Arc::new(hook));
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    ///
    /// If the system has no thread or descriptor to spare, if `DUNLIN_WORKER_THREADS` is not a
    /// number of workers, or if both `tokio_pool(true)` and `tokio_handle` are set.
    pub fn build(&mut self) -> io::Result<Runtime> {
        if self.tokio_pool && self.tokio.is_some() {
            let cause = "`tokio_pool(true)` conflicts with `tokio_handle`: each chooses the tokio runtime that tasks use";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        super::start::start(self, self.worker_count()?)
    }

    fn worker_count(&self) -> io::Result<usize> {
        if let Some(workers) = self.workers {
            return Ok(workers);
        }
        let setting = env::var_os(WORKERS_VARIABLE).unwrap_or_default();
        match setting.to_string_lossy().trim() {
            // loom allows few threads.
            _ if LOOM => Ok(2),
            "" => Ok(std::thread::available_parallelism().map_or(1, NonZero::get)),
            text => text
                .parse::<NonZero<u16>>()
                .map(|workers| workers.get().into())
                .map_err(|_| {
                    let limit = Route::MAX_WORKERS;
                    let cause = format!(
                        "{WORKERS_VARIABLE} must be a number from 1 to {limit}, not {text:?}"
                    );
                    io::Error::new(io::ErrorKind::InvalidInput, cause)
                }),
        }
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("worker_threads", &self.workers)
            .field("thread_name", &self.thread_name)
            .finish_non_exhaustive()
    }
}
