//! Each kind of blocking-style thread behind one interface, so that all run the same bodies.

use crate::harness::Params;
use crate::runtimes::{Dunlin, Runtime};
use dunlin::green;
use std::thread;

/// Blocking-style threads. The bodies given to `Green` and `May` hold only numbers, join handles
/// and their library's channels, and use no thread-local, which meets the contracts for spawning.
pub(super) trait Threads: 'static {
    type Handle: Send;

    fn start(params: Params) -> Self;
    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle;
    fn join(handle: Self::Handle) -> usize;
    fn yield_now();

    /// Runs `root` as one of these threads, while the calling thread sleeps.
    fn run(&self, root: impl FnOnce() -> usize + Send + 'static) -> usize {
        Self::join(Self::spawn(root))
    }
}

pub(super) struct Green<const MIGRATING: bool>(Dunlin);

impl<const MIGRATING: bool> Threads for Green<MIGRATING> {
    type Handle = dunlin::task::JoinHandle<usize>;

    fn start(params: Params) -> Self {
        Self(Dunlin::start(params))
    }

    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle {
        // SAFETY: see `Threads`.
        unsafe {
            match MIGRATING {
                true => green::spawn_migrating(body),
                false => green::spawn(body),
            }
        }
    }

    fn join(handle: Self::Handle) -> usize {
        green::wait(handle).expect("the green thread finishes")
    }

    #[inline]
    fn yield_now() {
        green::yield_now();
    }

    fn run(&self, root: impl FnOnce() -> usize + Send + 'static) -> usize {
        let finished = self.0.run(async { Self::spawn(root).await });
        finished.expect("the green thread finishes")
    }
}

pub(super) struct May;

impl Threads for May {
    type Handle = may::coroutine::JoinHandle<usize>;

    fn start(params: Params) -> Self {
        // Its pool must hold every stack of a round, at any size of workload.
        may::config()
            .set_workers(params.workers)
            .set_pool_capacity(params.scaled(1000));
        Self
    }

    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle {
        // SAFETY: see `Threads`.
        unsafe { may::coroutine::spawn(body) }
    }

    fn join(handle: Self::Handle) -> usize {
        handle.join().expect("the coroutine finishes")
    }

    #[inline]
    fn yield_now() {
        may::coroutine::yield_now();
    }
}

pub(super) struct OsThreads;

impl Threads for OsThreads {
    type Handle = thread::JoinHandle<usize>;

    fn start(_: Params) -> Self {
        Self
    }

    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle {
        thread::spawn(body)
    }

    fn join(handle: Self::Handle) -> usize {
        handle.join().expect("the thread finishes")
    }

    fn yield_now() {
        thread::yield_now();
    }
}

pub(super) struct Isolated(Dunlin);

impl Threads for Isolated {
    type Handle = dunlin::task::JoinHandle<usize>;

    fn start(params: Params) -> Self {
        Self(Dunlin::start(params))
    }

    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle {
        green::spawn_isolated(body)
    }

    fn join(handle: Self::Handle) -> usize {
        green::wait(handle).expect("the green thread finishes")
    }

    #[inline]
    fn yield_now() {
        green::yield_now();
    }

    fn run(&self, root: impl FnOnce() -> usize + Send + 'static) -> usize {
        let finished = self.0.run(async { Self::spawn(root).await });
        finished.expect("the green thread finishes")
    }
}

/// tokio's `spawn_blocking`, with a thread for every job that needs one.
pub(super) struct BlockingPool(tokio::runtime::Runtime);

impl Threads for BlockingPool {
    type Handle = tokio::task::JoinHandle<usize>;

    fn start(params: Params) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(params.workers)
            .max_blocking_threads(1 << 20)
            .build();
        Self(runtime.expect("tokio starts"))
    }

    fn spawn(body: impl FnOnce() -> usize + Send + 'static) -> Self::Handle {
        tokio::task::spawn_blocking(body)
    }

    fn join(handle: Self::Handle) -> usize {
        futures_lite::future::block_on(handle).expect("the job finishes")
    }

    fn yield_now() {
        thread::yield_now();
    }

    fn run(&self, root: impl FnOnce() -> usize + Send + 'static) -> usize {
        Self::join(self.0.spawn_blocking(root))
    }
}

/// Threads with the unbounded channel that their users would choose.
pub(super) trait Messaging: Threads {
    type Sender: Send;
    type Receiver: Send;

    fn channel() -> (Self::Sender, Self::Receiver);
    fn send(sender: &Self::Sender, message: usize);
    fn receive(receiver: &mut Self::Receiver) -> usize;
}

impl Messaging for Isolated {
    type Sender = tokio::sync::mpsc::UnboundedSender<usize>;
    type Receiver = tokio::sync::mpsc::UnboundedReceiver<usize>;

    fn channel() -> (Self::Sender, Self::Receiver) {
        tokio::sync::mpsc::unbounded_channel()
    }

    fn send(sender: &Self::Sender, message: usize) {
        sender.send(message).expect("the receiver waits");
    }

    fn receive(receiver: &mut Self::Receiver) -> usize {
        green::wait(receiver.recv()).expect("the sender is there")
    }
}

macro_rules! messaging_like_std {
    ($threads:ty, $library:ident) => {
        impl Messaging for $threads {
            type Sender = $library::sync::mpsc::Sender<usize>;
            type Receiver = $library::sync::mpsc::Receiver<usize>;

            fn channel() -> (Self::Sender, Self::Receiver) {
                $library::sync::mpsc::channel()
            }

            fn send(sender: &Self::Sender, message: usize) {
                sender.send(message).expect("the receiver waits");
            }

            fn receive(receiver: &mut Self::Receiver) -> usize {
                receiver.recv().expect("the sender is there")
            }
        }
    };
}

messaging_like_std!(OsThreads, std);
messaging_like_std!(BlockingPool, std);
messaging_like_std!(May, may);
