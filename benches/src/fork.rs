//! The fork-join programs of the examples, beside the same programs on rayon and on tokio.

use crate::harness::{Comparison, Figure, Params, Workload, process};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use dunlin::Frame;
use dunlin_examples::fork_join::{fib, queens, skynet, sort, tree};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new("fork/fib", "`fib(31)`, forking at every call")
            .figure(
                Figure::time_per("fork")
                    .bar("rayon", 0.7)
                    .bar("one worker", 1.7),
            )
            .timed("dunlin", |params| Fib::new(params).on_dunlin(params))
            .timed("rayon", |params| Fib::new(params).on_rayon(params))
            .timed("one worker", |params| {
                Fib::new(params).on_dunlin(Params {
                    workers: 1,
                    ..params
                })
            }),
        Comparison::new("fork/fib-memory", "the same; the whole process")
            .figure(Figure::lower("peak memory", "B").at_most(16.0 * 1024.0 * 1024.0))
            .rounds(3)
            .probe("dunlin", |params| {
                peak_memory(Fib::new(params).on_dunlin(params))
            })
            .probe("rayon", |params| {
                peak_memory(Fib::new(params).on_rayon(params))
            }),
        beside_rayon::<Queens>(
            "fork/queens",
            "12 queens, the last 8 rows sequential",
            "board",
        ),
        beside_rayon::<Tree>("fork/tree", "unbalanced tree search, no cut-off", "node"),
        beside_rayon::<Sort>(
            "fork/sort",
            "merge sort of 2^19 keys, cut off at 2,048",
            "key",
        ),
        Comparison::new("fork/skynet", "skynet with a million leaves")
            .figure(Figure::time_per("leaf"))
            .rounds(5)
            .timed("dunlin", |params| Skynet::new(params).on_dunlin(params))
            .timed("rayon", |params| Skynet::new(params).on_rayon(params)),
        Comparison::new("fork/skynet-memory", "the same; the whole process")
            .figure(Figure::lower("peak memory", "B"))
            .rounds(3)
            .probe("dunlin", |params| {
                peak_memory(Skynet::new(params).on_dunlin(params))
            })
            .probe("rayon", |params| {
                peak_memory(Skynet::new(params).on_rayon(params))
            }),
        Comparison::new(
            "fork/ticker",
            "a 1 ms ticker beside a saturating `fib`, for a second",
        )
        .figure(Figure::lower("p99 lateness", "ns"))
        .rounds(5)
        .probe("dunlin", ticker_on_dunlin)
        .probe("tokio+rayon", ticker_on_tokio_and_rayon),
    ]
}

fn beside_rayon<P: Program>(name: &'static str, title: &'static str, unit: &str) -> Comparison {
    Comparison::new(name, title)
        .figure(Figure::time_per(unit).bar("rayon", 0.9))
        .timed("dunlin", |params| P::new(params).on_dunlin(params))
        .timed("rayon", |params| P::new(params).on_rayon(params))
}

/// One program with its input. Every run is checked against a result found without forking.
trait Program: Sized + Sync + 'static {
    type Output: PartialEq + Send + 'static;

    fn new(params: Params) -> Self;
    fn operations(&self) -> usize;
    fn expected(&self) -> Self::Output;
    fn dunlin(&self) -> Frame<'static, Self::Output>;
    fn rayon(&self) -> Self::Output;

    fn checked(self, run: impl Fn(&Self) -> Self::Output + 'static) -> Workload {
        let expected = self.expected();
        Workload::new(self.operations(), move || {
            assert!(run(&self) == expected, "wrong result")
        })
    }

    fn on_dunlin(self, params: Params) -> Workload {
        let runtime = Dunlin::start(params);
        self.checked(move |program| runtime.run(program.dunlin()))
    }

    fn on_rayon(self, params: Params) -> Workload {
        let pool = rayon_pool(params);
        self.checked(move |program| pool.install(|| program.rayon()))
    }
}

pub(crate) fn rayon_pool(params: Params) -> rayon::ThreadPool {
    // The tree search recurses deeply, and rayon runs stolen work on top of that.
    let builder = rayon::ThreadPoolBuilder::new().stack_size(64 << 20);
    builder
        .num_threads(params.workers)
        .build()
        .expect("rayon starts")
}

/// `usual`, plus the steps that scale a workload which grows by `growth` a step.
pub(crate) fn grown(params: Params, usual: u32, growth: f64) -> u32 {
    usual
        .saturating_add_signed(params.size.log(growth).round() as i32)
        .max(2)
}

struct Fib(u32);

impl Program for Fib {
    type Output = u64;

    fn new(params: Params) -> Self {
        Self(grown(params, 31, 1.618))
    }

    fn operations(&self) -> usize {
        fib::expected(self.0 + 1) as usize - 1
    }

    fn expected(&self) -> u64 {
        fib::expected(self.0)
    }

    fn dunlin(&self) -> Frame<'static, u64> {
        fib::parallel(self.0)
    }

    fn rayon(&self) -> u64 {
        with_rayon::fib(self.0)
    }
}

struct Queens(queens::Board);

impl Program for Queens {
    type Output = u64;

    fn new(params: Params) -> Self {
        Self(queens::Board::new(grown(params, 12, 5.5)))
    }

    fn operations(&self) -> usize {
        fn boards(board: queens::Board) -> usize {
            1 + board.successors().map(boards).sum::<usize>()
        }
        boards(self.0)
    }

    fn expected(&self) -> u64 {
        queens::sequential(self.0)
    }

    fn dunlin(&self) -> Frame<'static, u64> {
        queens::parallel(self.0)
    }

    fn rayon(&self) -> u64 {
        with_rayon::queens(self.0)
    }
}

struct Tree {
    root: tree::Node,
    nodes: u64,
}

impl Program for Tree {
    type Output = u64;

    fn new(params: Params) -> Self {
        let root = tree::Node::root(params.scaled(2000) as u32);
        Self {
            root,
            nodes: tree::sequential(root),
        }
    }

    fn operations(&self) -> usize {
        self.nodes as usize
    }

    fn expected(&self) -> u64 {
        self.nodes
    }

    fn dunlin(&self) -> Frame<'static, u64> {
        tree::parallel(self.root)
    }

    fn rayon(&self) -> u64 {
        with_rayon::tree(self.root)
    }
}

struct Sort(std::sync::Arc<[u32]>);

impl Program for Sort {
    type Output = Vec<u32>;

    fn new(params: Params) -> Self {
        Self(sort::random_keys(params.scaled(1 << 19)))
    }

    fn operations(&self) -> usize {
        self.0.len()
    }

    fn expected(&self) -> Vec<u32> {
        sort::sequential(&self.0)
    }

    fn dunlin(&self) -> Frame<'static, Vec<u32>> {
        sort::parallel(self.0.clone(), 0..self.0.len())
    }

    fn rayon(&self) -> Vec<u32> {
        with_rayon::sort(&self.0)
    }
}

struct Skynet(u64);

impl Program for Skynet {
    type Output = u64;

    fn new(params: Params) -> Self {
        Self(10u64.pow(grown(params, 6, 10.0)))
    }

    fn operations(&self) -> usize {
        self.0 as usize
    }

    fn expected(&self) -> u64 {
        skynet::expected(self.0)
    }

    fn dunlin(&self) -> Frame<'static, u64> {
        skynet::parallel(0, self.0)
    }

    fn rayon(&self) -> u64 {
        with_rayon::skynet(0, self.0)
    }
}

mod with_rayon {
    use dunlin_examples::fork_join::{queens, sort, tree};
    use rayon::prelude::*;

    pub(super) fn fib(n: u32) -> u64 {
        if n < 2 {
            return n.into();
        }
        let (a, b) = rayon::join(|| fib(n - 1), || fib(n - 2));
        a + b
    }

    pub(super) fn queens(board: queens::Board) -> u64 {
        if board.is_small() {
            return queens::sequential(board);
        }
        board
            .successors()
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(queens)
            .sum()
    }

    pub(super) fn tree(node: tree::Node) -> u64 {
        let subtree = |index| match node.child(index) {
            tree::Node { children: 0, .. } => 1,
            child => 1 + tree(child),
        };
        (0..node.children).into_par_iter().map(subtree).sum()
    }

    pub(super) fn sort(keys: &[u32]) -> Vec<u32> {
        if keys.len() <= sort::CUT_OFF {
            return sort::sequential(keys);
        }
        let (left, right) = keys.split_at(keys.len() / 2);
        let (left, right) = rayon::join(|| sort(left), || sort(right));
        sort::merge(&left, &right)
    }

    pub(super) fn skynet(first: u64, leaves: u64) -> u64 {
        if leaves <= 1 {
            return first;
        }
        let each = leaves / 10;
        (0..10u32)
            .into_par_iter()
            .map(|child| skynet(first + u64::from(child) * each, each))
            .sum()
    }
}

fn peak_memory(mut workload: Workload) -> [f64; 1] {
    workload.run();
    [process::peak_resident_bytes()]
}

fn ticker_on_dunlin(params: Params) -> [f64; 1] {
    let (runtime, fib) = (Dunlin::start(params), Fib::new(params));
    ticker_beside(&runtime, || {
        assert_eq!(runtime.run(fib.dunlin()), fib.expected())
    })
}

fn ticker_on_tokio_and_rayon(params: Params) -> [f64; 1] {
    let (pool, fib) = (rayon_pool(params), Fib::new(params));
    ticker_beside(&Tokio::start(params), || {
        assert_eq!(pool.install(|| fib.rayon()), fib.expected())
    })
}

/// The 99th percentile of a ticker's lateness, while another thread repeats `compute`. It includes
/// the millisecond to which tokio's timer rounds a deadline up.
fn ticker_beside(runtime: &impl Runtime, compute: impl Fn() + Sync) -> [f64; 1] {
    const TICKS: usize = 1000;
    let done = AtomicBool::new(false);
    let mut lateness = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                compute();
            }
        });
        let lateness = runtime.run(async {
            // Missed ticks fire in a burst, so a long stall counts once for each tick it delays.
            let mut ticker = tokio::time::interval(Duration::from_millis(1));
            let mut lateness = Vec::with_capacity(TICKS);
            for _ in 0..TICKS {
                lateness.push(ticker.tick().await.elapsed());
            }
            lateness
        });
        done.store(true, Relaxed);
        lateness
    });
    lateness.sort();
    [lateness[TICKS * 99 / 100].as_nanos() as f64]
}
