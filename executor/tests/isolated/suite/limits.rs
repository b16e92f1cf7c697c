//! Running out of stack, of threads and of address space.

use std::hint::black_box;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;

use dunlin::green;
use dunlin::runtime::{Builder, Runtime};

use super::{builder, run, wait_for_ever};
use crate::support::limits::{set_limit, status_bytes};
use crate::support::{in_child, is_emulated, isolated};
use crate::{finish, runtime};

fn recurse(depth: usize) -> usize {
    let frame = black_box([depth as u8; 512]);
    match black_box(depth) {
        0 => 0,
        _ => recurse(depth - 1) + usize::from(black_box(&frame)[0] < u8::MAX),
    }
}

#[test]
fn an_overflow_names_the_green_thread() {
    let ended = in_child(|| {
        let runtime = runtime(1);
        let _entered = runtime.enter();
        let deep = builder().name("parser").stack_size(64 << 10);
        let deep = deep.spawn_isolated(|| {
            green::yield_now();
            recurse(usize::MAX)
        });
        finish(&runtime, deep.unwrap()).unwrap();
    });
    assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
    let message = "green thread 'parser' has overflowed its stack of 65536 bytes";
    assert!(ended.stderr.contains(message), "{}", ended.stderr);
}

#[test]
fn a_reused_donor_gives_the_stack_size_that_is_asked_for() {
    let runtime = runtime(1);
    let _entered = runtime.enter();
    for size in [32 << 10, 1 << 20, 16 << 20, 32 << 10] {
        let deep = builder().stack_size(size);
        let deep = deep.spawn_isolated(move || recurse(size / 4096));
        assert!(finish(&runtime, deep.unwrap()).unwrap() > 0);
    }
    let error = builder().stack_size(1).spawn_isolated(|| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

/// Spawns until that fails, and checks that it works again once those have ended.
fn exhaust(runtime: &Runtime) -> io::Error {
    let _entered = runtime.enter();
    let mut parked = Vec::with_capacity(100_000);
    let error = loop {
        assert!(parked.len() < parked.capacity(), "there was no limit");
        match builder().spawn_isolated(wait_for_ever) {
            Ok(handle) => parked.push(handle),
            Err(error) => break error,
        }
    };
    assert!(!parked.is_empty(), "{error}");
    parked.iter().for_each(|handle| handle.abort());
    for handle in parked {
        assert!(finish(runtime, handle).unwrap_err().is_cancelled());
    }
    assert_eq!(run(runtime, || 42), 42);
    error
}

#[test]
fn at_the_limit_on_address_space_a_spawn_fails_and_later_works() {
    if is_emulated() {
        return;
    }
    isolated(|| {
        // A loaded machine brings backups, whose stacks must fit in what a refused spawn leaves.
        let mut small = Builder::new();
        small.worker_threads(2).thread_stack_size(256 << 10);
        let runtime = small.build().unwrap();
        run(&runtime, || ());
        set_limit(
            libc::RLIMIT_AS as _,
            (status_bytes("VmSize:") + (60 << 20)) as _,
        );
        let error = exhaust(&runtime);
        assert!(error.to_string().contains("RLIMIT_AS"), "{error}");
    });
}

#[test]
fn at_the_limit_on_threads_a_spawn_fails_and_later_works() {
    if is_emulated() {
        return;
    }
    isolated(|| {
        // The limit does not bind root.
        // SAFETY: neither call has preconditions.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        let runtime = runtime(2);
        run(&runtime, || ());
        set_limit(libc::RLIMIT_NPROC as _, 1);
        let error = exhaust(&runtime);
        assert!(error.to_string().contains("ulimit -u"), "{error}");
    });
}

#[test]
fn it_may_suspend_on_a_stack_from_stacker() {
    fn descend(depth: usize) -> usize {
        let frame = black_box([1; 1024]);
        if depth.is_multiple_of(100) {
            green::yield_now();
        }
        let rest = |depth| stacker::maybe_grow(64 << 10, 1 << 20, || descend(depth));
        depth.checked_sub(1).map_or(0, rest) + black_box(&frame)[0]
    }

    isolated(|| {
        let deep = |_| stacker::grow(1 << 20, || descend(1000));
        assert_eq!(super::run_many(&crate::shuffling(), 3, deep), [1001; 3]);
    });
}

#[test]
fn a_large_closure_or_result_needs_room_only_on_its_own_stack() {
    isolated(|| {
        let runtime = runtime(1);
        let _entered = runtime.enter();
        let (roomy, input) = (|| builder().stack_size(16 << 20), [1_u8; 48 << 10]);
        let reader =
            roomy().spawn_isolated(move || green::on_own_thread(|| black_box(&input).len()));
        assert_eq!(finish(&runtime, reader.unwrap()).unwrap(), 48 << 10);
        let writer = roomy().spawn_isolated(|| green::on_own_thread(|| [1_u8; 24 << 10]));
        assert_eq!(runtime.block_on(writer.unwrap()).unwrap(), [1; 24 << 10]);
        let aborted = roomy().spawn_isolated(move || {
            wait_for_ever();
            black_box(&input).len()
        });
        let aborted = aborted.unwrap();
        aborted.abort();
        assert!(finish(&runtime, aborted).unwrap_err().is_cancelled());
    });
}
