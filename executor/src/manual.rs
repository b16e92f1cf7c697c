//! dunlin's manual. These modules hold only text, and exist only in the documentation.
//!
//! | Page | What it covers |
//! |---|---|
//! | [First steps](first_steps) | Tasks, runtimes, features, the tour |
//! | [Moving from tokio](from_tokio) | What to change, and what differs |
//! | [Scoped tasks](scoped_tasks) | Children that borrow, bounded fan-outs, errors and panics |
//! | [Serving HTTP](http) | The server: timeouts, draining, TLS, limits |
//! | [Running a service](service) | Background work, stalls, shutdown, metrics |
//! | [Finding out why it is slow](slow) | Dumps and timelines |
//! | [Testing your own code](testing) | Seeds that replay, simulated connections, virtual time, and loom |
//! | [Green threads](green_threads) | Blocking-style code, isolation, scopes, stacks |
//! | [Green threads by the million](unsafe_green_threads) | The `unsafe` spawns, and their contracts |
//! | [Fork-join](fork_join) | Dividing a computation: closures that borrow, rayon's iterators, futures |
//! | [Coroutines and frames](coroutines) | Signatures, alignment, allocators, depth, side exits |
//! | [Thread-locals and migration](thread_locals) | `thread_local!`, `address!`, task-locals |
//! | [Limits](limits) | Every bound, and what dunlin does not do |
//! | [Performance](performance) | All ratios, with their spread and method |
//! | [Architecture](architecture) | The threads, the floors, and the life of a task |
//! | [Checks and platforms](checks) | The evidence, and how to run it |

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
    coroutines: "docs/coroutines.md", ["runtime"];
    first_steps: "docs/first-steps.md", ["runtime"];
    fork_join: "docs/fork-join.md", ["rayon"];
    from_tokio: "docs/from-tokio.md", ["runtime"];
    green_threads: "docs/green-threads.md", ["green"];
    http: "docs/http.md", ["hyper"];
    limits: "docs/limits.md", [];
    performance: "docs/performance.md", [];
    scoped_tasks: "docs/scoped-tasks.md", ["runtime"];
    service: "docs/service.md", ["runtime"];
    slow: "docs/slow.md", ["timeline"];
    testing: "docs/testing.md", ["test-util"];
    thread_locals: "docs/thread-locals.md", ["green"];
    unsafe_green_threads: "docs/unsafe-green-threads.md", ["green"];
}

#[cfg(all(doctest, feature = "green"))]
#[doc = include_str!("../README.md")]
mod readme {}
