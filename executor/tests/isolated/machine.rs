//! What the kernel and the C library see of the fast switch.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, mem, thread};

use dunlin::green::{self, Isolation};
use dunlin::task::{self, JoinHandle};

use crate::support::limits::{reporters, threads};
use crate::support::{eventually, is_emulated, isolated};
use crate::{finish, runtime};

fn kernel_id() -> libc::c_long {
    // SAFETY: `gettid` has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

fn visit(worker: usize) {
    green::wait(task::migrate_to(worker));
}

#[test]
fn it_runs_on_the_workers_own_threads_except_in_on_own_thread() {
    let runtime = runtime(2);
    let workers = [0, 1].map(|worker| {
        let ask = async move {
            task::migrate_to(worker).await;
            kernel_id()
        };
        finish(&runtime, runtime.spawn(ask)).unwrap()
    });
    let _entered = runtime.enter();
    let tour = green::spawn_isolated(move || {
        let identity = thread::current().id();
        let own = green::on_own_thread(|| {
            let ids = [0, 1, 0].map(|worker| {
                visit(worker);
                green::on_own_thread(green::yield_now);
                assert_eq!(thread::current().id(), identity);
                kernel_id()
            });
            assert_eq!(ids, [ids[0]; 3]);
            ids[0]
        });
        assert!(!workers.contains(&own));
        let visited = [1, 0, 1].map(|worker| {
            visit(worker);
            kernel_id()
        });
        match green::isolation() {
            Isolation::Switch => assert_eq!(visited[1..], workers),
            _ => assert_eq!(visited, [own; 3]),
        }
    });
    finish(&runtime, tour).unwrap();
}

#[test]
fn sched_getcpu_follows_the_worker() {
    let mut builder = dunlin::runtime::Builder::new();
    let runtime = builder.worker_threads(2).pin_workers(true).build().unwrap();
    let _entered = runtime.enter();
    let tour = green::spawn_isolated(|| {
        for worker in (0..2).cycle().take(20) {
            visit(worker);
            // SAFETY: both calls only write to a local, or to nothing.
            let (from_library, from_kernel) = unsafe {
                let mut cpu = 0_u32;
                libc::syscall(libc::SYS_getcpu, &raw mut cpu, 0_usize, 0_usize);
                (libc::sched_getcpu(), cpu)
            };
            // A donor is pinned to no CPU, and may move between the two calls.
            if green::isolation() == Isolation::Switch {
                assert_eq!(from_library, from_kernel as i32);
            }
        }
    });
    finish(&runtime, tour).unwrap();
}

#[test]
fn a_signal_for_a_parked_donor_waits_until_the_green_thread_is_there() {
    static HANDLED_ON: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn note(_: libc::c_int) {
        HANDLED_ON.store(kernel_id() as usize, SeqCst);
    }

    isolated(|| {
        // SAFETY: the handler makes one system call and one atomic store.
        unsafe { libc::signal(libc::SIGUSR1, note as *const () as libc::sighandler_t) };
        let runtime = runtime(1);
        let _entered = runtime.enter();
        let target = green::spawn_isolated(|| {
            if green::isolation() != Isolation::Switch {
                return;
            }
            // SAFETY: `pthread_self` has no preconditions, and its thread outlives the signal.
            unsafe {
                let this = libc::pthread_self() as usize;
                let send = move || libc::pthread_kill(this as libc::pthread_t, libc::SIGUSR1);
                assert_eq!(thread::spawn(send).join().unwrap(), 0);
            }
            green::sleep(std::time::Duration::from_millis(20));
            let early = HANDLED_ON.load(SeqCst);
            let own = green::on_own_thread(kernel_id) as usize;
            // A backup hands a turn to the donor, so the handler may have run there already.
            assert!(early == 0 || early == own);
            assert_eq!(HANDLED_ON.load(SeqCst), own);
        });
        finish(&runtime, target).unwrap();
    });
}

#[test]
fn a_child_process_starts_with_no_signal_blocked() {
    if is_emulated() {
        return;
    }
    let mask = || {
        let mut grep = std::process::Command::new("grep");
        let output = grep.args(["SigBlk", "/proc/self/status"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let runtime = runtime(1);
    let _entered = runtime.enter();
    let masks = green::spawn_isolated(move || [mask(), green::on_own_thread(mask)]);
    assert_eq!(finish(&runtime, masks).unwrap(), [mask(), mask()]);
}

#[test]
fn a_donor_ends_with_the_signal_mask_that_it_began_with() {
    fn mask() -> String {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().filter(|it| it.contains("SigBlk")).collect()
    }

    let (sender, receiver) = std::sync::mpsc::channel();
    let mut builder = dunlin::runtime::Builder::new();
    builder.on_thread_stop(move || sender.send(mask()).unwrap());
    let runtime = builder.worker_threads(1).build().unwrap();
    finish(&runtime, async { green::spawn_isolated(|| ()).await }).unwrap();
    drop(runtime);
    assert_eq!(
        HashSet::from_iter(receiver.try_iter()),
        HashSet::from([mask()])
    );
}

fn context_switches() -> i64 {
    // SAFETY: zeroes are a valid `rusage`, and the pointer is to a local.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_nvcsw
    }
}

#[test]
fn idle_donors_retire_and_leased_ones_stop_their_timers() {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);

    struct Local;

    impl Drop for Local {
        fn drop(&mut self) {
            DESTROYED.fetch_add(1, SeqCst);
        }
    }

    thread_local!(static LOCAL: Local = const { Local });

    isolated(|| {
        let runtime = runtime(2);
        let _entered = runtime.enter();
        let start = |count: usize| {
            let gate = std::sync::Arc::new(tokio::sync::Barrier::new(count + 1));
            let member = |_| {
                let gate = gate.clone();
                green::spawn_isolated(move || {
                    LOCAL.with(|_| green::wait(gate.wait()));
                    thread::current().id()
                })
            };
            let members = Vec::from_iter((0..count).map(member));
            (gate, members)
        };
        let end = |(gate, members): (std::sync::Arc<tokio::sync::Barrier>, Vec<JoinHandle<_>>)| {
            finish(&runtime, gate.wait());
            let ids = members.into_iter().map(|it| finish(&runtime, it).unwrap());
            HashSet::<thread::ThreadId>::from_iter(ids)
        };
        let others = || threads() - reporters();
        let (parked, before) = (start(200), others());
        let first = end(start(50));
        assert_eq!(end(start(50)), first, "the donors were not reused");

        eventually(|| DESTROYED.load(SeqCst) == 50 && others() <= before);
        // By now each of the others has had its one timeout. Another would come within this sleep.
        let switches = context_switches();
        thread::sleep(std::time::Duration::from_millis(5500));
        assert!(context_switches() - switches < 100, "parked donors tick");

        assert_eq!(end(parked).len(), 200);
        assert!(end(start(10)).is_disjoint(&first));
    });
}

#[test]
fn one_that_has_stopped_blocking_goes_back_to_the_worker() {
    let runtime = runtime(1);
    let body = || {
        let own = green::on_own_thread(kernel_id);
        green::yield_now();
        while kernel_id() != own {
            thread::sleep(std::time::Duration::from_millis(1));
            green::yield_now();
        }
        while kernel_id() == own && green::isolation() == Isolation::Switch {
            green::yield_now();
        }
    };
    finish(&runtime, async { green::spawn_isolated(body).await }).unwrap();
}

#[test]
fn the_floating_point_environment_moves_with_it_and_reaches_nobody_else() {
    unsafe extern "C" {
        safe fn fegetround() -> libc::c_int;
        fn fesetround(mode: libc::c_int) -> libc::c_int;
        safe fn feraiseexcept(flags: libc::c_int) -> libc::c_int;
        safe fn fetestexcept(flags: libc::c_int) -> libc::c_int;
    }
    const X86: bool = cfg!(target_arch = "x86_64");
    const UPWARD: libc::c_int = if X86 { 0x800 } else { 0x40_0000 };
    const OVERFLOW: libc::c_int = if X86 { 8 } else { 4 };

    /// The mode and a flag as C reports them, and whether arithmetic rounds up.
    fn environment() -> (libc::c_int, libc::c_int, bool) {
        let sum = std::hint::black_box(1.0_f64) + std::hint::black_box(1e-30);
        (fegetround(), fetestexcept(OVERFLOW), sum > 1.0)
    }

    if is_emulated() || !X86 && !cfg!(target_arch = "aarch64") {
        return;
    }
    for isolation in [Isolation::Switch, Isolation::OsThread] {
        let runtime = runtime(2);
        let _entered = runtime.enter();
        let builder = || green::Builder::new().isolation(isolation);
        let tour = builder().spawn_isolated(|| {
            // SAFETY: the only arithmetic from here on is meant to show the mode.
            unsafe { fesetround(UPWARD) };
            feraiseexcept(OVERFLOW);
            for worker in [0, 1, 0, 1] {
                visit(worker);
                assert_eq!(environment(), (UPWARD, OVERFLOW, true));
                let neighbour = task::spawn_pinned(|| async { environment() });
                assert_eq!(green::wait(neighbour).unwrap(), (0, 0, false));
                assert_eq!(green::on_own_thread(environment), (UPWARD, OVERFLOW, true));
            }
        });
        finish(&runtime, tour.unwrap()).unwrap();
        let successor = builder().spawn_isolated(|| green::on_own_thread(environment));
        assert_eq!(finish(&runtime, successor.unwrap()).unwrap(), (0, 0, false));
    }
}

#[test]
fn no_worker_keeps_a_signal_stack_that_a_green_thread_has_installed() {
    fn exchange(new: Option<&libc::stack_t>) -> (usize, usize) {
        // SAFETY: zeroes are a valid `stack_t`, and the new one's memory is never freed.
        unsafe {
            let mut old: libc::stack_t = mem::zeroed();
            libc::sigaltstack(
                new.map_or(std::ptr::null(), std::ptr::from_ref),
                &raw mut old,
            );
            (old.ss_sp.addr(), old.ss_size)
        }
    }

    if green::isolation() != Isolation::Switch {
        return;
    }
    let runtime = runtime(1);
    let _entered = runtime.enter();
    let library = green::spawn_isolated(|| {
        assert!(green::on_own_thread(|| exchange(None)).1 >= 256 << 10);
        green::yield_now();
        visit(0);
        let memory = vec![0_u8; 1 << 20].leak();
        let (ss_sp, ss_size) = (memory.as_mut_ptr().cast(), memory.len());
        exchange(Some(&libc::stack_t {
            ss_sp,
            ss_size,
            ss_flags: 0,
        }))
    });
    let before = finish(&runtime, library).unwrap();
    assert!(before.1 >= 256 << 10);
    eventually(|| {
        finish(&runtime, task::spawn_pinned(|| async { exchange(None) })).unwrap() == before
    });
}

#[test]
fn every_stack_has_a_guard_that_is_wider_than_glibcs_largest_alloca() {
    /// The size of the first run of pages below the caller that the kernel cannot read.
    fn guard_size() -> usize {
        let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        let is_readable = |page: &usize| {
            let (socket, page) = (std::os::fd::AsRawFd::as_raw_fd(&writer), *page as *const _);
            // SAFETY: the kernel checks the address, and only reads.
            unsafe {
                libc::write(socket, page, 1) == 1
                    && libc::read(
                        std::os::fd::AsRawFd::as_raw_fd(&reader),
                        [0_u8].as_mut_ptr().cast(),
                        1,
                    ) == 1
            }
        };
        let pages = (0..(&raw const writer).addr() / 4096)
            .rev()
            .map(|page| page * 4096);
        let guard = pages
            .skip_while(is_readable)
            .take_while(|page| !is_readable(page));
        guard.take(64).count() * 4096
    }

    #[dunlin::coroutine]
    async fn with_a_large_frame() -> usize {
        let large = std::hint::black_box([0_u8; 256 << 10]);
        task::yield_now().await;
        guard_size() + usize::from(std::hint::black_box(&large)[0])
    }

    if is_emulated() {
        return;
    }
    let runtime = runtime(1);
    let sizes = finish(&runtime, async {
        // Without a neighbour below, any guard would seem wide.
        let _neighbours =
            [(); 3].map(|()| green::spawn_isolated(|| green::wait(std::future::pending::<()>())));
        let join = async { dunlin::parallel::join(guard_size, || ()).0 };
        let tasks = [
            green::spawn_isolated(guard_size),
            dunlin::spawn(join),
            dunlin::spawn(with_a_large_frame()),
        ];
        futures_util::future::try_join_all(tasks).await.unwrap()
    });
    assert!(sizes.iter().all(|&size| size > 64 << 10), "{sizes:?}");
}
