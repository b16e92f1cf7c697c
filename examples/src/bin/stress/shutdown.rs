//! Drops a runtime under green threads whose destructors wait.

use std::error::Error;
use std::future::pending;
use std::io::{BufWriter, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{net, thread};

use dunlin::green::{self, Blocking, Isolation};
use dunlin::runtime::Builder;
use fastrand::Rng;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::ledger::{Ledger, Token};

const MOMENT: Duration = Duration::from_millis(1);
const MESSAGE: &[u8] = b"flushed by a destructor";

/// What the green threads of one round share.
#[derive(Default)]
struct Locks {
    of_std: Mutex<()>,
    of_tokio: tokio::sync::Mutex<()>,
}

/// Waits as it is dropped.
struct CleanUp {
    wait: Wait,
    locks: Arc<Locks>,
    /// If the wait is abandoned, this is never dropped, and the ledger reports it.
    _token: Token,
}

enum Wait {
    Timer,
    Sleep,
    Socket(BufWriter<Blocking<TcpStream>>),
    /// For a task to go, which has the sender.
    Channel(oneshot::Receiver<()>),
    TokiosLock,
    StdsLock,
    Children,
}

impl Drop for CleanUp {
    fn drop(&mut self) {
        match &mut self.wait {
            // With a stopped tokio, this would abandon the green thread.
            Wait::Timer => _ = green::wait(async { timeout(MOMENT, sleep(MOMENT)).await }),
            Wait::Sleep => green::sleep(MOMENT),
            Wait::Socket(writer) => _ = writer.flush(),
            Wait::Channel(receiver) => _ = green::wait(receiver),
            Wait::TokiosLock => {
                let _held = green::wait(self.locks.of_tokio.lock());
                green::sleep(MOMENT);
            }
            Wait::StdsLock => {
                let _held = self.locks.of_std.lock();
                green::sleep(MOMENT);
            }
            Wait::Children => green::scope(|scope| _ = scope.spawn(|| green::sleep(MOMENT))),
        }
    }
}

pub(crate) fn round(seed: u64, ledger: &Arc<Ledger>) -> Result<(), Box<dyn Error>> {
    let mut random = Rng::with_seed(seed);
    let mut builder = match random.u8(..4) {
        0 => Builder::new_current_thread(),
        _ => Builder::new().tokio_pool(random.u8(..8) == 0).clone(),
    };
    let runtime = builder.worker_threads(random.usize(1..=3)).build()?;
    let (listener, locks) = (
        net::TcpListener::bind("127.0.0.1:0")?,
        Arc::<Locks>::default(),
    );
    let (mut peers, (started, mut has_started)) = (Vec::new(), mpsc::unbounded_channel());
    let (entered, count) = (runtime.enter(), random.usize(1..20));
    // A sender that one of tokio's tasks owns costs the round a second.
    let is_slow = random.u8(..32) == 0;
    for _ in 0..count {
        let is_isolated = random.u8(..4) > 0;
        let wait = match random.u8(..7) {
            0 if !is_slow => Wait::Timer,
            1 if !is_slow => {
                let near = runtime.block_on(TcpStream::connect(listener.local_addr()?))?;
                peers.push(listener.accept()?.0);
                let mut writer = BufWriter::new(Blocking::new(near));
                writer.write_all(MESSAGE)?;
                Wait::Socket(writer)
            }
            2 => {
                let (sender, receiver) = oneshot::channel();
                let owner = async { (sender, pending::<()>().await).1 };
                match is_slow {
                    true => drop(tokio::spawn(owner)),
                    false => drop(dunlin::spawn(owner)),
                }
                Wait::Channel(receiver)
            }
            // The others share a thread, and so must not wait for each other.
            3 if is_isolated => Wait::TokiosLock,
            4 if is_isolated => Wait::StdsLock,
            5 => Wait::Children,
            _ => Wait::Sleep,
        };
        let clean_up = CleanUp {
            wait,
            locks: locks.clone(),
            _token: ledger.token(),
        };
        let (activity, started) = (random.u8(..4), started.clone());
        let body = move || {
            let _clean_up = clean_up;
            _ = started.send(());
            loop {
                match activity {
                    0 => green::yield_now(),
                    1 => (thread::sleep(MOMENT), green::yield_now()).1,
                    2 => green::uninterruptible(|| green::sleep(MOMENT)),
                    _ => green::wait(pending()),
                }
                green::yield_now();
            }
        };
        if is_isolated {
            let isolation = [Isolation::Switch, Isolation::OsThread][random.usize(..2)];
            (green::Builder::new().isolation(isolation)).spawn_isolated(body)?;
        } else {
            // SAFETY: it lends nothing to a thread-local.
            unsafe { green::spawn(body) };
        }
        ledger.count_operation();
    }
    drop(entered);
    for _ in 0..random.usize(..=count) {
        runtime.block_on(has_started.recv());
    }
    drop(runtime);
    for mut peer in peers {
        let mut received = Vec::new();
        peer.read_to_end(&mut received)?;
        if received != MESSAGE {
            ledger.fault("a destructor could not flush");
        }
    }
    Ok(())
}
