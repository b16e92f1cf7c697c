//! What abort and shutdown do under `panic = "abort"`, which cargo's tests cannot be built with.

use std::future::pending;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::time::Duration;

use dunlin::green;
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::JoinHandle;

pub(crate) fn run() {
    if cfg!(panic = "unwind") {
        panic!("build this with `panic = \"abort\"`");
    }
    only_one_that_has_not_started_can_be_aborted();
    shutdown_leaks_the_stack_and_keeps_its_thread_locals(spawn);
    shutdown_leaks_the_stack_and_keeps_its_thread_locals(green::spawn_isolated);
    shutdown_leaks_the_stack_and_keeps_its_thread_locals(|body| {
        let builder = green::Builder::new().isolation(green::Isolation::OsThread);
        builder.spawn_isolated(body).expect("it starts")
    });
    a_scope_whose_child_shutdown_took_is_leaked_too();
    println!("panic = \"abort\": started green threads run on, and are leaked at shutdown");
}

fn one_worker() -> Runtime {
    let runtime = Builder::new().worker_threads(1).build();
    runtime.expect("the runtime starts")
}

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: no body here lends a borrow to a thread-local.
    unsafe { green::spawn(body) }
}

fn only_one_that_has_not_started_can_be_aborted() {
    let parent = || {
        let unstarted = spawn(|| 1);
        unstarted.abort();
        assert!(green::wait(unstarted).is_err_and(|error| error.is_cancelled()));

        let (started, has_started) = mpsc::channel();
        let sleeper = spawn(move || {
            started.send(()).expect("the parent waits");
            green::sleep(Duration::from_millis(20));
            green::yield_now();
            2
        });
        while has_started.try_recv().is_err() {
            green::yield_now();
        }
        sleeper.abort();
        green::wait(sleeper).ok()
    };
    let output = one_worker().block_on(async { spawn(parent).await });
    assert_eq!(output.ok(), Some(Some(2)));
}

fn shutdown_leaks_the_stack_and_keeps_its_thread_locals(
    spawn: fn(Box<dyn FnOnce() + Send>) -> JoinHandle<()>,
) {
    // A channel stays connected for as long as its sender has not been dropped.
    dunlin::thread_local!(static HELD: std::cell::Cell<Option<Sender<()>>> = None.into());
    let (in_thread_local, thread_local) = mpsc::channel();
    let (on_stack, stack) = mpsc::channel();

    let runtime = one_worker();
    let entered = runtime.enter();
    let parent = spawn(Box::new(move || {
        HELD.set(Some(in_thread_local));
        green::scope(|scope| {
            scope.spawn(|| {
                on_stack.send(()).expect("the main thread waits");
                green::wait(pending::<()>());
            });
        });
    }));
    drop(entered);
    stack.recv().expect("the child starts");
    // An abort that it could not obey must not keep the shutdown from reaching it.
    parent.abort();
    std::thread::sleep(Duration::from_millis(20));
    drop(runtime);

    // Time for a thread that wrongly exits to drop its thread-locals.
    std::thread::sleep(Duration::from_millis(50));
    assert!(parent.is_finished());
    assert_eq!(stack.try_recv(), Err(TryRecvError::Empty));
    assert_eq!(thread_local.try_recv(), Err(TryRecvError::Empty));
}

fn a_scope_whose_child_shutdown_took_is_leaked_too() {
    let (on_stack, stack) = mpsc::channel();
    let runtime = one_worker();
    let entered = runtime.enter();
    let parent = spawn(move || {
        green::scope(|scope| {
            let child = scope.spawn(|| ());
            on_stack.send(()).expect("the main thread waits");
            // The parent stays in one turn, so it never hears of the shutdown.
            while !child.is_finished() {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        on_stack.send(()).expect("the main thread waits");
    });
    drop(entered);
    stack.recv().expect("the parent starts");
    drop(runtime);

    assert!(parent.is_finished());
    assert_eq!(stack.try_recv(), Err(TryRecvError::Empty));
}
