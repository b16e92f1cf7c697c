//! A runtime's settings.

mod from_tokio;

use std::num::NonZero;
use std::{fmt, io};

use self::from_tokio::Tuning;
use super::{Runtime, environment};
use crate::job::{JoinError, PanicHook, Route};
use crate::scheduler::threads::ThreadHooks;
use crate::serial::seed::{RunOptions, Seed};
use crate::sync::{Arc, LOOM};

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
    pub(super) is_current_thread: bool,
    pub(super) seed: Option<RunOptions>,
    start_paused: Option<bool>,
    pub(super) name: Option<String>,
    stack_size: Option<usize>,
    pub(super) max_blocking_threads: usize,
    pub(super) pin_workers: bool,
    shuffle: Option<bool>,
    pub(super) tokio_pool: bool,
    #[cfg(dunlin_loom)]
    pub(crate) modelled_calls: Option<crate::bridge::ModelledCalls>,
    pub(super) tokio: Option<tokio::runtime::Handle>,
    pub(super) hooks: ThreadHooks,
    pub(super) on_unjoined_panic: Option<PanicHook>,
    pub(super) tuning: Tuning,
}

impl Builder {
    /// A builder for a multi-threaded runtime, with every setting at its default.
    pub fn new() -> Self {
        Self {
            workers: None,
            is_current_thread: false,
            seed: None,
            start_paused: None,
            name: None,
            stack_size: None,
            max_blocking_threads: 512,
            pin_workers: false,
            shuffle: None,
            tokio_pool: false,
            #[cfg(dunlin_loom)]
            modelled_calls: None,
            tokio: None,
            hooks: ThreadHooks::default(),
            on_unjoined_panic: None,
            tuning: Tuning::default(),
        }
    }

    /// The same as [`new`](Self::new).
    pub fn new_multi_thread() -> Self {
        Self::new()
    }

    /// A builder for a runtime that runs its tasks on the thread that calls [`Runtime::block_on`],
    /// and only then.
    ///
    /// Green threads get one more thread, which takes turns with that one. `worker_threads` and
    /// `pin_workers` have no effect.
    ///
    /// ```
    /// let runtime = dunlin::runtime::Builder::new_current_thread().build()?;
    /// let task = runtime.spawn(async { std::thread::current().id() });
    /// assert_eq!(runtime.block_on(task)?, std::thread::current().id());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn new_current_thread() -> Self {
        Self {
            is_current_thread: true,
            ..Self::new()
        }
    }

    /// Sets the number of workers.
    ///
    /// The default is the value of `DUNLIN_WORKER_THREADS`, or else the number of CPUs that the
    /// affinity mask and the cgroup's quota allow. With a [`seed`](Self::seed), it is always two.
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
        self.thread_name_fn(move || name.clone())
    }

    /// Sets the stack size, in bytes, of the threads that run tasks. The default is std's: the
    /// value of `RUST_MIN_STACK`, or else 2 MiB.
    pub fn thread_stack_size(&mut self, bytes: usize) -> &mut Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Limits the threads that run blocking jobs, dunlin's and tokio's together. Further jobs wait.
    /// The default is 512. As on tokio, calls of `block_in_place` draw on the same threads.
    ///
    /// It does not apply under [`tokio_handle`](Self::tokio_handle).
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

    /// Gives each worker one of the CPUs that the building thread may use, in turn, and pins to that
    /// whichever thread runs the worker.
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
    /// This is for tests: it turns a rare move into a certain one. With no [`seed`](Self::seed), the
    /// default is on if `DUNLIN_SHUFFLE` is 1.
    pub fn shuffle(&mut self, shuffle: bool) -> &mut Self {
        self.shuffle = Some(shuffle);
        self
    }

    /// Runs one poll at a time, in an order that `seed` fixes, so that a test's failure can be replayed.
    ///
    /// The seed picks the next task, its worker, which forks are stolen and where tokio's budget runs
    /// out. The workers are real threads, and run only while some thread is in `block_on`. With the
    /// feature `test-util`, time is virtual unless `start_paused(false)` is set.
    ///
    /// A panic that nobody joins makes `block_on` panic, or else the runtime's drop, unless there is
    /// an [`on_unjoined_panic`](Self::on_unjoined_panic). If a panic drops the runtime, it prints the
    /// seed and the last steps. `#[dunlin::test(seeds = ..)]` also checks and shrinks a failure.
    ///
    /// ```
    /// let winner = |seed| {
    ///     let runtime = dunlin::runtime::Builder::new().seed(seed).build().unwrap();
    ///     let mut racers: dunlin::task::JoinSet<_> = Default::default();
    ///     for name in ["a", "b", "c"] {
    ///         racers.spawn_on(async move { name }, runtime.handle());
    ///     }
    ///     runtime.block_on(racers.join_next()).unwrap().unwrap()
    /// };
    /// assert_eq!(winner(7), winner(7));
    /// assert!((0..20).any(|seed| winner(seed) != winner(7)));
    /// ```
    pub fn seed(&mut self, seed: u64) -> &mut Self {
        self.seed = Some(Seed::from(seed).into());
        self
    }

    /// Starts with tokio's clock paused. It then jumps to the next timer whenever nothing can run
    /// and no blocking job is running. `tokio::time::{pause, resume, advance}` work on that clock.
    ///
    /// A multi-threaded runtime then runs one poll at a time, in the order of a current-thread
    /// runtime, and only while some thread is in `block_on`.
    ///
    /// ```
    /// use tokio::time::{Duration, Instant, sleep};
    ///
    /// let runtime = dunlin::runtime::Builder::new().start_paused(true).build()?;
    /// runtime.block_on(async {
    ///     let (start, hour) = (Instant::now(), Duration::from_secs(3600));
    ///     dunlin::spawn(sleep(hour)).await.unwrap();
    ///     assert_eq!(start.elapsed(), hour);
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(feature = "test-util")]
    pub fn start_paused(&mut self, start_paused: bool) -> &mut Self {
        self.start_paused = Some(start_paused);
        self
    }

    /// Gives each worker one thread for life, and leaves tokio's threads to tokio's tasks.
    ///
    /// By default tokio's threads run the workers too, and a worker changes threads now and then.
    /// The price of this option is that each event of a socket or a timer, and each call of a
    /// library's task, crosses threads on its way to a dunlin task.
    ///
    /// ```
    /// let runtime = dunlin::runtime::Builder::new().worker_threads(1).tokio_pool(true).build()?;
    /// let thread = || runtime.block_on(runtime.spawn(async { std::thread::current().id() }));
    /// assert_eq!(thread()?, thread()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn tokio_pool(&mut self, apart_from_workers: bool) -> &mut Self {
        self.tokio_pool = apart_from_workers;
        self
    }

    /// Uses the application's tokio runtime for I/O, timers, `tokio::spawn` and blocking jobs. Each
    /// worker then has one thread for life, as under [`tokio_pool`](Self::tokio_pool).
    ///
    /// That runtime must be running, and must outlive this one. Its tasks can call
    /// `dunlin::spawn`, which goes to the dunlin runtime that was last built on it.
    pub fn tokio_handle(&mut self, handle: tokio::runtime::Handle) -> &mut Self {
        self.tokio = Some(handle);
        self
    }

    /// Calls `hook` on each thread that may run tasks or blocking jobs, before it runs any.
    pub fn on_thread_start(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.hooks.on_start.0 = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` on each of those threads before it exits.
    pub fn on_thread_stop(&mut self, hook: impl Fn() + Send + Sync + 'static) -> &mut Self {
        self.hooks.on_stop.0 = Some(Arc::new(hook));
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
    /// If the system has no thread or descriptor to spare, if `DUNLIN_WORKER_THREADS` or
    /// `DUNLIN_SHUFFLE` has a bad value, or if two settings conflict.
    pub fn build(&mut self) -> io::Result<Runtime> {
        if let Some(cause) = self.conflict() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        // The seed alone must fix a run, whatever the machine and its environment.
        let workers = match self.workers {
            _ if self.is_current_thread => 1,
            Some(workers) => workers,
            None if self.seed.is_some() => 2,
            None => environment::worker_threads()?.unwrap_or_else(default_workers),
        };
        let shuffle = match self.shuffle {
            None if self.seed.is_none() => environment::shuffle()?,
            chosen => chosen,
        };
        super::start::start(self, workers, shuffle == Some(true))
    }

    pub(super) fn stack_size(&self) -> usize {
        self.stack_size.unwrap_or_else(environment::stack_size)
    }

    pub(super) fn starts_paused(&self) -> bool {
        let is_default = self.seed.is_some() && cfg!(feature = "test-util");
        self.start_paused.unwrap_or(is_default)
    }

    fn conflict(&self) -> Option<String> {
        let first = |settings: &[(bool, &'static str)]| Some(settings.iter().find(|it| it.0)?.1);
        let serial = first(&[
            (self.seed.is_some(), "seed"),
            (self.starts_paused(), "start_paused(true)"),
            (self.is_current_thread, "new_current_thread"),
        ]);
        let pool = first(&[(self.tokio_pool, "tokio_pool(true)")]);
        let host = first(&[(self.tokio.is_some(), "tokio_handle")]);
        let shuffle = first(&[(self.shuffle == Some(true), "shuffle(true)")]);
        let one_thread = first(&[(self.is_current_thread, "new_current_thread")]);
        [
            (pool, host, "each chooses the tokio runtime that tasks use"),
            (
                serial,
                pool.or(host),
                "it runs tokio's tasks and timers itself, one poll at a time",
            ),
            (shuffle, one_thread, "there is no other worker to move to"),
        ]
        .into_iter()
        .find_map(|(one, other, why)| {
            Some(format!("`{}` conflicts with `{}`: {why}", one?, other?))
        })
    }
}

fn default_workers() -> usize {
    if LOOM {
        // loom allows few threads.
        2
    } else {
        std::thread::available_parallelism().map_or(1, NonZero::get)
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
            .field("current_thread", &self.is_current_thread)
            .field("seed", &self.seed.as_ref().map(|it| it.seed.number))
            .finish_non_exhaustive()
    }
}
