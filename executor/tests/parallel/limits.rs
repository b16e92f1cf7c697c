//! How many threads compute, and what a join does when the system refuses it something.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use dunlin::parallel::join;
use dunlin::runtime::{Handle, worker_index};
use dunlin::task::{Builder, Priority};
use futures_util::future::join_all;

use crate::beside::Hog;
use crate::support::{eventually, in_child, isolated};
use crate::{Caller, fib, for_each_caller, join_with_theft, run, runtime, spin_until};

fn fib_in_turn(n: u64) -> u64 {
    match std::hint::black_box(n) {
        0 | 1 => n,
        _ => fib_in_turn(n - 1) + fib_in_turn(n - 2),
    }
}

#[test]
fn an_empty_task_does_not_wait_for_the_joins_before_it_to_begin() {
    const JOINS: usize = 100;

    isolated(|| {
        let (runtime, hog) = (runtime(2), Hog::default());
        let theirs = hog.clone();
        let (begun, joins) = run(&runtime, async move {
            let compute = |hog: Hog| dunlin::spawn(async move { hog.compute(1) });
            let joins = Vec::from_iter(vec![theirs.clone(); JOINS].into_iter().map(compute));
            let begun = dunlin::spawn(async move { theirs.threads() }).await;
            (begun.unwrap(), joins)
        });
        // None ends, so it would take half a minute for half of them to be let in.
        assert!(begun < JOINS / 2, "{begun} were computing");
        hog.stop();
        assert!(run(&runtime, join_all(joins)).iter().all(Result::is_ok));
    });
}

#[test]
fn computations_that_wait_for_each_other_all_begin() {
    const JOINS: usize = 12;

    for_each_caller(|caller| {
        let (runtime, barrier) = (caller.runtime(2), Arc::new(Barrier::new(JOINS)));
        let callers = match caller {
            // Each keeps its home.
            Caller::PinnedTask => return,
            #[cfg(feature = "green")]
            Caller::GreenThread => return,
            _ => vec![barrier; JOINS],
        };
        thread::scope(|scope| {
            for barrier in callers {
                scope.spawn(|| caller.call(&runtime, move || join(|| barrier.wait(), || ())));
            }
        });
    });
}

#[test]
fn a_join_in_the_foreground_goes_before_those_in_the_background() {
    isolated(|| {
        let (runtime, hog) = (runtime(1), Hog::default());
        for hog in vec![hog.clone(); 50] {
            let background = Builder::new().priority(Priority::Background);
            (background.spawn_on(async move { hog.compute(1) }, runtime.handle())).unwrap();
        }
        eventually(|| hog.threads() > 0);
        let theirs = hog.clone();
        assert!(run(&runtime, async move { join(|| theirs.threads(), || ()).0 }) < 25);
        hog.stop();
    });
}

#[test]
fn a_closure_in_the_foreground_is_stolen_though_the_background_has_every_cpu() {
    isolated(|| {
        let (runtime, hog) = (runtime(2), Hog::default());
        for hog in vec![hog.clone(); 2] {
            let background = Builder::new().priority(Priority::Background);
            (background.spawn_on(async move { hog.compute(1) }, runtime.handle())).unwrap();
        }
        eventually(|| hog.threads() >= 2);
        assert_eq!(run(&runtime, async { join_with_theft(|| 1, || 2) }), (1, 2));
        hog.stop();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn joins_that_sleep_briefly_and_often_let_others_begin() {
    /// If they counted as computing, the last would begin after most of a minute.
    const JOINS: usize = 100;
    static BEGUN: AtomicUsize = AtomicUsize::new(0);

    fn poll_for_the_rest() {
        BEGUN.fetch_add(1, SeqCst);
        while BEGUN.load(SeqCst) < JOINS {
            thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    isolated(|| {
        let start = |_| dunlin::spawn(async { join(poll_for_the_rest, || ()) });
        let joins = run(
            &runtime(1),
            async move { join_all((0..JOINS).map(start)).await },
        );
        assert!(joins.iter().all(Result::is_ok));
    });
}

#[test]
fn stolen_closures_that_wait_leave_their_cpus_to_other_joins() {
    isolated(|| {
        let (runtime, waiting) = (runtime(2), Arc::new(AtomicUsize::new(0)));
        let (release, released) = tokio::sync::watch::channel(false);
        for count in 1..=3 {
            let (theirs, mut released) = (waiting.clone(), released.clone());
            runtime.spawn(async move {
                join_with_theft(
                    || (),
                    || {
                        theirs.fetch_add(1, SeqCst);
                        Handle::current().block_on(released.changed()).unwrap();
                    },
                )
            });
            eventually(|| waiting.load(SeqCst) == count);
        }
        assert_eq!(run(&runtime, async { join_with_theft(|| 1, || 2) }), (1, 2));
        release.send(true).unwrap();
    });
}

#[test]
fn a_stolen_closure_counts_for_a_worker_and_is_no_task_or_blocking_job() {
    let runtime = runtime(2);
    #[cfg(feature = "green")]
    (runtime.block_on(async { dunlin::green::spawn_isolated(|| ()).await })).unwrap();
    let has_looked = AtomicBool::new(false);
    let look = || {
        let seen = (runtime.metrics(), runtime.handle().dump().to_string());
        has_looked.store(true, SeqCst);
        seen
    };
    let stolen = || {
        spin_until(|| has_looked.load(SeqCst));
        worker_index()
    };
    let ((metrics, dump), worker) = runtime.block_on(async { join_with_theft(look, stolen) });
    let threads = (metrics.num_backup_threads(), metrics.num_blocking_threads());
    assert_eq!((metrics.num_alive_tasks(), threads), (0, (0, 0)));
    assert!(dump.contains("running a stolen closure"), "{dump}");
    eventually(|| runtime.metrics().workers()[worker.unwrap()].steals > 0);
}

#[test]
fn a_closure_inside_block_in_place_may_block_on_any_thread() {
    isolated(|| {
        let blocks = || Handle::current().block_on(async { 1 });
        let stolen = move || dunlin::task::block_in_place(|| join(|| fib_in_turn(33), blocks).1);
        // The task is free to help with `blocks`, and may not block.
        let task = async move { join_with_theft(|| (), stolen).1 };
        assert_eq!(run(&runtime(2), task), 1);
    });
}

#[test]
fn a_closure_that_the_caller_helps_with_may_drop_the_runtime() {
    isolated(|| {
        let runtime = runtime(2);
        let handle = runtime.handle().clone();
        let _current = handle.enter();
        join_with_theft(|| (), || join_with_theft(|| (), || drop(runtime)));
    });
}

#[test]
fn a_join_uses_the_runtime_that_a_closure_has_made_current() {
    isolated(|| {
        let (outer, inner) = (runtime(2), runtime(2));
        let stolen_by = || join_with_theft(|| (), || Handle::current().id()).1;
        let nested = || {
            let entered = (inner.enter(), stolen_by()).1;
            [entered, inner.block_on(async { stolen_by() }), stolen_by()]
        };
        let _current = outer.enter();
        let expected = [&inner, &inner, &outer].map(|it| it.handle().id());
        assert_eq!(join(nested, || ()).0, expected);
    });
}

#[test]
fn background_tasks_go_on_when_the_last_join_has_ended() {
    isolated(|| {
        let (runtime, polls) = (runtime(1), Arc::new(AtomicUsize::new(0)));
        let (_current, theirs) = (runtime.enter(), polls.clone());
        let background = Builder::new().priority(Priority::Background);
        let count_polls = async move {
            loop {
                theirs.fetch_add(1, SeqCst);
                dunlin::task::yield_now().await;
            }
        };
        background.spawn(count_polls).unwrap();
        for _ in 0..60 {
            let throttle = || {
                fib_in_turn(28);
                // It wakes the monitor between two ticks.
                runtime.spawn(async { join(|| (), || ()) });
            };
            join(throttle, || ());
            let before = polls.load(SeqCst);
            eventually(|| polls.load(SeqCst) > before + 5);
        }
    });
}

#[test]
fn a_join_in_a_local_set_does_not_call_the_panic_hook() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

    fn in_local_set() -> u64 {
        let set = tokio::task::LocalSet::new();
        let task = set.spawn_local(async { fib(10) });
        let tokio = tokio::runtime::Handle::current();
        tokio.block_on(set.run_until(async { fib(10) + task.await.unwrap() }))
    }

    isolated(|| {
        std::panic::set_hook(Box::new(|_| HAS_PANICKED.store(true, SeqCst)));
        let sums = runtime(2).block_on(async {
            let in_place = tokio::spawn(async { tokio::task::block_in_place(in_local_set) });
            [
                tokio::task::spawn_blocking(in_local_set).await,
                in_place.await,
            ]
        });
        assert_eq!(sums.map(Result::unwrap), [110; 2]);
        assert!(!HAS_PANICKED.load(SeqCst));
    });
}

#[test]
fn an_overflow_in_a_closure_or_in_a_large_frame_is_reported() {
    #[expect(unconditional_recursion)]
    fn recurse() -> u8 {
        std::hint::black_box([0; 512])[0] + recurse()
    }

    #[dunlin::coroutine]
    async fn large() {
        let buffer = [0_u8; 200 << 10];
        dunlin::task::yield_now().await;
        std::hint::black_box((&buffer, recurse()));
    }

    let cases: [(&str, fn()); _] = [
        ("`parallel::join`", || _ = join(recurse, || ())),
        ("`parallel::join`", || _ = join_with_theft(|| (), recurse)),
        ("a large frame", || Handle::current().block_on(large())),
    ];
    let ended = crate::support::in_children(&cases, |&(_, overflow)| {
        #[cfg(unix)]
        crate::support::limits::set_limit(libc::RLIMIT_CORE as _, 0);
        Caller::BlockingJob.call(&runtime(2), overflow);
    });
    for ((culprit, _), ended) in cases.iter().zip(ended) {
        let is_named = |line: &str| line.contains(culprit) && line.contains("has overflowed");
        assert!(ended.stderr.lines().any(is_named), "{ended:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn joins_stay_parallel_when_the_system_comes_to_refuse_membarrier() {
    fn refuse_membarrier() {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

        let step = |code: u32, jf, k| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_membarrier as u32),
            step(
                BPF_RET | BPF_K,
                0,
                libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32,
            ),
            step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog {
            len: 4,
            filter: steps.as_mut_ptr(),
        };
        let (mode, all_threads) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_TSYNC,
        );
        // SAFETY: the program is a local, which the kernel copies.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(
                libc::syscall(libc::SYS_seccomp, mode, all_threads, &raw const program),
                0
            );
        }
    }

    /// Whether all of `depth` nested offers are stolen, while their owner goes on joining.
    fn descend(depth: usize, stolen: &AtomicUsize, wanted: usize) {
        match depth {
            0 => spin_until(|| fib(2) == 1 && stolen.load(SeqCst) == wanted),
            _ => {
                _ = join(
                    || descend(depth - 1, stolen, wanted),
                    || stolen.fetch_add(1, SeqCst),
                )
            }
        }
    }

    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator has no seccomp");
    }
    let ended = in_child(|| {
        let runtime = runtime(2);
        let has_no_registrar = || {
            let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let mut names = threads.flat_map(|it| std::fs::read_to_string(it.path().join("comm")));
            !names.any(|name| name.contains("dunlin-fence"))
        };
        run(&runtime, async move {
            fib(24);
            eventually(has_no_registrar);
            join(
                || {
                    // Joins that nobody steals have the owner do without its fences.
                    fib(24);
                    refuse_membarrier();
                    descend(100, &AtomicUsize::new(0), 100);
                },
                || (),
            );
            join_with_theft(|| (), || ());
        });
    });
    assert!(ended.returned(), "{ended:?}");
}
