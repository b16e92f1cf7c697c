//! Aborts and shutdowns.

use std::cell::{Cell, RefCell};
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use dunlin::green;
use dunlin::runtime::Handle;

use super::{builder, run, spawn, spawn_until_checkpoint, wait_for_ever};
use crate::support::{DEADLINE, DropToken, Drops, OnDrop, eventually, isolated};
use crate::{finish, runtime, shuffling};

#[test]
fn an_abort_unwinds_it_with_its_own_thread_locals() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(0) });

    let (runtime, (sender, receiver)) = (shuffling(), mpsc::channel());
    let victim = spawn_until_checkpoint(&runtime, move |ready| {
        MARK.set(7);
        let _guard = OnDrop(|| {
            green::yield_now();
            let from_task = green::wait(dunlin::spawn(async { 1 })).unwrap();
            green::wait(tokio::time::sleep(Duration::from_millis(1)));
            sender.send(MARK.get() + from_task).unwrap();
        });
        ready();
        assert!(catch_unwind(wait_for_ever).is_err());
        wait_for_ever();
    });
    victim.abort();
    assert!(finish(&runtime, victim).unwrap_err().is_cancelled());
    assert_eq!(receiver.try_recv(), Ok(8));
}

#[test]
fn an_abort_at_any_moment_drops_everything_once() {
    let (runtime, drops) = (runtime(2), Drops::new());
    for round in 0..300 {
        let token = drops.token();
        let victim = spawn(&runtime, move || {
            let _token = token;
            loop {
                green::on_own_thread(green::yield_now);
                green::yield_now();
            }
        });
        (0..round % 30).for_each(|_| std::thread::yield_now());
        victim.abort();
        assert!(finish(&runtime, victim).unwrap_err().is_cancelled());
        assert_eq!(drops.count(), round + 1);
    }
}

#[test]
fn an_aborted_parent_outlasts_its_children() {
    let (runtime, log) = (runtime(1), Arc::new(Mutex::new(Vec::new())));
    let theirs = log.clone();
    let parent = spawn_until_checkpoint(&runtime, move |ready| {
        let note = |event| theirs.lock().unwrap().push(event);
        let _guard = OnDrop(|| note("parent"));
        green::scope(|scope| {
            scope.spawn(|| {
                let _guard = OnDrop(|| {
                    green::sleep(Duration::from_millis(5));
                    note("child");
                });
                ready();
                wait_for_ever();
            });
            wait_for_ever();
        });
    });
    parent.abort();
    assert!(finish(&runtime, parent).unwrap_err().is_cancelled());
    assert_eq!(*log.lock().unwrap(), ["child", "parent"]);
}

#[test]
fn a_shutdown_unwinds_stacks_and_destroys_thread_locals() {
    thread_local!(static KEPT: RefCell<Vec<DropToken>> = const { RefCell::new(Vec::new()) });

    isolated(|| {
        #[cfg(target_os = "linux")]
        let before = crate::support::limits::threads();
        let (runtime, drops) = (runtime(2), Drops::new());
        for number in 0..40 {
            let (on_stack, in_thread) = (drops.token(), drops.token());
            spawn_until_checkpoint(&runtime, move |ready| {
                let _on_stack = on_stack;
                KEPT.with_borrow_mut(|kept| kept.push(in_thread));
                ready();
                if number % 2 == 0 {
                    wait_for_ever();
                }
            });
        }
        drop(runtime);
        assert_eq!(drops.count(), 80);
        // The kernel lists a thread for a moment after it can be joined.
        #[cfg(target_os = "linux")]
        crate::support::eventually(|| crate::support::limits::threads() == before);
    });
}

#[test]
fn a_shutdown_waits_for_a_donors_destructors_though_a_backup_starts_meanwhile() {
    thread_local!(static KEPT: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });

    isolated(|| {
        let (runtime, drops, (exits, exit)) = (runtime(1), Drops::new(), mpsc::channel());
        let token = drops.token();
        let slow = OnDrop(move || {
            exits.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(300));
        });
        run(&runtime, || KEPT.set(Some(Box::new((slow, token)))));
        let needs_backup = OnDrop(move || {
            exit.recv_timeout(DEADLINE).unwrap();
            dunlin::task::block_in_place(|| std::thread::sleep(Duration::from_millis(20)));
        });
        runtime.spawn(async move {
            let _held = needs_backup;
            std::future::pending::<()>().await;
        });
        drop(runtime);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_shutdown_frees_those_that_wait_for_a_suspended_ones_lock() {
    isolated(|| {
        let (runtime, drops, lock) = (runtime(1), Drops::new(), Arc::new(Mutex::new(())));
        for _ in 0..60 {
            let (token, lock) = (drops.token(), lock.clone());
            spawn_until_checkpoint(&runtime, move |ready| {
                let _token = token;
                ready();
                let _held = lock.lock();
                wait_for_ever();
            });
        }
        drop(runtime);
        assert_eq!(drops.count(), 60);
    });
}

#[test]
fn destructors_get_their_timers_during_a_shutdown() {
    isolated(|| {
        let (runtime, drops) = (runtime(2), Drops::new());
        for _ in 0..5 {
            let drops = drops.clone();
            spawn_until_checkpoint(&runtime, move |ready| {
                let _guard = OnDrop(|| {
                    green::wait(tokio::time::sleep(Duration::from_millis(10)));
                    green::scope(|scope| _ = scope.spawn(|| drop(drops.token())));
                });
                ready();
                wait_for_ever();
            });
        }
        drop(runtime);
        assert_eq!(drops.count(), 5);
    });
}

#[test]
fn a_destructors_children_get_their_timers_during_a_shutdown() {
    isolated(|| {
        let (runtime, drops) = (runtime(2), Drops::new());
        let theirs = drops.clone();
        spawn_until_checkpoint(&runtime, move |ready| {
            let flush = || {
                green::sleep(Duration::from_millis(50));
                drop(theirs.token());
            };
            let _guard = OnDrop(|| green::scope(|scope| _ = scope.spawn(flush)));
            ready();
            wait_for_ever();
        });
        drop(runtime);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_thread_local_of_its_donor_may_own_the_runtime() {
    use dunlin::runtime::{Builder, Runtime};

    /// Drops the runtime, and then the token.
    type Owner = (Arc<Runtime>, DropToken);
    thread_local!(static OWNER: RefCell<Option<Owner>> = const { RefCell::new(None) });

    isolated(|| {
        let drops = Drops::new();
        // The donor must be the last of the runtime's threads, which is a matter of timing.
        for _ in 0..40 {
            let runtime = Arc::new(Builder::new_current_thread().build().unwrap());
            let owner = (runtime.clone(), drops.token());
            finish(&runtime, spawn(&runtime, || OWNER.set(Some(owner)))).unwrap();
        }
        eventually(|| drops.count() == 40);
    });
}

#[test]
fn a_shutdown_fails_a_blocking_wait_for_a_socket() {
    isolated(|| {
        let (runtime, (sender, receiver)) = (runtime(1), mpsc::channel());
        spawn_until_checkpoint(&runtime, move |ready| {
            let listener = green::wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
            ready();
            let accepted = Handle::current().block_on(listener.accept());
            sender.send(accepted.is_err()).unwrap();
        });
        drop(runtime);
        assert_eq!(receiver.try_recv(), Ok(true));
    });
}

#[test]
fn one_that_is_spawned_too_late_is_cancelled() {
    for has_had_one in [false, true] {
        let (late, drops) = (runtime(1), Drops::new());
        if has_had_one {
            run(&late, || ());
        }
        let (handle, token) = (late.handle().clone(), drops.token());
        drop(late);
        let entered = handle.enter();
        let refused = builder().spawn_isolated(|| drop(token)).unwrap();
        drop(entered);
        assert!(finish(&runtime(1), refused).unwrap_err().is_cancelled());
        assert_eq!(drops.count(), 1);
    }
}

#[test]
fn it_may_drop_its_own_runtime() {
    isolated(|| {
        let (runtime, (sender, receiver)) = (runtime(2), mpsc::channel());
        let handle = runtime.handle().clone();
        let _entered = handle.enter();
        let body = move || {
            drop(runtime);
            sender.send(catch_unwind(wait_for_ever).is_err()).unwrap();
        };
        builder().spawn_isolated(body).unwrap();
        assert_eq!(receiver.recv_timeout(DEADLINE), Ok(true));
    });
}

#[test]
fn a_shutdown_that_reaches_its_child_first_cancels_it() {
    isolated(|| {
        let doomed = runtime(2);
        let parent = spawn_until_checkpoint(&doomed, |ready| {
            let (sender, receiver) = mpsc::channel::<()>();
            green::scope(|scope| {
                let child = scope.spawn(|| {
                    let _sender = sender;
                    ready();
                    wait_for_ever();
                });
                // One turn, from before the shutdown until the child has ended.
                receiver.recv().unwrap_err();
                eventually(|| child.is_finished());
            });
        });
        drop(doomed);
        assert!(finish(&runtime(1), parent).unwrap_err().is_cancelled());
    });
}
