//! Configures a runtime's tokio, and makes the threads that it starts the runtime's own.

use std::io;

use tokio::runtime::Builder as TokioBuilder;

use super::Builder;
use crate::scheduler::{Scheduler, context};
use crate::serial::{AsSerial, tokio_parks, tokio_wakes};
use crate::sync::Arc;
use crate::tuning::PATIENCE;

pub(super) fn start(scheduler: &Arc<Scheduler>, settings: &Builder) -> io::Result<()> {
    if let Some(host) = &settings.tokio {
        scheduler.tokio.borrow(host.clone());
        return Ok(());
    }
    let mut builder = TokioBuilder::new_current_thread();
    if !settings.is_current_thread && !scheduler.is_serial() {
        builder = TokioBuilder::new_multi_thread();
        builder.worker_threads(scheduler.tokio.cores.all.len());
    }
    settings.tuning.apply(&mut builder);
    set_up_threads(&mut builder, scheduler);
    if scheduler.is_serial() {
        set_up_serial(&mut builder, scheduler, settings);
    } else {
        builder.on_thread_park(hook(scheduler, core_parks));
        builder.on_thread_unpark(hook(scheduler, core_wakes));
    }
    scheduler.tokio.start(&mut builder)
}

/// tokio keeps its hooks, and the scheduler keeps tokio.
fn hook(scheduler: &Arc<Scheduler>, call: fn(&Arc<Scheduler>)) -> impl Fn() + use<> {
    let link = Arc::downgrade(scheduler);
    move || link.upgrade().iter().for_each(call)
}

fn set_up_threads(builder: &mut TokioBuilder, scheduler: &Arc<Scheduler>) {
    let (config, hooks) = (&scheduler.config, scheduler.config.hooks.clone());
    builder
        .thread_name_fn(move || hooks.thread_name())
        .thread_stack_size(config.stack_size)
        .max_blocking_threads(config.max_blocking_threads)
        .on_thread_start(hook(scheduler, |scheduler| {
            scheduler.tokio.thread_starts();
            if let Some(cpus) = &scheduler.config.cpus {
                cpus.unpin();
            }
            scheduler.adopt_thread();
            // This also keeps the scheduler for the other hook.
            context::enter(scheduler);
            scheduler.config.hooks.on_start.call();
        }))
        .on_thread_stop(hook(scheduler, |scheduler| {
            scheduler.config.hooks.on_stop.call();
            scheduler.tokio.thread_stops();
        }));
}

fn core_parks(scheduler: &Arc<Scheduler>) {
    if let Some(core) = scheduler.tokio.cores.attach() {
        scheduler.tokio.hold_if_surplus(core);
        scheduler.config.hooks.on_park.call();
        scheduler.before_park(core);
    }
}

fn core_wakes(scheduler: &Arc<Scheduler>) {
    if let Some(core) = scheduler.tokio.cores.current() {
        scheduler.after_park();
        scheduler.tokio.cores.wake_up(core);
        scheduler.config.hooks.on_unpark.call();
    }
}

fn set_up_serial(builder: &mut TokioBuilder, scheduler: &Arc<Scheduler>, settings: &Builder) {
    builder.on_thread_park(hook(scheduler, |scheduler| {
        scheduler.config.hooks.on_park.call();
        tokio_parks();
    }));
    builder.on_thread_unpark(hook(scheduler, |scheduler| {
        tokio_wakes();
        scheduler.config.hooks.on_unpark.call();
    }));
    #[cfg(feature = "test-util")]
    builder.start_paused(settings.starts_paused());
    if let Some(run) = AsSerial::of(scheduler).and_then(AsSerial::run) {
        builder.global_queue_interval(run.mix.global_queue_interval);
        // One of tokio's tasks at each visit, so that the seed can put dunlin's between them.
        builder.event_interval(1);
        // A deadlock is certain only once the threads of blocking jobs have gone.
        builder.thread_keep_alive(settings.tuning.keep_alive.unwrap_or(PATIENCE / 2));
    }
    #[cfg(tokio_unstable)]
    crate::serial::seed::follow_tokios_tasks(builder, scheduler);
}
