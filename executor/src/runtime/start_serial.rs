//! Puts together a runtime that runs one poll at a time.

use std::io;

use super::{Builder, Handle, context};
use crate::rescue::Watchdog;
use crate::scheduler::threads::{Afterwards, Body};
use crate::scheduler::{Participants, SerialConfig};
use crate::sync::{Arc, LOOM, Mutex};

/// `None` unless the runtime has a seed or virtual time. loom has no tokio to drive a current-thread
/// runtime, so there that is serial too.
pub(super) fn config(settings: &Builder) -> Option<SerialConfig> {
    let config = SerialConfig {
        is_current_thread: settings.is_current_thread,
        is_seeded: settings.seed.is_some(),
        starts_paused: settings.starts_paused(),
        event_interval: settings.tuning.in_order().event_interval,
    };
    (config.is_seeded || config.starts_paused || config.is_current_thread && LOOM).then_some(config)
}

struct Threads {
    handle: Handle,
    watchdog: Arc<Watchdog>,
    is_watched: Mutex<bool>,
}

impl Threads {
    fn start_watchdog(&self) -> io::Result<()> {
        let mut is_watched = self.is_watched.lock();
        if *is_watched || LOOM {
            return Ok(());
        }
        let (handle, watchdog) = (self.handle.clone(), self.watchdog.clone());
        let watch = move || {
            handle.scheduler().adopt_thread();
            let dump = || handle.dump().to_string();
            context::lend(&handle, || watchdog.run(handle.scheduler(), dump));
            Afterwards::Exit
        };
        // It may drop tokio's tasks, so it needs the stack of a thread that runs them.
        let scheduler = self.handle.scheduler();
        (scheduler.threads).spawn("dunlin-watchdog", scheduler.stack_size(), watch)?;
        *is_watched = true;
        Ok(())
    }
}

impl Participants for Threads {
    fn start(&self, worker: Option<usize>, body: Body) -> io::Result<()> {
        self.start_watchdog()?;
        self.handle.spawn_thread(worker, body)
    }
}

/// The workers start at their first steps, and with them the watchdog, unless it is needed sooner.
pub(super) fn open(handle: &Handle) -> io::Result<()> {
    let serial = (handle.scheduler().as_serial()).expect("it has a `SerialConfig`");
    let threads = Arc::new(Threads {
        handle: handle.clone(),
        watchdog: Arc::new(Watchdog::new(handle.0.tokio_threads.clone())),
        is_watched: Mutex::new(false),
    });
    serial.open(threads.clone());
    match serial.config().is_seeded || !serial.config().is_current_thread {
        true => threads.start_watchdog(),
        false => Ok(()),
    }
}
