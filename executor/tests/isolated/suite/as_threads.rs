//! What ordinary synchronous code expects of its thread.

use std::hint::black_box;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use dunlin::green::{self, Blocking};
use dunlin::runtime::{Builder, Runtime};
use futures_util::future::join_all;

use super::{on_every_flavour, run, run_many, spawn, start};
use crate::support::{in_children, isolated};
use crate::{finish, runtime};

/// Uses about `kibibytes` of stack.
fn use_stack(kibibytes: usize) {
    fn descend(until: usize) {
        let frame = black_box([0_u8; 1024]);
        if frame.as_ptr().addr() > until {
            descend(until);
        }
        black_box(&frame);
    }
    descend((&raw const kibibytes).addr() - (kibibytes << 10));
}

#[test]
fn it_and_its_children_and_its_thread_locals_destructors_have_stds_stack() {
    struct Deep(usize);

    impl Drop for Deep {
        fn drop(&mut self) {
            use_stack(self.0);
        }
    }

    thread_local!(static DEEP: std::cell::Cell<Option<Deep>> = const { std::cell::Cell::new(None) });

    let endings = in_children(&[("", 1800), ("8388608", 7800)], |&(variable, depth)| {
        // SAFETY: no other thread of this child uses the environment.
        unsafe { std::env::set_var("RUST_MIN_STACK", variable) };
        run(&runtime(1), move || {
            use_stack(depth);
            green::scope(|scope| _ = scope.spawn(|| use_stack(depth)));
            DEEP.set(Some(Deep(depth)));
        });
    });
    assert!(endings.iter().all(|it| it.returned()), "{endings:?}");
}

#[test]
fn brief_calls_that_block_run_side_by_side() {
    static BLOCKED: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);

    fn block() {
        MOST.fetch_max(BLOCKED.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(Duration::from_millis(1));
        BLOCKED.fetch_sub(1, SeqCst);
    }

    // Workers and backups come to fewer than this.
    const CROWD: usize = 12;
    if !cfg!(target_os = "linux") {
        return;
    }
    isolated(|| {
        for runtime in [runtime(1), Builder::new_current_thread().build().unwrap()] {
            MOST.store(0, SeqCst);
            run_many(&runtime, 50, |_| {
                while MOST.load(SeqCst) < CROWD {
                    block();
                    green::yield_now();
                }
            });
            // Each of these has only one turn.
            MOST.store(0, SeqCst);
            while MOST.load(SeqCst) < CROWD {
                run_many(&runtime, 50, |_| block());
            }
        }
    });
}

/// Starts a green thread that holds a lock across some suspensions, and then has `contend` take it.
fn contend_with_a_sleeper(runtime: &Runtime, contend: impl FnOnce(Arc<Mutex<usize>>) -> usize) {
    let lock = Arc::new(Mutex::new(0));
    let held = lock.clone();
    start(runtime, move |ready| {
        let _held = held.lock().unwrap();
        ready();
        for _ in 0..3 {
            green::sleep(Duration::from_millis(50));
            green::yield_now();
        }
    });
    let takers = contend(lock.clone());
    assert_eq!(*lock.lock().unwrap(), takers);
}

async fn add_one(lock: Arc<Mutex<usize>>) {
    *lock.lock().unwrap() += 1;
}

#[test]
fn any_number_of_tasks_may_wait_for_a_lock_that_a_sleeper_holds() {
    on_every_flavour(|runtime| {
        for count in [1, 64] {
            contend_with_a_sleeper(&runtime, |lock| {
                let tasks = (0..count).map(|_| runtime.spawn(add_one(lock.clone())));
                runtime.block_on(join_all(tasks)).len()
            });
        }
    });
}

#[test]
fn so_may_the_future_of_block_on() {
    on_every_flavour(|runtime| {
        let (lock, (ready, is_ready)) = (Arc::new(Mutex::new(0)), tokio::sync::oneshot::channel());
        let held = lock.clone();
        spawn(&runtime, move || {
            let _held = held.lock().unwrap();
            ready.send(()).unwrap();
            green::sleep(Duration::from_millis(50));
        });
        runtime.block_on(async {
            is_ready.await.unwrap();
            add_one(lock).await;
        });
    });
}

#[test]
fn so_may_enough_of_tokios_tasks_to_stop_its_timers() {
    isolated(|| {
        for runtime in [runtime(2), Builder::new_current_thread().build().unwrap()] {
            contend_with_a_sleeper(&runtime, |lock| {
                let tasks = (0..64).map(|_| tokio::spawn(add_one(lock.clone())));
                runtime.block_on(async { join_all(tasks).await.len() })
            });
        }
    });
}

#[test]
fn tasks_may_print_while_one_is_suspended_in_a_print() {
    struct Slow(Mutex<Option<tokio::sync::oneshot::Sender<()>>>);

    impl std::fmt::Display for Slow {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.lock().unwrap().take().unwrap().send(()).unwrap();
            green::wait(tokio::time::sleep(Duration::from_millis(200)));
            f.write_str("slow")
        }
    }

    let log = isolated(|| {
        let (runtime, (ready, is_ready)) = (runtime(2), tokio::sync::oneshot::channel());
        spawn(&runtime, || println!("{}", Slow(Mutex::new(Some(ready)))));
        runtime.block_on(async {
            is_ready.await.unwrap();
            let print = async || {
                println!("quick");
                eprintln!("printed");
            };
            join_all((0..64).map(|_| dunlin::spawn(print()))).await;
        });
    });
    assert_eq!(log.matches("printed").count(), 64);
}

#[test]
#[cfg(feature = "test-util")]
fn a_paused_clock_goes_on_with_a_warning_when_one_waits_for_a_sleepers_lock() {
    let log = isolated(|| {
        tracing_subscriber::fmt().with_writer(io::stderr).init();
        for mut paused in [Builder::new(), Builder::new_current_thread()] {
            let runtime = paused.start_paused(true).build().unwrap();
            contend_with_a_sleeper(&runtime, |lock| {
                let waiter = spawn(&runtime, move || *lock.lock().unwrap() += 1);
                runtime.block_on(waiter).map(|()| 1).unwrap()
            });
        }
    });
    assert_eq!(log.matches("the paused clock goes on").count(), 2, "{log}");
}

#[test]
fn only_a_green_thread_is_current() {
    let seen = run(&runtime(1), || {
        let task = green::wait(dunlin::spawn(async { green::is_current() })).unwrap();
        let thread = thread::spawn(green::is_current).join().unwrap();
        [
            green::is_current(),
            green::on_own_thread(green::is_current),
            task,
            thread,
        ]
    });
    assert_eq!(seen, [true, true, false, false]);
    assert!(!green::uninterruptible(green::is_current));
}

#[test]
fn timeouts_fail_as_those_of_stds_sockets_do_and_lose_nothing() {
    const SHORT: Option<Duration> = Some(Duration::from_millis(5));

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    socket.set_read_timeout(SHORT).unwrap();
    let expected = socket.read(&mut [0]).unwrap_err().kind();

    let runtime = runtime(1);
    let body = move || -> io::Result<()> {
        let (near, far) = tokio::io::duplex(2);
        let (mut near, mut far, mut bytes) = (Blocking::new(near), Blocking::new(far), [0; 4]);
        let refusal = near.set_write_timeout(Some(Duration::ZERO)).unwrap_err();
        assert_eq!(
            (refusal.kind(), near.write_timeout()?),
            (ErrorKind::InvalidInput, None)
        );
        near.set_write_timeout(SHORT)?;
        far.set_read_timeout(SHORT)?;
        assert_eq!(far.read_timeout()?, SHORT);

        assert_eq!(far.read(&mut bytes).unwrap_err().kind(), expected);
        assert_eq!(near.write_all(b"abc").unwrap_err().kind(), expected);
        far.set_read_timeout(Some(Duration::MAX))?;
        assert_eq!((far.read(&mut bytes)?, &bytes[..2]), (2, &b"ab"[..]));
        far.set_read_timeout(None)?;
        green::scope(|scope| {
            scope.spawn(|| (green::sleep(Duration::from_millis(30)), near.write(b"d")));
            far.read_exact(&mut bytes[..1])
        })
    };
    finish(&runtime, spawn(&runtime, body)).unwrap().unwrap();
}

#[test]
fn a_current_thread_runtime_loses_no_wake_that_comes_from_a_donor() {
    isolated(|| {
        for _ in 0..60 {
            let runtime = Builder::new_current_thread().build().unwrap();
            let lock = Arc::new(Mutex::new(()));
            // More wake at once than the home polls in one visit.
            let body = move |number| {
                let _held = (number < 3).then(|| lock.lock());
                thread::sleep(Duration::from_micros(200));
                green::wait(dunlin::spawn(async {})).unwrap();
                green::yield_now();
            };
            let start = |number| {
                let body = body.clone();
                spawn(&runtime, move || body(number))
            };
            // With no timer, which would revive the runtime.
            runtime.block_on(join_all((0..100).map(start)));
        }
    });
}
