//! Closures that borrow, beside the same code on rayon and on chili; and priorities.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use crate::stalls::{compute, p99, sleeps};
use dunlin::parallel::OnWorkers;
use dunlin::task::{Builder, Priority};
use dunlin_examples::fork_join::{fib, queens, sort, tree};
use rayon::prelude::*;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        beside_rayon::<Fib>("parallel/fib", "`fib(31)`, joining at every call", "join", 2.0)
            .timed("chili", Fib::on_chili),
        beside_rayon::<Quicksort>("parallel/quicksort", "quicksort of a borrowed slice of 2^20 keys, cut off at 2,048", "key", 0.97),
        beside_rayon::<Queens>("parallel/queens", "12 queens, the last 8 rows sequential", "solution", 0.97),
        beside_rayon::<Tree>("parallel/tree", "unbalanced tree search, no cut-off", "node", 0.97),
        beside_rayon::<MapSum>("parallel/iterator", "`map` and `sum` over a slice of 2^22 keys", "key", 0.97),
        Comparison::new("parallel/series", "one small computation after another, each of 64 leaves and about 30 µs")
            .figure(Figure::time_per("computation").bar("rayon", 0.9))
            .timed("dunlin", on_dunlin::<Series>)
            .timed("rayon", on_rayon::<Series>),
        Comparison::new(
            "parallel/background",
            "a 1 ms sleep in a loop, beside 100 tasks that compute in slices of 200 µs, in dunlin's background",
        )
        .figure(Figure::lower("p99 of the sleep", "ns").bar("tokio", 4.0))
        .figure(Figure::higher("slices", "/s").bar("tokio", 0.95))
        .rounds(5)
        .probe("dunlin", |params| {
            let builder = Builder::new().priority(Priority::Background);
            sleeps_beside_slices::<Dunlin>(params, move |slices| drop(builder.clone().spawn(compute_in_slices(slices))))
        })
        .probe("tokio", |params| {
            sleeps_beside_slices::<Tokio>(params, |slices| drop(tokio::spawn(compute_in_slices(slices))))
        }),
    ]
}

fn beside_rayon<P: Program>(
    name: &'static str,
    title: &'static str,
    unit: &str,
    bar: f64,
) -> Comparison {
    Comparison::new(name, title)
        .figure(
            Figure::time_per(unit)
                .bar("rayon", bar)
                .bar("one worker", 1.7),
        )
        .timed("dunlin", on_dunlin::<P>)
        .timed("rayon", on_rayon::<P>)
        .timed("one worker", |params| {
            on_dunlin::<P>(Params {
                workers: 1,
                ..params
            })
        })
}

/// What the two libraries have in common, so that both run the very same code.
pub(crate) trait Library {
    fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send)
    -> (A, B);

    fn map_and_sum(keys: &[u32], map: impl Fn(&u32) -> u64 + Send + Sync) -> u64;
}

pub(crate) struct OnDunlin;
pub(crate) struct OnRayon;

impl Library for OnDunlin {
    #[inline]
    fn join<A: Send, B: Send>(
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        dunlin::parallel::join(a, b)
    }

    fn map_and_sum(keys: &[u32], map: impl Fn(&u32) -> u64 + Send + Sync) -> u64 {
        keys.par_iter().on_workers().map(map).sum()
    }
}

impl Library for OnRayon {
    #[inline]
    fn join<A: Send, B: Send>(
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        rayon::join(a, b)
    }

    fn map_and_sum(keys: &[u32], map: impl Fn(&u32) -> u64 + Send + Sync) -> u64 {
        keys.par_iter().map(map).sum()
    }
}

/// One program with its input. Every run checks its result against one found without joining.
trait Program: Send + Sync + 'static {
    fn new(params: Params) -> Self;
    fn operations(&self) -> usize;
    fn run<L: Library>(&self);
}

fn on_dunlin<P: Program>(params: Params) -> Workload {
    let (runtime, program) = (Dunlin::start(params), Arc::new(P::new(params)));
    Workload::new(program.operations(), move || {
        let program = program.clone();
        runtime.run(async move { program.run::<OnDunlin>() });
    })
}

fn on_rayon<P: Program>(params: Params) -> Workload {
    let (pool, program) = (crate::fork::rayon_pool(params), P::new(params));
    Workload::new(program.operations(), move || {
        pool.install(|| program.run::<OnRayon>())
    })
}

/// The sum of `term` over `range`, by halves.
fn sum_of<L: Library>(range: Range<u32>, term: &(impl Fn(u32) -> u64 + Sync)) -> u64 {
    let middle = range.start.midpoint(range.end);
    match range.len() {
        0 => 0,
        1 => term(range.start),
        _ => {
            let (a, b) = L::join(
                || sum_of::<L>(range.start..middle, term),
                || sum_of::<L>(middle..range.end, term),
            );
            a + b
        }
    }
}

pub(crate) fn fib<L: Library>(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = L::join(move || fib::<L>(n - 1), move || fib::<L>(n - 2));
    a + b
}

struct Fib(u32);

impl Program for Fib {
    fn new(params: Params) -> Self {
        Self(crate::fork::grown(params, 31, 1.618))
    }

    fn operations(&self) -> usize {
        fib::expected(self.0 + 1) as usize - 1
    }

    fn run<L: Library>(&self) {
        assert_eq!(fib::<L>(self.0), fib::expected(self.0));
    }
}

impl Fib {
    fn on_chili(params: Params) -> Workload {
        fn fib(scope: &mut chili::Scope<'_>, n: u32) -> u64 {
            if n < 2 {
                return n.into();
            }
            let (a, b) = scope.join(move |it| fib(it, n - 1), move |it| fib(it, n - 2));
            a + b
        }

        // The count includes the calling thread.
        let pool = chili::ThreadPool::with_config(chili::Config {
            thread_count: params.workers.try_into().ok(),
            ..Default::default()
        });
        let program = Self::new(params);
        Workload::new(program.operations(), move || {
            assert_eq!(fib(&mut pool.scope(), program.0), fib::expected(program.0));
        })
    }
}

struct Quicksort {
    keys: Arc<[u32]>,
    sorted: Vec<u32>,
}

impl Program for Quicksort {
    fn new(params: Params) -> Self {
        let keys = sort::random_keys(params.scaled(1 << 20));
        let sorted = sort::sequential(&keys);
        Self { keys, sorted }
    }

    fn operations(&self) -> usize {
        self.keys.len()
    }

    fn run<L: Library>(&self) {
        fn quicksort<L: Library>(keys: &mut [u32]) {
            if keys.len() <= sort::CUT_OFF {
                return keys.sort_unstable();
            }
            let (low, high) = partition(keys);
            L::join(|| quicksort::<L>(low), || quicksort::<L>(high));
        }

        /// Around the last key, which it leaves between the two parts.
        #[inline(never)]
        fn partition(keys: &mut [u32]) -> (&mut [u32], &mut [u32]) {
            let (last, mut low) = (keys.len() - 1, 0);
            for index in 0..last {
                keys.swap(index, low);
                low += usize::from(keys[low] < keys[last]);
            }
            keys.swap(low, last);
            let (low, high) = keys.split_at_mut(low);
            (low, &mut high[1..])
        }

        let mut keys = self.keys.to_vec();
        quicksort::<L>(&mut keys);
        assert!(keys == self.sorted, "wrong result");
    }
}

struct Queens(queens::Board, u64);

impl Program for Queens {
    fn new(params: Params) -> Self {
        let board = queens::Board::new(crate::fork::grown(params, 12, 5.5));
        Self(board, queens::sequential(board))
    }

    fn operations(&self) -> usize {
        self.1 as usize
    }

    fn run<L: Library>(&self) {
        fn solutions<L: Library>(board: queens::Board) -> u64 {
            if board.is_small() {
                return queens::sequential(board);
            }
            let boards = Vec::from_iter(board.successors());
            sum_of::<L>(0..boards.len() as u32, &|index| {
                solutions::<L>(boards[index as usize])
            })
        }

        assert_eq!(solutions::<L>(self.0), self.1);
    }
}

struct Tree(tree::Node, u64);

impl Program for Tree {
    fn new(params: Params) -> Self {
        let root = tree::Node::root(params.scaled(2000) as u32);
        Self(root, tree::sequential(root))
    }

    fn operations(&self) -> usize {
        self.1 as usize
    }

    fn run<L: Library>(&self) {
        fn nodes<L: Library>(node: tree::Node) -> u64 {
            sum_of::<L>(0..node.children, &|index| 1 + nodes::<L>(node.child(index)))
        }

        assert_eq!(nodes::<L>(self.0), self.1);
    }
}

struct MapSum(Arc<[u32]>, u64);

impl MapSum {
    fn map(key: &u32) -> u64 {
        key.isqrt().into()
    }
}

impl Program for MapSum {
    fn new(params: Params) -> Self {
        let keys = sort::random_keys(params.scaled(1 << 22));
        let sum = keys.iter().map(Self::map).sum();
        Self(keys, sum)
    }

    fn operations(&self) -> usize {
        self.0.len()
    }

    fn run<L: Library>(&self) {
        assert_eq!(L::map_and_sum(black_box(&self.0), Self::map), self.1);
    }
}

struct Series {
    leaf_steps: u64,
    sum: u64,
}

impl Series {
    const LEAVES: u32 = 64;

    fn leaf(&self, index: u32) -> u64 {
        (0..self.leaf_steps).fold(index.into(), |it: u64, step| {
            black_box(it * 31 + step) % 1021
        })
    }
}

impl Program for Series {
    fn new(params: Params) -> Self {
        let leaf_steps = params.scaled(120) as u64;
        let mut this = Self { leaf_steps, sum: 0 };
        this.sum = (0..Self::LEAVES).map(|index| this.leaf(index)).sum();
        this
    }

    fn operations(&self) -> usize {
        200
    }

    fn run<L: Library>(&self) {
        for _ in 0..self.operations() {
            assert_eq!(sum_of::<L>(0..Self::LEAVES, &|it| self.leaf(it)), self.sum);
        }
    }
}

async fn compute_in_slices(slices: Arc<AtomicU64>) {
    loop {
        compute(Duration::from_micros(200));
        slices.fetch_add(1, Relaxed);
        wake_self().await;
    }
}

fn sleeps_beside_slices<R: Runtime>(
    params: Params,
    spawn: impl Fn(Arc<AtomicU64>) + Send + 'static,
) -> [f64; 2] {
    R::start(params).run(async move {
        let (slices, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
        (0..params.scaled(100)).for_each(|_| spawn(slices.clone()));
        let [p99] = p99(&sleeps().await);
        [
            p99,
            slices.load(Relaxed) as f64 / start.elapsed().as_secs_f64(),
        ]
    })
}
