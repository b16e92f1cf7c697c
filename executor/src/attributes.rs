//! The attribute macros, which are documented here so that their examples can run.

/// Gives an `async fn` a frame of its own on the heap.
///
/// The function becomes a *ramp*, which stores its arguments in a pooled frame and returns a
/// [`Frame`](crate::Frame), a future that is one pointer wide. The body runs from the first poll on, and means what
/// it would in a plain `async fn`. Coroutines may recurse to any depth, and may be methods of a
/// `dyn Trait`. The body may use [`guard!`](crate::guard), [`side_exit!`](crate::side_exit),
/// [`address!`](crate::tls::address!) and `task::scope!`.
///
/// Write the attribute with its path: a bare `#[coroutine]` is taken by an unstable built-in.
///
/// | Option | Effect |
/// |---|---|
/// | `align = N` | The frame is aligned to at least `N`, a power of two. |
/// | `allocator = STATIC` | The frame comes from this [`FrameAllocator`](crate::frame::FrameAllocator). |
/// | `elide` | The frame lies inside the caller's. The ramp returns an `impl Future`. |
/// | `?Send` | The body need not be `Send`. The ramp returns a [`LocalFrame`](crate::LocalFrame). |
/// | `crate = path` | Where dunlin is, if it is no direct dependency. |
///
/// ```
/// # use futures_util::FutureExt;
/// #[dunlin::coroutine]
/// async fn depth(n: u32) -> u32 {
///     if n == 0 { 0 } else { 1 + depth(n - 1).await }
/// }
///
/// assert_eq!(depth(1_000_000).now_or_never(), Some(1_000_000));
/// ```
///
pub use dunlin_macros::coroutine;

/// Runs an `async fn` on a new runtime, and returns its result.
///
/// | Option | Effect |
/// |---|---|
/// | `flavor = "multi_thread"` | The default. The others are `"current_thread"`, and `"local"` for a `LocalRuntime`. |
/// | `worker_threads = N` | Sets the number of workers. |
/// | `start_paused = true` | Runs in virtual time. It needs the feature `test-util`. |
/// | `seeds = N` | Runs the function once for each of the seeds 0 to `N - 1`, and panics at the first failure. |
/// | `seed = N` | Runs it with that seed. |
/// | `on_unjoined_panic = hook` | As the builder method of that name. Under a seed, such a panic otherwise fails the run. |
/// | `shuffle = true` | Moves each task to another worker at every resume. |
/// | `name = ".."` | Names the runtime. |
/// | `tokio_pool = true` | Gives all work a multi-threaded tokio from its first poll, as the builder method of that name does. |
/// | `crate = path` | Where dunlin is, if it is no direct dependency. |
///
/// `DUNLIN_SEEDS`, a range such as `100..5000`, replaces those of `seeds`.
/// `DUNLIN_SEED` replaces the seeds of a test, of `main`, and of any function with `seeds`. Such a
/// function returns nothing: its result says only whether the run has failed.
///
/// ```
/// #[dunlin::main(worker_threads = 2)]
/// async fn main() {
///     assert_eq!(dunlin::spawn(async { 6 * 7 }).await.unwrap(), 42);
/// }
/// ```
///
#[cfg(feature = "runtime")]
pub use dunlin_macros::main;

/// Makes an `async fn` a test, with a runtime of its own. It has the options of `#[dunlin::main]`,
/// and so unlike tokio's it has workers by default.
///
/// ```
/// #[dunlin::test(worker_threads = 2)]
/// async fn a_task_gives_its_result() {
///     assert_eq!(dunlin::spawn(async { 6 * 7 }).await.unwrap(), 42);
/// }
/// ```
///
#[cfg(feature = "runtime")]
pub use dunlin_macros::test;
