//! Rounds of tasks that block their threads, which check that a rescue does no harm.
//!
//! The checks count polls and threads, so they hold however slow the machine is.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::yield_now;
use fastrand::Rng;

use crate::ledger::Ledger;

/// The manual's bound: a task in a worker's ring runs within this many polls for each task there.
const POLLS_PER_TASK: usize = 9;

/// From 1 to 50 ms, and mostly short: those are rescued and given back most often.
pub(crate) fn length_of_block(random: &mut Rng) -> Duration {
    Duration::from_secs_f64(0.001 * 50_f64.powf(random.f64().powi(2)))
}

pub(crate) fn round(seed: u64, ledger: &Arc<Ledger>, fault: &str) -> Result<(), Box<dyn Error>> {
    let mut random = Rng::with_seed(seed);
    let workers = if fault == "disorder" {
        1
    } else {
        random.usize(1..=3)
    };
    let (start, threads) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
    let started = threads.clone();
    let runtime = Builder::new()
        .worker_threads(workers)
        .on_thread_start(move || _ = started.fetch_add(1, SeqCst))
        .build()?;
    let prompt_backups = workers.max(4);

    if fault == "threads" {
        (0..64)
            .for_each(|_| drop(runtime.spawn_blocking(|| thread::sleep(Duration::from_secs(1)))));
    }
    check_fairness(&runtime, &mut random, ledger, fault == "starvation")?;
    // Between workers there is no order.
    if workers == 1 {
        check_order(
            &runtime,
            &mut random,
            ledger,
            prompt_backups + 1,
            fault == "disorder",
        )?;
    }
    // On a very slow machine a poll may last a second, and then earns more backups.
    // Each of the four spare cores has a thread, and may have moved to another.
    let limit = workers + 2 * 4 + prompt_backups * (1 + start.elapsed().as_secs() as usize);
    if threads.load(SeqCst) > limit {
        ledger.fault(&format!("{threads:?} threads for {workers} workers"));
    }
    Ok(())
}

/// Tasks block and yield in turn, and none may be passed over for long.
fn check_fairness(
    runtime: &Runtime,
    random: &mut Rng,
    ledger: &Arc<Ledger>,
    starves_one: bool,
) -> Result<(), Box<dyn Error>> {
    let (count, polls) = (random.usize(3..=8), Arc::new(AtomicUsize::new(0)));
    let bound = POLLS_PER_TASK * count;
    let spawn = |index| {
        let (mut random, polls, token) = (random.fork(), polls.clone(), ledger.token());
        runtime.spawn(async move {
            let mut longest_wait = 0;
            while polls.fetch_add(1, SeqCst) < 2 * bound {
                token.0.count_operation();
                thread::sleep(length_of_block(&mut random));
                let queued_at = polls.load(SeqCst);
                yield_now().await;
                while starves_one && index == 0 && polls.load(SeqCst) < 2 * bound {
                    yield_now().await;
                }
                longest_wait = longest_wait.max(polls.load(SeqCst) - queued_at);
            }
            longest_wait
        })
    };
    for task in Vec::from_iter((0..count).map(spawn)) {
        let waited = runtime.block_on(task)?;
        if waited > bound {
            ledger.fault(&format!("one of {count} tasks waited for {waited} polls"));
        }
    }
    Ok(())
}

/// Tasks that one task spawns must start in that order, as far as several threads can show it.
fn check_order(
    runtime: &Runtime,
    random: &mut Rng,
    ledger: &Arc<Ledger>,
    backups: usize,
    reverses: bool,
) -> Result<(), Box<dyn Error>> {
    const TASKS: usize = 40;
    let (order, mut random) = (Arc::new(Mutex::new(Vec::new())), random.fork());
    let starts = order.clone();
    let parent = runtime.spawn(async move {
        let spawn = |index| {
            let (starts, length) = (starts.clone(), length_of_block(&mut random));
            dunlin::spawn(async move {
                let rank = if reverses { TASKS - index } else { index };
                starts.lock().expect("nothing panics").push(rank);
                thread::sleep(length);
            })
        };
        Vec::from_iter((0..TASKS).map(spawn))
    });
    for child in runtime.block_on(parent)? {
        runtime.block_on(child)?;
    }
    // One whose thread loses its CPU just before the poll is overtaken by more, so a few may be.
    let order = order.lock().expect("nothing panics");
    let late = (0..TASKS).filter(|&place| place > order[place] + backups);
    if late.count() > TASKS / 10 {
        ledger.fault(&format!("tasks started in the order {order:?}"));
    }
    Ok(())
}
