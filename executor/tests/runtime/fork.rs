//! Fork-join.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};

use dunlin::fork::{join, join_all};
use dunlin::runtime::Builder;
use dunlin::task::yield_now;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::allocations::{allocations, peak_of};
use crate::stalls::compute;
use crate::support::{DEADLINE, Drops, eventually, isolated, panic_message};
use crate::{block_worker, millis, run, runtime};

#[dunlin::coroutine]
pub(crate) async fn fib(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = join(fib(n - 1), fib(n - 2)).await;
    a + b
}

/// The leaves of a seeded tree, in order. Nodes fork, yield and sleep at random.
#[dunlin::coroutine]
async fn leaves(seed: u64, range: std::ops::Range<u32>) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    match random.u8(..100) {
        0 => sleep(millis(1)).await,
        1..10 => yield_now().await,
        _ => {}
    }
    if range.len() <= 1 {
        return range.collect();
    }
    let mut cuts: Vec<_> = (0..random.usize(1..6))
        .map(|_| random.u32(range.start + 1..range.end))
        .collect();
    cuts.extend([range.start, range.end]);
    cuts.sort_unstable();
    let mut parts: Vec<_> = cuts
        .windows(2)
        .map(|cut| leaves(random.u64(..), cut[0]..cut[1]))
        .collect();
    if parts.len() > 2 {
        return join_all(parts).await.concat();
    }
    let (first, second) = join(parts.remove(0), parts.remove(0)).await;
    [first, second].concat()
}

#[test]
fn random_trees_keep_their_order_on_any_executor() {
    let expected: Vec<_> = (0..1500).collect();
    let shuffled = Builder::new()
        .worker_threads(3)
        .shuffle(true)
        .build()
        .unwrap();
    let (one, four) = (runtime(1), runtime(4));
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    for seed in 0..10 {
        for runtime in [&one, &four, &shuffled] {
            assert_eq!(run(runtime, leaves(seed, 0..1500)), expected);
        }
        assert_eq!(four.block_on(leaves(seed, 0..1500)), expected);
        assert_eq!(tokio.block_on(leaves(seed, 0..1500)), expected);
        assert_eq!(
            run(&four, async move {
                tokio::spawn(leaves(seed, 0..1500)).await.unwrap()
            }),
            expected
        );
    }
    assert!(run(&one, join_all(Vec::<dunlin::Frame<'static, u64>>::new())).is_empty());

    let _latch = block_worker(&one, 0);
    assert_eq!(run(&one, leaves(0, 0..1500)), expected);
}

#[test]
fn stolen_branches_run_in_parallel() {
    isolated(|| {
        let meet = |barrier: &Arc<Barrier>| {
            let barrier = barrier.clone();
            async move {
                barrier.wait();
            }
        };
        let runtime = runtime(4);
        for _ in 0..20 {
            let (pair, all) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(4)));
            run(&runtime, join(meet(&pair), meet(&pair)));
            runtime.block_on(join(meet(&pair), meet(&pair)));
            run(&runtime, join_all((0..4).map(|_| meet(&all))));
        }
        assert!(
            runtime
                .metrics()
                .workers()
                .iter()
                .any(|worker| worker.steals > 0)
        );
    });
}

#[test]
fn branches_may_wait_on_each_other() {
    let exchange = || {
        let ((to_a, from_b), (to_b, from_a)) = (oneshot::channel(), oneshot::channel());
        join(
            async { to_b.send(from_b.await.unwrap() + 1).unwrap() },
            async {
                to_a.send(1).unwrap();
                from_a.await.unwrap()
            },
        )
    };
    assert_eq!(run(&runtime(1), exchange()), ((), 2));
    assert_eq!(
        tokio::runtime::Runtime::new().unwrap().block_on(exchange()),
        ((), 2)
    );

    let barrier = Arc::new(tokio::sync::Barrier::new(1000));
    let meet = |_| {
        let barrier = barrier.clone();
        async move { barrier.wait().await.is_leader() }
    };
    let leaders = run(&runtime(1), join_all((0..1000).map(meet)));
    assert_eq!(
        leaders.into_iter().filter(|&is_leader| is_leader).count(),
        1
    );
}

#[test]
fn a_branch_that_computes_until_its_sibling_runs_is_not_left_alone() {
    let flag = Arc::new(AtomicBool::new(false));
    let seen = flag.clone();
    let compute = async move {
        while !seen.load(SeqCst) {
            fib(10).await;
        }
    };
    run(
        &runtime(1),
        join(compute, async move { flag.store(true, SeqCst) }),
    );
}

#[test]
fn dropping_a_join_cancels_every_branch() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let branch = || {
        let token = drops.token();
        async move {
            let _token = token;
            pending::<()>().await
        }
    };
    let tree = join(
        join(branch(), branch()),
        join_all((0..20).map(|_| branch())),
    );
    assert!(
        run(&runtime, async {
            tokio::time::timeout(millis(10), tree).await
        })
        .is_err()
    );
    eventually(|| drops.count() == 22 && runtime.metrics().num_alive_tasks() == 0);
}

#[test]
fn a_panic_in_any_branch_cancels_the_others_and_resumes_in_the_parent() {
    let runtime = runtime(2);
    for culprit in 0..5 {
        let drops = Drops::new();
        let branch = |index| {
            let token = drops.token();
            async move {
                let _token = token;
                assert!(index != culprit, "branch {index}");
                pending::<()>().await;
            }
        };
        let tree = join(join(branch(0), branch(1)), join_all((2..5).map(branch)));
        let error = runtime.block_on(runtime.spawn(tree)).unwrap_err();
        assert_eq!(
            panic_message(error.into_panic()),
            format!("branch {culprit}")
        );
        eventually(|| drops.count() == 5);
    }
}

/// Each branch waits, computes past a time slice or panics, and the join is polled on regardless.
#[test]
fn a_join_that_is_cut_short_anywhere_drops_each_value_once() {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::pin::Pin;
    use std::task::{Context, Poll};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Act {
        Return,
        Wait,
        Compute,
        Panic,
        PanicInDrop,
    }

    /// Each clone of `live` stands for one value that has yet to be dropped.
    struct Actor {
        act: Act,
        live: Arc<()>,
    }

    impl Future for Actor {
        type Output = Arc<()>;

        fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Arc<()>> {
            match self.act {
                Act::Return | Act::PanicInDrop => {}
                Act::Compute => std::thread::sleep(millis(1)),
                Act::Panic => resume_unwind(Box::new(())),
                Act::Wait => {
                    self.act = Act::Return;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
            Poll::Ready(self.live.clone())
        }
    }

    impl Drop for Actor {
        fn drop(&mut self) {
            if self.act == Act::PanicInDrop && !std::thread::panicking() {
                resume_unwind(Box::new(()));
            }
        }
    }

    async fn play(acts: [Act; 2], polls: usize, live: Arc<()>) {
        let [a, b] = acts.map(|act| {
            let live = live.clone();
            Actor { act, live }
        });
        let (mut both, mut results) = (Box::pin(join(a, b)), 0);
        for _ in 0..polls {
            let poll = |cx: &mut Context<'_>| {
                Poll::Ready(catch_unwind(AssertUnwindSafe(|| both.as_mut().poll(cx))))
            };
            results += usize::from(matches!(
                std::future::poll_fn(poll).await,
                Ok(Poll::Ready(_))
            ));
            yield_now().await;
        }
        assert!(
            results <= usize::from(!acts.contains(&Act::Panic)),
            "{acts:?}"
        );
        let _ = catch_unwind(AssertUnwindSafe(|| drop(both)));
    }

    let acts = [
        Act::Return,
        Act::Wait,
        Act::Compute,
        Act::Panic,
        Act::PanicInDrop,
    ];
    // With spare references, a second drop shows in the count and frees nothing.
    let live = Vec::from_iter(std::iter::repeat_n(Arc::new(()), 100));
    for runtime in [runtime(1), runtime(2)] {
        for acts in acts.into_iter().flat_map(|a| acts.map(|b| [a, b])) {
            for polls in 0..6 {
                run(&runtime, play(acts, polls, live[0].clone()));
                runtime.block_on(play(acts, polls, live[0].clone()));
                eventually(|| Arc::strong_count(&live[0]) == live.len());
            }
        }
    }
}

#[test]
fn a_leaked_join_harms_nothing() {
    let (runtime, (reports, report)) = (runtime(2), mpsc::channel());
    run(&runtime, async {
        let mut both = Box::pin(join(pending::<()>(), async move {
            yield_now().await;
            reports.send(7)
        }));
        assert!(futures_util::poll!(&mut both).is_pending());
        std::mem::forget(both);
    });
    assert_eq!(report.recv_timeout(DEADLINE), Ok(7));
}

#[test]
fn forks_nest_deeper_than_any_stack() {
    #[dunlin::coroutine]
    async fn spine(depth: u32, side: u32) -> u32 {
        match side {
            _ if depth == 0 => 0,
            0 => {
                let (deep, one) = join(spine(depth - 1, side), async { 1 }).await;
                deep + one
            }
            1 => {
                let (one, deep) = join(async { 1 }, spine(depth - 1, side)).await;
                deep + one
            }
            _ => join_all([spine(depth - 1, side), spine(0, side)]).await[0] + 1,
        }
    }

    isolated(|| {
        for side in 0..3 {
            assert_eq!(run(&runtime(2), spine(100_000, side)), 100_000);
        }
    });
}

#[test]
fn a_long_computation_lets_timers_and_other_tasks_run() {
    let runtime = runtime(2);
    let endless = runtime.spawn(fib(90));
    run(&runtime, async {
        for worker in [0, 1].repeat(5) {
            dunlin::task::migrate_to(worker).await;
            sleep(millis(1)).await;
        }
    });
    endless.abort();
    assert!(runtime.block_on(endless).unwrap_err().is_cancelled());
    eventually(|| runtime.metrics().num_alive_tasks() == 0);
}

#[test]
fn a_tree_of_any_shape_yields_within_a_few_of_its_leaves() {
    static LEAVES: AtomicUsize = AtomicUsize::new(0);

    async fn leaf() {
        compute(millis(1));
        LEAVES.fetch_add(1, SeqCst);
    }

    #[dunlin::coroutine]
    async fn tree(shape: &'static str, depth: u32) {
        let rest = || tree(shape, depth - 1);
        match shape {
            _ if depth == 0 => leaf().await,
            "balanced" => _ = join(rest(), rest()).await,
            "wide" => _ = join_all([rest(), rest(), rest()]).await,
            "left" => _ = join(rest(), leaf()).await,
            "right" => _ = join(leaf(), rest()).await,
            "work before the fork" => _ = (leaf().await, join(rest(), async {}).await),
            "work after the join" => _ = (join(async {}, rest()).await, leaf().await),
            "work after join_all" => _ = (join_all([rest()]).await, leaf().await),
            _ => _ = (fib(15).await, tree("balanced", 6).await, rest().await),
        }
    }

    for (shape, depth) in [
        ("balanced", 20),
        ("wide", 20),
        ("left", 300),
        ("right", 300),
        ("work before the fork", 300),
        ("work after the join", 300),
        ("work after join_all", 200),
        ("short leaves, then long ones", 300),
    ] {
        let runtime = Builder::new()
            .worker_threads(1)
            .thread_stack_size(32 << 20)
            .build()
            .unwrap();
        let mut gaps = run(&runtime, async move {
            LEAVES.store(0, SeqCst);
            dunlin::spawn(tree(shape, depth));
            let mut gaps = Vec::new();
            while gaps.iter().sum::<usize>() < 150 {
                sleep(millis(1)).await;
                gaps.push(LEAVES.swap(0, SeqCst));
            }
            gaps
        });
        // Most leaves are in short gaps, even if the monitor now and then has no CPU.
        gaps.retain(|&leaves| leaves <= 12);
        assert!(gaps.iter().sum::<usize>() >= 75, "{shape}: {gaps:?}");
    }
}

#[test]
fn memory_follows_the_depth_of_the_tree() {
    #[dunlin::coroutine]
    async fn yielding(depth: u32) -> u32 {
        if depth == 0 {
            yield_now().await;
            return 1;
        }
        let (a, b) = join(yielding(depth - 1), yielding(depth - 1)).await;
        a + b
    }

    isolated(|| {
        let runtime = runtime(2);
        assert!(peak_of(|| assert_eq!(run(&runtime, fib(27)), 196_418)) < 1 << 20);
        assert!(peak_of(|| assert_eq!(run(&runtime, yielding(17)), 1 << 17)) < 4 << 20);
    });
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn a_fork_that_nobody_steals_allocates_nothing_and_wakes_nobody() {
    const FORKS: u64 = 200_000;
    isolated(|| {
        let small_forks = || async {
            let before = allocations();
            for n in 0..FORKS {
                assert_eq!(join(fib(1), async move { n }).await, (1, n));
            }
            allocations().wrapping_sub(before)
        };
        let (one, two) = (runtime(1), runtime(2));
        let pinned = async move { dunlin::task::spawn_pinned(small_forks).await.unwrap() };
        assert!(run(&one, pinned) < 20);
        run(&two, small_forks());
        assert!(
            two.metrics()
                .workers()
                .iter()
                .map(|worker| worker.parks)
                .sum::<u64>()
                < FORKS / 20
        );
    });
}

#[test]
fn a_fork_in_a_rescued_tokio_task_does_not_panic_at_shutdown() {
    let (runtime, (gate, _latch)) = (runtime(2), crate::gate());
    let (handles, handle) = mpsc::channel();
    runtime.spawn(async move {
        let forks = tokio::spawn(join(pending::<()>(), pending::<()>()));
        // This pushes the first out of tokio's LIFO slot.
        tokio::spawn(async {});
        handles.send(forks).unwrap();
        gate.block();
    });
    let forks = handle.recv_timeout(DEADLINE).unwrap();
    eventually(|| runtime.metrics().num_alive_tasks() == 3);
    runtime.shutdown_timeout(millis(400));
    assert!(!forks.is_finished());
}
