//! What holds however a green thread is isolated. The module's name says which way this copy tests.

mod as_threads;
mod cancellation;
mod closures;
#[cfg(target_os = "linux")]
mod limits;
mod locks;
mod mixtures;
mod nesting;
#[cfg(feature = "test-util")]
mod serial;
mod services;
mod shutdown;
mod thread_locals;

use std::sync::mpsc;

use dunlin::green::{self, Isolation};
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::JoinHandle;

use crate::finish;
use crate::support::{DEADLINE, isolated};
use crate::{runtime, shuffling};

fn builder() -> green::Builder {
    green::Builder::new().isolation(match module_path!() {
        "isolated::switch" => Isolation::Switch,
        "isolated::os_thread" => Isolation::OsThread,
        other => unreachable!("{other}"),
    })
}

#[track_caller]
fn spawn<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let _entered = runtime.enter();
    builder().spawn_isolated(body).unwrap()
}

#[track_caller]
fn run<T: Send + 'static>(runtime: &Runtime, body: impl FnOnce() -> T + Send + 'static) -> T {
    finish(runtime, spawn(runtime, body)).unwrap()
}

/// Runs `count` green threads at once, each with its number.
#[track_caller]
fn run_many<T: Send + 'static>(
    runtime: &Runtime,
    count: usize,
    body: impl FnOnce(usize) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let start = |number| {
        let body = body.clone();
        spawn(runtime, move || body(number))
    };
    let handles = Vec::from_iter((0..count).map(start));
    Vec::from_iter(handles.into_iter().map(|it| finish(runtime, it).unwrap()))
}

/// Starts `body`, and returns once it has called its argument.
#[track_caller]
fn spawn_until_checkpoint<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce(&(dyn Fn() + Sync)) -> T + Send + 'static,
) -> JoinHandle<T> {
    let (sender, receiver) = mpsc::channel();
    let handle = spawn(runtime, move || body(&|| _ = sender.send(())));
    receiver.recv_timeout(DEADLINE).unwrap();
    handle
}

fn wait_for_ever() {
    green::wait(std::future::pending::<()>());
}

/// As `spawn_until_checkpoint`, on a runtime that may run only inside `block_on`.
#[track_caller]
fn start<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce(&(dyn Fn() + Sync)) -> T + Send + 'static,
) -> JoinHandle<T> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let handle = spawn(runtime, move || body(&|| _ = sender.send(())));
    runtime.block_on(receiver.recv()).unwrap();
    handle
}

/// Runs `test` on a runtime of each kind, side by side in one child process. Returns its log.
#[track_caller]
fn on_every_flavour(test: fn(Runtime)) -> String {
    fn build(builder: &mut Builder) -> Runtime {
        builder.build().unwrap()
    }
    type Make = fn() -> Runtime;
    let flavours: [(&str, Make); FLAVOURS] = [
        ("one worker", || runtime(1)),
        ("two workers", || runtime(2)),
        ("shuffling", shuffling),
        ("pool", || build(Builder::new().tokio_pool(true))),
        ("current-thread", || {
            build(&mut Builder::new_current_thread())
        }),
        ("seeded", || build(Builder::new().worker_threads(2).seed(1))),
        ("seeded current-thread", || {
            build(Builder::new_current_thread().seed(1))
        }),
    ];
    isolated(|| {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .init();
        std::thread::scope(|scope| {
            for (name, make) in flavours {
                let run = move || {
                    test(make());
                    eprintln!("{name} has ended");
                };
                let thread = std::thread::Builder::new().name(name.into());
                thread.spawn_scoped(scope, run).unwrap();
            }
        });
    })
}

const FLAVOURS: usize = 7;
