//! An application's fault handlers. Each case runs in a process that has had a green thread and in
//! one that has not, so the kernel itself says what is right.

use std::hint::black_box;
use std::io::{Cursor, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fmt, mem, ptr, thread};

use libc::{
    SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS,
    SIGSEGV, SIGUSR1, SIGUSR2, c_int, c_void, siginfo_t,
};

use crate::in_green;
use crate::stacks::{recurse_for_ever, without_core_dumps};
use crate::support::{Ended, eventually, in_children, is_emulated};

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The page that faults, and the file behind it.
static PAGE: AtomicUsize = AtomicUsize::new(0);
static FILE: AtomicUsize = AtomicUsize::new(0);

/// Writes a line to stderr, as a handler may.
fn say(line: fmt::Arguments<'_>) {
    let mut buffer = Cursor::new([0; 200]);
    writeln!(buffer, "{line}").unwrap();
    // SAFETY: the buffer holds that many bytes.
    unsafe { libc::write(2, buffer.get_ref().as_ptr().cast(), buffer.position() as _) };
}

fn install(signal: c_int, handler: usize, flags: c_int, masked: &[c_int]) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and the callers' flags suit their handlers.
    unsafe {
        let (mut action, mut old): (libc::sigaction, _) = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags);
        for &other in masked {
            libc::sigaddset(&raw mut action.sa_mask, other);
        }
        assert_eq!(libc::sigaction(signal, &action, &raw mut old), 0);
        old
    }
}

/// Writes to a page that raises `signal` until `repair` is called.
fn fault(signal: c_int) {
    // SAFETY: the page is a new mapping, of a new and empty file.
    unsafe {
        let file = libc::memfd_create(c"empty".as_ptr(), 0);
        let access = match signal {
            SIGBUS => libc::PROT_WRITE,
            _ => libc::PROT_NONE,
        };
        let page = libc::mmap(ptr::null_mut(), 1, access, libc::MAP_SHARED, file, 0);
        PAGE.store(page.expose_provenance(), SeqCst);
        FILE.store(file as usize, SeqCst);
        page.cast::<u8>().write_volatile(1);
    }
}

fn repair() {
    let page = ptr::with_exposed_provenance_mut::<c_void>(PAGE.load(SeqCst));
    if !page.is_null() {
        // SAFETY: the page and the file are `fault`'s.
        unsafe {
            libc::ftruncate(FILE.load(SeqCst) as c_int, 1);
            libc::mprotect(page, 1, libc::PROT_WRITE);
        }
    }
}

fn send(signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
}

fn signal_stack_flags() -> c_int {
    // SAFETY: all zeroes is a valid `stack_t`, and the call only fills it in.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &raw mut stack);
        stack.ss_flags
    }
}

/// Reports all that a handler can see of how it was called.
extern "C" fn observe(signal: c_int) {
    // SAFETY: all zeroes is valid for both, and the calls only fill them in or read them.
    let (blocked, is_reset) = unsafe {
        let (mut mask, mut action): (libc::sigset_t, libc::sigaction) = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut mask);
        libc::sigaction(signal, ptr::null(), &raw mut action);
        let blocked = [signal, SIGUSR1, SIGUSR2].map(|it| libc::sigismember(&mask, it));
        (blocked, action.sa_sigaction == SIG_DFL)
    };
    let on_signal_stack = signal_stack_flags() & libc::SS_ONSTACK;
    say(format_args!(
        "handled {signal} {blocked:?} {is_reset} {on_signal_stack}"
    ));
    repair();
}

extern "C" fn observe_with_info(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    say(format_args!("code {code} {}", address == PAGE.load(SeqCst)));
    observe(signal);
}

fn observer(flags: c_int) -> usize {
    match flags & SA_SIGINFO {
        0 => observe as extern "C" fn(c_int) as usize,
        _ => observe_with_info as Handler as usize,
    }
}

/// Runs each case without dunlin's handler and with it, and returns how they ended, which must be
/// the same.
#[track_caller]
fn compare<C: Copy + fmt::Debug>(cases: &[C], prepare: fn(C), provoke: fn(C)) -> Vec<Ended> {
    let runs: Vec<_> = cases
        .iter()
        .flat_map(|&it| [(it, false), (it, true)])
        .collect();
    let endings = in_children(&runs, |&(case, has_green_thread)| {
        without_core_dumps();
        prepare(case);
        if has_green_thread {
            in_green(1, || ());
        }
        provoke(case);
    });
    for (case, pair) in cases.iter().zip(endings.chunks(2)) {
        let [without, with] = [0, 1].map(|run| (pair[run].status, &pair[run].stderr));
        assert_eq!(with, without, "{case:?}");
    }
    endings.into_iter().step_by(2).collect()
}

/// Twice, to show what the first has left behind.
fn provoke_twice(signal: c_int, provoke: fn(c_int)) {
    for _ in 0..2 {
        provoke(signal);
        say(format_args!("went on {}", signal_stack_flags()));
    }
}

#[test]
fn a_handler_is_called_with_its_own_flags_and_mask() {
    let mut cases = Vec::new();
    for signal in [SIGSEGV, SIGBUS] {
        for provoke in [fault as fn(c_int), send] {
            for base in [0, SA_SIGINFO, SA_ONSTACK] {
                for flags in [base, base | SA_RESETHAND, base | SA_NODEFER] {
                    cases.extend([None, Some(SIGUSR1)].map(|it| (signal, provoke, flags, it)));
                }
            }
            cases.push((signal, provoke, SA_NODEFER, Some(signal)));
        }
    }
    let endings = compare(
        &cases,
        |(signal, _, flags, masked)| _ = install(signal, observer(flags), flags, masked.as_slice()),
        |(signal, provoke, ..)| provoke_twice(signal, provoke),
    );
    for ((signal, _, flags, _), ended) in cases.into_iter().zip(endings) {
        assert!(ended.stderr.contains("handled"), "{ended:?}");
        match flags & SA_RESETHAND {
            0 => assert!(ended.returned(), "{ended:?}"),
            _ => assert_eq!(ended.status.signal(), Some(signal)),
        }
    }
}

#[test]
fn the_default_action_ends_the_process_and_only_a_sent_signal_can_be_ignored() {
    let mut cases = Vec::new();
    for signal in [SIGSEGV, SIGBUS] {
        for (action, flags) in [(SIG_DFL, 0), (SIG_IGN, 0), (SIG_IGN, SA_RESETHAND)] {
            cases.extend([true, false].map(|is_sent| (signal, action, flags, is_sent)));
        }
    }
    if is_emulated() {
        // qemu repeats an ignored bus error for ever, with or without dunlin.
        cases.retain(|&(signal, action, ..)| (signal, action) != (SIGBUS, SIG_IGN));
    }
    let endings = compare(
        &cases,
        |(signal, action, flags, _)| _ = install(signal, action, flags, &[]),
        |(signal, .., is_sent)| provoke_twice(signal, if is_sent { send } else { fault }),
    );
    for ((signal, action, _, is_sent), ended) in cases.into_iter().zip(endings) {
        match action == SIG_IGN && is_sent {
            true => assert!(ended.returned(), "{ended:?}"),
            false => assert_eq!(ended.status.signal(), Some(signal)),
        }
    }
}

#[test]
fn a_read_is_restarted_only_if_the_action_says_so() {
    fn interrupt_a_read() {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: neither has preconditions.
        let (this, id) = unsafe { (libc::pthread_self() as usize, libc::gettid()) };
        let interrupter = thread::spawn(move || {
            let status = || std::fs::read_to_string(format!("/proc/self/task/{id}/status"));
            let is_waiting = |status: String| {
                status.contains("(sleeping)") && status.contains("SigPnd:\t0000000000000000")
            };
            // The other thread may sleep on a lock before it reads.
            let call = || std::fs::read_to_string(format!("/proc/self/task/{id}/syscall"));
            eventually(|| call().unwrap().starts_with(&format!("{} ", libc::SYS_read)));
            // SAFETY: that thread outlives this one.
            unsafe { libc::pthread_kill(this as _, SIGSEGV) };
            eventually(|| is_waiting(status().unwrap()));
            writer.write_all(b"!").unwrap();
        });
        let result = std::io::Read::read(&mut reader, &mut [0]);
        interrupter.join().unwrap();
        say(format_args!("{:?}", result.map_err(|error| error.kind())));
    }

    if is_emulated() {
        return eprintln!("skipped: the system calls are the emulator's");
    }
    let endings = compare(
        &[(false, 0), (false, SA_RESTART), (true, 0)],
        |(is_ignored, flags)| {
            let action = if is_ignored { SIG_IGN } else { observer(flags) };
            install(SIGSEGV, action, flags, &[]);
        },
        |_| interrupt_a_read(),
    );
    for (ended, result) in endings.iter().zip(["Err(Interrupted)", "Ok(1)", "Ok(1)"]) {
        assert!(ended.stderr.contains(result), "{ended:?}");
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn a_handler_without_sa_onstack_has_the_threads_stack_and_survives_another_signal() {
    extern "C" fn scribble(_: c_int) {
        black_box(&mut [0xff_u8; 2048]);
    }

    extern "C" fn hungry(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        black_box(&mut [0_u8; 256 << 10]);
        send(SIGUSR2);
        observe_with_info(signal, info, context);
    }

    let prepare = |()| {
        install(
            SIGUSR2,
            scribble as extern "C" fn(c_int) as usize,
            SA_ONSTACK,
            &[],
        );
        install(SIGSEGV, hungry as Handler as usize, SA_SIGINFO, &[]);
    };
    let endings = compare(&[()], prepare, |()| provoke_twice(SIGSEGV, fault));
    assert!(endings[0].returned(), "{endings:?}");
}

#[test]
fn a_later_handler_can_pass_a_fault_on_through_dunlins() {
    static EARLIER: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: both handlers that can be the earlier one have `SA_SIGINFO`.
        let earlier = unsafe { mem::transmute::<usize, Handler>(EARLIER.load(SeqCst)) };
        earlier(signal, info, context);
    }

    let prepare = |()| _ = install(SIGSEGV, observer(SA_SIGINFO), SA_SIGINFO, &[]);
    let endings = compare(&[()], prepare, |()| {
        let later = pass_on as Handler as usize;
        let earlier = install(SIGSEGV, later, SA_SIGINFO | SA_ONSTACK, &[]);
        EARLIER.store(earlier.sa_sigaction, SeqCst);
        provoke_twice(SIGSEGV, fault);
    });
    assert!(endings[0].returned(), "{endings:?}");
}

#[test]
fn an_overflow_is_still_reported_beside_an_applications_handler() {
    let cases = [0, SA_ONSTACK, SA_NODEFER | SA_SIGINFO, SA_RESETHAND];
    for ended in in_children(&cases, |&flags| {
        without_core_dumps();
        install(SIGSEGV, observer(flags), flags, &[]);
        in_green(1, move || {
            if flags & SA_RESETHAND == 0 {
                fault(SIGSEGV);
            }
            recurse_for_ever();
        });
    }) {
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        assert!(ended.stderr.contains("has overflowed"), "{ended:?}");
    }
}
