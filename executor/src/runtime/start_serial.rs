//! Puts together a runtime that runs one poll at a time.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::runtime::Builder as TokioBuilder;

use super::blocking_threads::BlockingThreads;
use super::start::{Link, configure, start_reactor};
use super::{Builder, Handle};
use crate::reactor::Reactors;
use crate::rescue::Watchdog;
use crate::scheduler::threads::{Afterwards, Body};
use crate::scheduler::{Participants, SerialConfig};
use crate::sync::{Arc, LOOM, Mutex};

/// tokio's default.
const EVENT_INTERVAL: u32 = 61;
/// A seeded run knows that no blocking job is left only once their threads have gone.
const SEEDED_KEEP_ALIVE: Duration = Duration::from_millis(500);

/// `None` if the runtime is to run its polls in parallel.
pub(super) fn config(settings: &Builder) -> Option<SerialConfig> {
    let config = SerialConfig {
        is_current_thread: settings.is_current_thread,
        is_seeded: settings.seed.is_some(),
        starts_paused: settings.starts_paused(),
        event_interval: settings.tuning.event_interval.unwrap_or(EVENT_INTERVAL),
    };
    (config.is_current_thread || config.is_seeded || config.starts_paused).then_some(config)
}

pub(super) fn start_tokio(
    settings: &Builder,
    link: &Link,
    watchdog: &Arc<Watchdog>,
    threads: &BlockingThreads,
) -> io::Result<Reactors> {
    let (watchdog, for_metrics) = (watchdog.clone(), threads.of_reactors.hook());
    let count = move |is_start| {
        for_metrics(is_start);
        match is_start {
            true => _ = watchdog.blocking_threads.fetch_add(1, SeqCst),
            false => _ = watchdog.blocking_threads.fetch_sub(1, SeqCst),
        }
    };
    let mut tokio = configure(TokioBuilder::new_current_thread(), settings, link, count);
    #[cfg(feature = "test-util")]
    tokio.start_paused(settings.starts_paused());
    if settings.seed.is_some() {
        // One of tokio's tasks at each visit, so that the seed can put dunlin's between them.
        tokio.event_interval(1);
        tokio.thread_keep_alive(settings.tuning.keep_alive.unwrap_or(SEEDED_KEEP_ALIVE));
    }
    #[cfg(tokio_unstable)]
    if let Some(seed) = settings.seed {
        tokio.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    }
    Ok(Reactors::single(start_reactor(tokio, settings)?))
}

struct Threads {
    handle: Handle,
    config: SerialConfig,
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
            watchdog.run(handle.scheduler(), || handle.dump().to_string());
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

    fn attach(&self, number: usize) {
        // The caller of a current-thread runtime is never overtaken, and comes here often.
        if number > 0 || !self.config.is_current_thread {
            self.watchdog.attach(number);
        }
    }
}

/// The workers start at their first steps, and with them the watchdog, unless it is needed sooner.
pub(super) fn open(handle: &Handle, watchdog: Arc<Watchdog>) -> io::Result<()> {
    let serial = (handle.scheduler().as_serial()).expect("it has a `SerialConfig`");
    let threads = Arc::new(Threads {
        handle: handle.clone(),
        config: serial.config(),
        watchdog,
        is_watched: Mutex::new(false),
    });
    serial.open(threads.clone());
    match threads.config.is_seeded || !threads.config.is_current_thread {
        true => threads.start_watchdog(),
        false => Ok(()),
    }
}
