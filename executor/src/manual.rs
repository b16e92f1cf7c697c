//! dunlin's manual. These modules hold only text, and exist only in the documentation.
//!
//! | The guide, in order | What it covers |
//! |---|---|
//! | [First steps](first_steps) | Tasks, and which kind of work to use |
//! | [Moving from tokio](from_tokio) | What to change, and what differs |
//! | [Running a service](service) | HTTP, stalls, background work, metrics |
//! | [Testing your own code](testing) | Seeds, and simulated connections |
//! | [Finding out why it is slow](slow) | Dumps and timelines |
//! | [Scoped tasks](scoped_tasks) | Children that borrow |
//! | [Green threads](green_threads) | Blocking-style code |
//! | [Fork-join](fork_join) | Dividing a computation |
//! | [Coroutines](coroutines) | Recursion, and `dyn Trait` |
//!
//! | The reference | What it covers |
//! |---|---|
//! | [The runtime](runtime_reference) | Threads, flavours, rescue, shutdown |
//! | [The HTTP server](http) | Timeouts, draining, TLS |
//! | [Testing](testing_reference) | Reports, virtual time, shuffle, loom |
//! | [Scopes and joins](parallel_reference) | How they end, and what runs where |
//! | [Green threads](green_reference) | Isolation, stacks, signals |
//! | [Green threads by the million](unsafe_green_threads) | The `unsafe` spawns, and their contracts |
//! | [Coroutines](coroutine_reference) | Side exits, layout, signatures |
//! | [Thread-locals](thread_locals) | Keys that survive a move, and task-locals |
//! | [Limits](limits) | Every bound |
//! | [Performance](performance) | Every ratio, and its method |
//! | [Architecture](architecture) | The threads and the floors |
//! | [Checks and platforms](checks) | The evidence |

/// Each page is always rendered, and its examples are tested if the given features are on. The
/// tests read the file itself, so that a failure names the page and the line.
macro_rules! pages {
    ($($module:ident: $file:literal, [$($feature:literal),*];)*) => {$(
        #[cfg_attr(not(doctest), doc = dunlin_macros::__manual_page!($file))]
        #[cfg_attr(all(doctest, $(feature = $feature),*), doc = include_str!(concat!("../", $file)))]
        pub mod $module {}
    )*};
}

pages! {
    architecture: "docs/architecture.md", [];
    checks: "docs/checks.md", [];
    coroutine_reference: "docs/coroutine-reference.md", ["runtime"];
    coroutines: "docs/coroutines.md", ["runtime"];
    first_steps: "docs/first-steps.md", ["runtime"];
    fork_join: "docs/fork-join.md", ["rayon"];
    from_tokio: "docs/from-tokio.md", ["runtime"];
    green_reference: "docs/green-reference.md", [];
    green_threads: "docs/green-threads.md", ["green"];
    http: "docs/http.md", ["hyper"];
    limits: "docs/limits.md", [];
    parallel_reference: "docs/parallel-reference.md", [];
    performance: "docs/performance.md", [];
    runtime_reference: "docs/runtime-reference.md", ["runtime"];
    scoped_tasks: "docs/scoped-tasks.md", ["runtime"];
    service: "docs/service.md", ["hyper"];
    slow: "docs/slow.md", ["timeline"];
    testing: "docs/testing.md", ["hyper", "test-util"];
    testing_reference: "docs/testing-reference.md", ["test-util"];
    thread_locals: "docs/thread-locals.md", ["green"];
    unsafe_green_threads: "docs/unsafe-green-threads.md", ["green"];
}

#[cfg(all(doctest, feature = "green"))]
#[doc = include_str!("../README.md")]
mod readme {}
