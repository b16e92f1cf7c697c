//! Puts a runtime together: the scheduler, tokio and the monitor.

use std::io;
use std::time::Duration;

use super::{Builder, Handle, Id, Runtime, tokio_threads};
use crate::job::JoinError;
use crate::observe::{Dump, StallLog, last_steps};
use crate::rescue;
use crate::scheduler::{AllowedCpus, Clock, Config, Scheduler, context};
use crate::serial::{self, AsSerial, Serial, SerialConfig, Texts};
use crate::sync::{Arc, LOOM};
use crate::tuning::{CLOCK_INTERVAL, SPARE_CORES};

/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
pub(super) fn start(settings: &Builder, workers: usize, shuffle: bool) -> io::Result<Runtime> {
    let scheduler = Scheduler::new(config(settings, workers, shuffle));
    #[cfg(dunlin_loom)]
    if let Some(calls) = &settings.modelled_calls {
        scheduler.tokio.modelled_calls.get_or_init(|| calls.clone());
    }
    // From here on, an error shuts down whatever has started.
    let runtime = Runtime::owning(Handle(scheduler.clone()));
    if let Some(serial) = AsSerial::of(&scheduler) {
        serial.open();
    }
    if !LOOM {
        tokio_threads::start(&scheduler, settings)?;
    }
    // A current-thread runtime with no seed starts its monitor with its first green thread.
    let started = match AsSerial::of(&scheduler) {
        _ if settings.is_current_thread && settings.seed.is_none() => Ok(()),
        Some(serial) if !settings.is_current_thread => serial.start_first_worker(),
        _ => scheduler.start_monitor(),
    };
    // tokio does not say if it could start only some of its threads. Then that fails too.
    started.inspect_err(|_| scheduler.tokio.stop(Some(Duration::ZERO)))?;
    if !scheduler.is_serial() && !scheduler.is_current_thread() {
        if !scheduler.uses_tokio_threads() {
            scheduler.leave_tokio_threads();
            scheduler.start_homes()?;
        }
        scheduler.tokio.hold_spares();
    }
    context::register(&scheduler, settings.tokio.as_ref());
    Ok(runtime)
}

fn config(settings: &Builder, workers: usize, shuffle: bool) -> Config {
    let (is_current_thread, id) = (settings.is_current_thread, Id::next().0);
    let seed = settings.seed.as_ref().map(|it| it.seed.number);
    let serial = SerialConfig {
        is_current_thread,
        is_seeded: settings.seed.is_some(),
        starts_paused: settings.starts_paused(),
        event_interval: settings.tuning.in_order().event_interval,
    };
    // loom has no tokio to drive a current-thread runtime.
    let is_serial = serial.is_seeded || serial.starts_paused || is_current_thread && LOOM;
    let has_cores = !LOOM && !is_serial && settings.tokio.is_none();
    let needs_homes = settings.tokio_pool || settings.tokio.is_some() || shuffle && workers > 1;
    #[cfg(dunlin_loom)]
    let needs_homes = needs_homes || settings.modelled_calls.is_none();
    Config {
        id,
        name: settings.name.clone(),
        is_current_thread,
        workers,
        spare_cores: has_cores.then_some(if is_current_thread { 0 } else { SPARE_CORES }),
        max_blocking_threads: settings.max_blocking_threads,
        stack_size: settings.stack_size(),
        shuffle,
        // A seeded run's clock has only to end the time slices of forks.
        clock: seed.map_or(Clock::System, |_| Clock::counting(CLOCK_INTERVAL / 2)),
        seed,
        dispatcher: is_serial.then(|| Box::new(Serial::new(serial, settings.seed.clone())) as _),
        in_order: (is_current_thread && !is_serial).then(|| settings.tuning.in_order()),
        uses_tokio_threads: !is_serial && !needs_homes,
        on_unjoined_panic: (settings.on_unjoined_panic.clone())
            .or_else(|| seed.map(|_| Arc::new(move |panic| fail_run(id, &panic)) as _)),
        hooks: settings.hooks.clone(),
        cpus: (settings.pin_workers && !is_current_thread)
            .then(AllowedCpus::allowed)
            .flatten(),
        // Under loom a model takes its place.
        start_monitor: (!LOOM).then_some(start_monitor),
    }
}

fn fail_run(runtime: u64, panic: &JoinError) {
    if let Some(serial) = context::by_id(runtime).as_ref().and_then(AsSerial::of) {
        serial.fail(format!("{panic}, and nobody joined it"));
    }
}

fn start_monitor(scheduler: &Arc<Scheduler>) -> io::Result<()> {
    if scheduler.is_serial() {
        let dump = |it: &_| Dump::take(it).to_string();
        return serial::start_watchdog(scheduler, Texts { dump, last_steps });
    }
    let mut log = StallLog::default();
    #[cfg(feature = "timeline")]
    let this = scheduler.clone();
    rescue::start_monitor(scheduler, move |report| {
        #[cfg(feature = "timeline")]
        crate::observe::timeline::stalls::Stalls::of(&this).note(&report);
        log.send(report);
    })
}
