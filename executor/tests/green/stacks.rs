//! Guards, limits and memory. Each case has a process to itself.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::{fs, io, ptr, thread};

use dunlin::green::{self, Builder};
use dunlin::runtime::Runtime;
use dunlin::task::JoinHandle;
use libc::{c_int, c_void};

use crate::support::limits::{limit_on, set_limit, status_bytes};
use crate::support::{Drops, Ended, in_child, in_children, isolated, panic_message};
use crate::{Checkpoint, checkpoint, finish, in_green, runtime, staying};

/// How the system answers a request for a guard region.
#[derive(Clone, Copy, Debug)]
enum Kernel {
    Actual,
    /// Refuses, as Linux before 6.13 does.
    Old,
    /// Agrees and does nothing, as qemu does.
    Emulated,
}

static KERNEL: AtomicU8 = AtomicU8::new(Kernel::Actual as u8);
const MADV_GUARD_INSTALL: c_int = 102;

impl Kernel {
    fn pretend(self) {
        KERNEL.store(self as u8, SeqCst);
    }
}

/// Takes the place of the C library's function in this test program.
#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, len: usize, mut advice: c_int) -> c_int {
    if advice == MADV_GUARD_INSTALL {
        match KERNEL.load(SeqCst) {
            kernel if kernel == Kernel::Old as u8 => advice = c_int::MAX,
            kernel if kernel == Kernel::Emulated as u8 => return 0,
            _ => {}
        }
    }
    // SAFETY: this is the call that the caller asked for, or one that the kernel refuses.
    unsafe { libc::syscall(libc::SYS_madvise, start, len, advice) as c_int }
}

fn has_guard_regions() -> bool {
    // SAFETY: advice on no pages changes nothing; only whether it is known is checked.
    let knows = |advice| unsafe { madvise(ptr::null_mut(), 0, advice) } == 0;
    knows(MADV_GUARD_INSTALL) && !knows(c_int::MAX)
}

pub(crate) fn without_core_dumps() {
    set_limit(libc::RLIMIT_CORE as _, 0);
}

fn try_spawn(
    runtime: &Runtime,
    builder: Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let _entered = runtime.handle().enter();
    // SAFETY: no test here lends a borrow to a thread-local.
    unsafe { builder.spawn(body) }
}

fn cancel_all(runtime: &Runtime, threads: Vec<JoinHandle<()>>) {
    threads.iter().for_each(JoinHandle::abort);
    runtime.block_on(async {
        for thread in threads {
            assert!(thread.await.unwrap_err().is_cancelled());
        }
    });
}

pub(crate) fn recurse_for_ever() {
    if black_box(true) {
        recurse_for_ever();
    }
    black_box([0_u8; 100]);
}

fn hold_a_huge_local() {
    black_box(&mut [0_u8; 1 << 20]);
}

#[track_caller]
fn assert_stopped(ended: &Ended, signal: c_int, message: &str) {
    assert_eq!(ended.status.signal(), Some(signal), "{ended:?}");
    assert!(ended.stderr.contains(message), "{ended:?}");
}

#[test]
fn an_overflow_stops_at_the_guard_and_names_the_green_thread() {
    let mut cases = Vec::new();
    for kernel in [Kernel::Actual, Kernel::Old, Kernel::Emulated] {
        for body in [recurse_for_ever as fn(), hold_a_huge_local] {
            cases.extend([0, 100].map(|predecessors| (kernel, body, predecessors)));
        }
    }
    let endings = in_children(&cases, |&(kernel, body, predecessors)| {
        without_core_dumps();
        kernel.pretend();
        let (runtime, builder) = (runtime(1), Builder::new().stack_size(64 << 10));
        let (checkpoint, arrivals) = checkpoint();
        let park = |_| {
            let checkpoint = checkpoint.clone();
            try_spawn(&runtime, builder.clone(), move || {
                checkpoint.wait_for_ever()
            })
            .unwrap()
        };
        let earlier = (0..predecessors).map(park).collect();
        arrivals.expect(predecessors);
        cancel_all(&runtime, earlier);
        let doomed = try_spawn(&runtime, builder.name("deep"), body).unwrap();
        finish(&runtime, doomed).unwrap();
    });
    for ended in endings {
        let message = "green thread 'deep' has overflowed its stack of 65536 bytes";
        assert_stopped(&ended, libc::SIGABRT, message);
        assert!(ended.stderr.contains(file!()), "{ended:?}");
    }
}

/// As after `mlockall(MCL_CURRENT)`, which makes the kernel refuse them in mappings that took them.
#[test]
fn a_pooled_stack_gets_a_guard_when_guard_regions_stop_working() {
    let ended = in_child(|| {
        without_core_dumps();
        let runtime = runtime(1);
        let _parked = park_many(&runtime, 1, Checkpoint::wait_for_ever);
        Kernel::Old.pretend();
        finish(&runtime, staying(&runtime, recurse_for_ever)).unwrap();
    });
    assert_stopped(&ended, libc::SIGABRT, "has overflowed its stack");
}

#[test]
fn an_overflow_is_reported_on_a_thread_that_std_gave_no_signal_stack() {
    let ended = in_child(|| {
        without_core_dumps();
        let runtime = runtime(1);
        let withdraw = runtime.spawn(async {
            // SAFETY: all zeroes is a valid `stack_t`, and no handler is running.
            unsafe {
                let mut none: libc::stack_t = std::mem::zeroed();
                none.ss_flags = libc::SS_DISABLE;
                libc::sigaltstack(&raw const none, ptr::null_mut())
            }
        });
        assert_eq!(finish(&runtime, withdraw).unwrap(), 0);
        finish(&runtime, staying(&runtime, recurse_for_ever)).unwrap();
    });
    let message = "'<unnamed>' has overflowed its stack of 262144 bytes";
    assert_stopped(&ended, libc::SIGABRT, message);
}

#[test]
fn an_ordinary_thread_keeps_stds_message() {
    let ended = in_child(|| {
        without_core_dumps();
        in_green(1, green::yield_now);
        let plain = thread::Builder::new().name("plain".into());
        plain.spawn(recurse_for_ever).unwrap().join().unwrap();
    });
    assert_stopped(&ended, libc::SIGABRT, "thread 'plain'");
    assert!(!ended.stderr.contains("green thread"), "{ended:?}");
}

#[test]
fn another_fault_is_not_called_an_overflow() {
    let ended = in_child(|| {
        without_core_dumps();
        // SAFETY: the write is to a page of its own, and faults.
        in_green(1, || unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
            let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
            page.cast::<u8>().write_volatile(1);
        });
    });
    assert_eq!(ended.status.signal(), Some(libc::SIGSEGV), "{ended:?}");
    assert!(!ended.stderr.contains("overflow"), "{ended:?}");
}

#[test]
fn all_of_a_requested_size_can_be_used() {
    isolated(|| {
        let runtime = runtime(1);
        for size in [(1 << 20) + (16 << 10), 8 << 20, 1 << 30] {
            let builder = Builder::new().stack_size(size);
            let thread = try_spawn(&runtime, builder, hold_a_huge_local).unwrap();
            finish(&runtime, thread).unwrap();
        }
    });
}

/// Parks green threads until one gets no stack, then checks that spawning works once they are gone.
fn exhaust(runtime: &Runtime, builder: &Builder, most: usize) -> io::Error {
    let park = || green::wait(std::future::pending());
    let mut parked = Vec::new();
    let error = loop {
        match try_spawn(runtime, builder.clone(), park) {
            Ok(thread) => parked.push(thread),
            Err(error) => break error,
        }
        assert!(parked.len() <= most, "the limit was never reached");
    };
    assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
    // The rest of the program can still map memory.
    black_box(vec![1_u8; 1 << 20]);
    cancel_all(runtime, parked);
    let again = try_spawn(runtime, builder.clone(), green::yield_now).unwrap();
    finish(runtime, again).unwrap();
    error
}

#[test]
fn running_out_of_mappings_names_the_limit_and_passes() {
    let allowance = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let allowance: usize = allowance.trim().parse().unwrap();
    if allowance > 1 << 17 {
        return eprintln!("skipped: {allowance} mappings would take too long to use up");
    }
    isolated(|| {
        Kernel::Old.pretend();
        let error = exhaust(&runtime(2), &Builder::new(), allowance / 2);
        assert!(error.to_string().contains("vm.max_map_count"), "{error}");
    });
}

#[test]
fn the_stacks_of_joins_count_against_the_limit_on_mappings() {
    const THREADS: usize = 20_000;
    static WAITING: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

    fn wait_in_a_join() {
        let wait = || {
            WAITING.fetch_add(1, SeqCst);
            green::wait(std::future::pending::<()>())
        };
        dunlin::parallel::join(wait, || ());
    }

    isolated(|| {
        Kernel::Old.pretend();
        let runtime = runtime(2);
        let spawn = |_| try_spawn(&runtime, Builder::new(), wait_in_a_join).ok();
        let threads = Vec::from_iter((0..THREADS).map_while(spawn));
        assert!(threads.len() >= 12_000, "{}", threads.len());
        crate::support::eventually(|| WAITING.load(SeqCst) == threads.len());
        // The rest of the program can still map memory.
        black_box(vec![1_u8; 1 << 20]);
        cancel_all(&runtime, threads);
    });
}

#[test]
fn a_pooled_stack_that_can_get_no_guard_is_not_run_on() {
    let allowance = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    if !has_guard_regions() || allowance.trim().parse::<usize>().unwrap() > 1 << 17 {
        return eprintln!("skipped: it needs guard regions, and few enough mappings to use up");
    }
    if cfg!(dunlin_unpooled) {
        return eprintln!("skipped: no stack is pooled");
    }
    isolated(|| {
        let (runtime, drops) = (runtime(1), Drops::new());
        let _holder = park_many(&runtime, 1, Checkpoint::wait_for_ever);
        Kernel::Old.pretend();
        let park = || green::wait(std::future::pending());
        let small = || try_spawn(&runtime, Builder::new().stack_size(16 << 10), park).ok();
        let parked = Vec::from_iter(std::iter::from_fn(small));

        let token = drops.token();
        let refused = finish(&runtime, staying(&runtime, move || drop(token))).unwrap_err();
        let message = panic_message(refused.into_panic());
        assert!(message.contains("vm.max_map_count"), "{message}");
        assert_eq!(drops.count(), 1);

        cancel_all(&runtime, parked);
        finish(&runtime, staying(&runtime, green::yield_now)).unwrap();
    });
}

#[test]
fn running_out_of_address_space_names_the_limit_and_passes() {
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator ignores this limit");
    }
    isolated(|| {
        let runtime = runtime(1);
        finish(&runtime, staying(&runtime, || ())).unwrap();
        let room = status_bytes("VmSize:") + (7 << 29);
        set_limit(libc::RLIMIT_AS as _, room as _);
        let error = exhaust(&runtime, &Builder::new().stack_size(1 << 30), 3);
        assert!(error.to_string().contains("RLIMIT_AS"), "{error}");
    });
}

#[test]
fn running_out_of_data_names_the_limit_and_passes() {
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator ignores this limit");
    }
    isolated(|| {
        let runtime = runtime(1);
        finish(&runtime, staying(&runtime, || ())).unwrap();
        let room = status_bytes("VmData:") + (7 << 29);
        set_limit(libc::RLIMIT_DATA as _, room as _);
        let error = exhaust(&runtime, &Builder::new().stack_size(1 << 30), 3);
        assert!(error.to_string().contains("RLIMIT_DATA"), "{error}");
    });
}

/// Room for a mapping of the smallest stacks, and not for one of the default size.
const LOCKABLE: libc::rlim_t = 4 << 20;

fn can_lock_memory() -> bool {
    !crate::support::is_emulated() && limit_on(libc::RLIMIT_MEMLOCK as _).rlim_max >= LOCKABLE
}

/// Locks every later mapping, under a limit that binds root too.
fn lock_future_memory() {
    const NOBODY: libc::uid_t = 65534;
    set_limit(libc::RLIMIT_MEMLOCK as _, LOCKABLE);
    // SAFETY: none of these calls takes a pointer.
    unsafe {
        assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0);
        assert_eq!(libc::mlockall(libc::MCL_FUTURE), 0);
    }
}

#[test]
fn running_out_of_locked_memory_names_that_limit_alone_and_passes() {
    if !can_lock_memory() {
        return eprintln!("skipped: too little memory may be locked");
    }
    isolated(|| {
        let runtime = runtime(1);
        finish(&runtime, runtime.spawn(async {})).unwrap();
        lock_future_memory();
        let error = try_spawn(&runtime, Builder::new(), || ()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
        let message = error.to_string();
        assert!(message.contains("RLIMIT_MEMLOCK"), "{message}");
        assert!(!message.contains("RLIMIT_AS"), "{message}");

        // SAFETY: it has no preconditions.
        assert_eq!(unsafe { libc::munlockall() }, 0);
        finish(&runtime, staying(&runtime, green::yield_now)).unwrap();
    });
}

#[test]
fn a_locked_stack_has_a_guard_too() {
    if !can_lock_memory() {
        return eprintln!("skipped: too little memory may be locked");
    }
    let ended = in_child(|| {
        without_core_dumps();
        let runtime = runtime(1);
        finish(&runtime, staying(&runtime, || ())).unwrap();
        lock_future_memory();
        let smallest = Builder::new().stack_size(16 << 10);
        let doomed = try_spawn(&runtime, smallest, recurse_for_ever).unwrap();
        finish(&runtime, doomed).unwrap();
    });
    assert_stopped(&ended, libc::SIGABRT, "overflowed its stack of 16384 bytes");
}

fn park_many(runtime: &Runtime, count: usize, body: fn(&Checkpoint)) -> Vec<JoinHandle<()>> {
    let (checkpoint, arrivals) = checkpoint();
    let park = |_| {
        let checkpoint = checkpoint.clone();
        staying(runtime, move || body(&checkpoint))
    };
    let parked = (0..count).map(park).collect();
    arrivals.expect(count);
    parked
}

#[test]
fn guard_regions_take_no_mapping_for_each_stack() {
    if !has_guard_regions() {
        return eprintln!("skipped: this kernel has no guard regions");
    }
    isolated(|| {
        let runtime = runtime(2);
        let _parked = park_many(&runtime, 4000, Checkpoint::wait_for_ever);
        let mappings = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(mappings.lines().count() < 400, "{mappings}");
    });
}

#[test]
fn memory_is_committed_on_demand_and_returns_after_a_burst() {
    const COUNT: usize = 3000;
    const TOUCHED: usize = 64 << 10;

    for ended in in_children(&[Kernel::Actual, Kernel::Old], |kernel| {
        kernel.pretend();
        let runtime = runtime(2);
        let (resident, mapped) = (status_bytes("VmRSS:"), status_bytes("VmSize:"));
        let parked = park_many(&runtime, COUNT, |checkpoint| {
            black_box(&mut [1_u8; TOUCHED]);
            checkpoint.wait_for_ever();
        });
        let peak = status_bytes("VmRSS:") - resident;
        let peak_mapped = status_bytes("VmSize:") - mapped;
        assert!((COUNT * TOUCHED..COUNT * TOUCHED * 2).contains(&peak));

        cancel_all(&runtime, parked);
        let kept = status_bytes("VmRSS:").saturating_sub(resident);
        assert!(kept < peak / 6, "{kept} of {peak} bytes");
        assert!(status_bytes("VmSize:") - mapped < peak_mapped);
    }) {
        assert!(ended.returned(), "{ended:?}");
    }
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn a_stack_is_reused_only_once_its_green_thread_has_finished() {
    fn address_of_a_local() -> usize {
        black_box(ptr::from_ref(&black_box(0_u8))).addr()
    }

    isolated(|| {
        let runtime = runtime(1);
        let run = || finish(&runtime, staying(&runtime, address_of_a_local)).unwrap();
        let reused = run();
        assert_eq!(run(), reused);
        let _holder = park_many(&runtime, 1, Checkpoint::wait_for_ever);
        assert!(run().abs_diff(reused) >= 256 << 10);
    });
}
