//! Configures a runtime's tokio, and makes the threads that it starts the runtime's own.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::runtime::Builder as TokioBuilder;

use super::start::{Shared, call};
use super::{Handle, context};
use crate::bridge::Tokio;
use crate::scheduler::{tokio_parks, tokio_wakes};
use crate::sync::{Arc, Weak};

/// A seeded run knows that no blocking job is left only once their threads have gone.
const SEEDED_KEEP_ALIVE: Duration = Duration::from_millis(500);

pub(super) fn start(handle: &Handle) -> io::Result<()> {
    let (settings, scheduler) = (&handle.0.settings, handle.scheduler());
    if let Some(host) = &settings.tokio {
        scheduler.tokio.borrow(host.clone());
        return Ok(());
    }
    let is_current_thread = settings.is_current_thread || scheduler.is_serial();
    let mut builder = match is_current_thread {
        true => TokioBuilder::new_current_thread(),
        false => TokioBuilder::new_multi_thread(),
    };
    settings.tuning.apply(&mut builder);
    set_up_threads(&mut builder, &handle.0);
    if scheduler.is_serial() {
        set_up_serial(&mut builder, &handle.0);
    } else {
        set_up_cores(&mut builder, &handle.0);
    }
    if !is_current_thread {
        builder.worker_threads(scheduler.tokio.cores.all.len());
    }
    scheduler.tokio.start(&mut builder)
}

fn set_up_threads(builder: &mut TokioBuilder, shared: &Arc<Shared>) {
    let (settings, link) = (&shared.settings, Arc::downgrade(shared));
    let (name, started, stopped) = (
        settings.thread_name.clone(),
        shared.tokio_threads.clone(),
        shared.tokio_threads.clone(),
    );
    let (on_start, on_stop) = (
        settings.on_thread_start.clone(),
        settings.on_thread_stop.clone(),
    );
    builder
        .thread_name_fn(move || name())
        .thread_stack_size(shared.scheduler.stack_size())
        .max_blocking_threads(settings.max_blocking_threads)
        .on_thread_stop(move || {
            call(&on_stop);
            stopped.fetch_sub(1, SeqCst);
        })
        .on_thread_start(move || {
            started.fetch_add(1, SeqCst);
            Tokio::thread_starts();
            if let Some(handle) = link.upgrade().map(Handle) {
                handle.0.cpus.iter().for_each(|cpus| cpus.unpin());
                handle.scheduler().adopt_thread();
                context::enter(&handle);
            }
            // Even if a shutdown has overtaken this thread, since the other hook will run.
            call(&on_start);
        });
}

fn set_up_cores(builder: &mut TokioBuilder, shared: &Arc<Shared>) {
    let hook = |hook: fn(&Shared)| {
        let link: Weak<Shared> = Arc::downgrade(shared);
        move || link.upgrade().into_iter().for_each(|shared| hook(&shared))
    };
    builder.on_thread_park(hook(|shared| {
        let (scheduler, tokio) = (&shared.scheduler, &shared.scheduler.tokio);
        let Some(core) = tokio.cores.attach() else {
            return;
        };
        tokio.hold_if_surplus(core);
        call(&shared.settings.on_thread_park);
        scheduler.before_park(core);
    }));
    builder.on_thread_unpark(hook(|shared| {
        let cores = &shared.scheduler.tokio.cores;
        if let Some(core) = cores.current() {
            shared.scheduler.after_park();
            cores.wake_up(core);
            call(&shared.settings.on_thread_unpark);
        }
    }));
}

fn set_up_serial(builder: &mut TokioBuilder, shared: &Shared) {
    let settings = &shared.settings;
    let (on_park, on_unpark) = (
        settings.on_thread_park.clone(),
        settings.on_thread_unpark.clone(),
    );
    builder.on_thread_park(move || {
        call(&on_park);
        tokio_parks();
    });
    builder.on_thread_unpark(move || {
        tokio_wakes();
        call(&on_unpark);
    });
    #[cfg(feature = "test-util")]
    builder.start_paused(settings.starts_paused());
    if settings.seed.is_some() {
        // One of tokio's tasks at each visit, so that the seed can put dunlin's between them.
        builder.event_interval(1);
        builder.thread_keep_alive(settings.tuning.keep_alive.unwrap_or(SEEDED_KEEP_ALIVE));
    }
    #[cfg(tokio_unstable)]
    if let Some(seed) = settings.seed {
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    }
}
