//! std's blocking calls make progress wherever they would on OS threads.
//!
//! Each test blocks more green threads than a runtime ever has workers and backups.

use std::io::Read;
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use dunlin::green::{self, Blocking};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::{run, run_many, spawn, spawn_until_checkpoint};
use crate::support::isolated;
use crate::{finish, runtime, shuffling};

const MANY: usize = 100;

#[test]
fn they_take_turns_at_a_mutex_that_is_held_across_a_read() {
    isolated(|| {
        for runtime in [runtime(1), runtime(2), shuffling()] {
            let listener = finish(&runtime, TcpListener::bind("127.0.0.1:0")).unwrap();
            let address = listener.local_addr().unwrap();
            runtime.spawn(async move {
                let (mut socket, _) = listener.accept().await.unwrap();
                for byte in 0..MANY as u8 {
                    tokio::time::sleep(Duration::from_micros(100)).await;
                    socket.write_all(&[byte]).await.unwrap();
                }
            });
            let socket = finish(&runtime, TcpStream::connect(address)).unwrap();
            let socket = Arc::new(Mutex::new(Blocking::new(socket)));
            let mut bytes = run_many(&runtime, MANY, move |_| {
                let mut byte = [0];
                socket.lock().unwrap().read_exact(&mut byte).unwrap();
                byte[0]
            });
            bytes.sort_unstable();
            assert!(bytes.into_iter().eq(0..MANY as u8));
        }
    });
}

#[test]
fn all_reach_a_barrier() {
    isolated(|| {
        let barrier = Arc::new(Barrier::new(MANY));
        let leads = run_many(&runtime(1), MANY, move |_| {
            let round = |_: &u8| {
                green::yield_now();
                barrier.wait().is_leader()
            };
            (0..3).filter(round).count()
        });
        assert_eq!(leads.iter().sum::<usize>(), 3);
    });
}

#[test]
fn a_condition_variable_lets_them_go_in_reverse_order() {
    isolated(|| {
        let turn = Arc::new((Mutex::new(MANY), Condvar::new()));
        let shared = turn.clone();
        run_many(&runtime(2), MANY, move |number| {
            let (next, changed) = &*shared;
            let is_early = |next: &mut usize| *next != number + 1;
            let mut next = changed.wait_while(next.lock().unwrap(), is_early).unwrap();
            green::yield_now();
            *next -= 1;
            changed.notify_all();
        });
        assert_eq!(*turn.0.lock().unwrap(), 0);
    });
}

#[test]
fn a_task_feeds_green_threads_that_wait_on_std_channels() {
    isolated(|| {
        let runtime = runtime(1);
        let start = |_| {
            let (sender, receiver) = mpsc::sync_channel(0);
            let receive = move |ready: &(dyn Fn() + Sync)| {
                ready();
                receiver.recv().unwrap()
            };
            (sender, spawn_until_checkpoint(&runtime, receive))
        };
        let waiting = Vec::from_iter((0..MANY).map(start));
        let feeder = runtime.spawn(async {
            for (number, (sender, receiver)) in waiting.into_iter().enumerate().rev() {
                sender.send(number).unwrap();
                assert_eq!(receiver.await.unwrap(), number);
            }
        });
        finish(&runtime, feeder).unwrap();
    });
}

#[test]
fn readers_wait_for_a_writer_and_for_an_initialiser_that_sleep() {
    isolated(|| {
        let shared = Arc::new((RwLock::new(0), OnceLock::new()));
        let (runtime, writer) = (runtime(2), shared.clone());
        spawn_until_checkpoint(&runtime, move |ready| {
            let mut value = writer.0.write().unwrap();
            ready();
            green::sleep(Duration::from_millis(50));
            *value = 20;
        });
        let sums = run_many(&runtime, MANY, move |_| {
            let slowly = || {
                green::sleep(Duration::from_millis(20));
                22
            };
            *shared.0.read().unwrap() + shared.1.get_or_init(slowly)
        });
        assert_eq!(sums, [42; MANY]);
    });
}

#[test]
fn they_sleep_side_by_side() {
    isolated(|| {
        let awake = Arc::new(Mutex::new(MANY));
        run_many(&runtime(2), MANY, move |_| {
            *awake.lock().unwrap() -= 1;
            while *awake.lock().unwrap() > 0 {
                thread::sleep(Duration::from_millis(20));
            }
        });
    });
}

#[test]
fn unpark_reaches_one_that_has_moved() {
    isolated(|| {
        let runtime = shuffling();
        let (sender, receiver) = mpsc::channel();
        let sleeper = spawn(&runtime, move || {
            let is_called = Arc::new(OnceLock::new());
            sender.send((thread::current(), is_called.clone())).unwrap();
            green::yield_now();
            while is_called.get().is_none() {
                thread::park();
            }
        });
        let (thread, is_called) = receiver.recv().unwrap();
        thread::sleep(Duration::from_millis(20));
        is_called.set(()).unwrap();
        thread.unpark();
        finish(&runtime, sleeper).unwrap();
    });
}

#[test]
fn another_executor_is_not_held_to_tokios_budget() {
    isolated(|| {
        let sum = run(&runtime(1), || {
            let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
            (0..1000).for_each(|number| sender.send(number).unwrap());
            let mut ready = || futures_util::FutureExt::now_or_never(receiver.recv());
            let sum: i32 = (0..999).map(|_| ready().unwrap().unwrap()).sum();
            sum + receiver.blocking_recv().unwrap()
        });
        assert_eq!(sum, 999 * 500);
    });
}

#[test]
fn on_its_own_thread_it_may_block_for_a_pinned_task() {
    isolated(|| {
        let answer = run(&runtime(1), || {
            let (sender, receiver) = mpsc::channel();
            dunlin::task::spawn_pinned(move || async move { sender.send(42) });
            green::on_own_thread(|| receiver.recv())
        });
        assert_eq!(answer, Ok(42));
    });
}

#[test]
fn tasks_may_wait_in_place_for_a_lock_that_is_held_across_a_suspension() {
    isolated(|| {
        let (runtime, count) = (runtime(1), Arc::new(Mutex::new(0)));
        let held = count.clone();
        spawn_until_checkpoint(&runtime, move |ready| {
            let _held = held.lock().unwrap();
            ready();
            green::sleep(Duration::from_millis(50));
        });
        let add = |count: Arc<Mutex<usize>>| async move {
            dunlin::task::block_in_place(|| *count.lock().unwrap() += 1);
        };
        for adder in [(); MANY].map(|()| runtime.spawn(add(count.clone()))) {
            finish(&runtime, adder).unwrap();
        }
        assert_eq!(*count.lock().unwrap(), MANY);
    });
}
