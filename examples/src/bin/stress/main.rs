//! Runs seeded random programs that mix everything dunlin does, and checks that every result
//! arrives and every value drops once. A third of the time goes to tasks that block their threads,
//! with checks of fairness, order and the number of threads. Each round also drops a runtime under
//! green threads whose destructors wait.
//!
//! `cargo run --release --bin stress -- [SECONDS] [SEED] [FAULT]`
//!
//! A seed fixes the programs, but not how the threads interleave. `FAULT` plants a fault, to show
//! that it is caught: `use-after-free` by a memory checker, and the rest of `FAULTS` by this program.

mod closures;
mod ledger;
mod perform;
mod plan;
mod scopes;
mod shutdown;
mod stalls;

use std::error::Error;
use std::future::pending;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use dunlin::runtime::Builder;
use fastrand::Rng;

use ledger::Ledger;
use perform::{Intended, perform};
use plan::Plan;

/// How long a round may take before it counts as a hang.
const PATIENCE: Duration = Duration::from_secs(120);

const FAULTS: [&str; 6] = [
    "use-after-free",
    "leak",
    "lost-result",
    "starvation",
    "disorder",
    "threads",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let seconds = args.next().map_or(Ok(5), |text| text.parse());
    let seconds = seconds.map_err(|error| format!("SECONDS must be a whole number: {error}"))?;
    let first_seed: u64 = args
        .next()
        .map_or(Ok(1), |text| text.parse())
        .map_err(|error| format!("SEED must be a whole number: {error}"))?;
    let fault = args.next().unwrap_or_default();
    if !fault.is_empty() && !FAULTS.contains(&&*fault) {
        return Err(format!("there is no fault named {fault:?}").into());
    }

    let (ledger, report_panic) = (Arc::new(Ledger::new()), panic::take_hook());
    let witness = ledger.clone();
    panic::set_hook(Box::new(move |info| {
        if !info.payload().is::<Intended>() {
            witness.fault("an unintended panic");
            report_panic(info);
        }
    }));
    let (rounds_ended, watchdog) = watch_for_hangs();

    let (start, mut seed, mut warm_memory) = (Instant::now(), first_seed, None);
    let mut stalled_for = Duration::ZERO;
    loop {
        round(seed, &ledger, &fault)?;
        shutdown::round(seed, &ledger)?;
        if seed == first_seed || stalled_for < start.elapsed() / 3 {
            let begun = Instant::now();
            stalls::round(seed, &ledger, &fault)?;
            stalled_for += begun.elapsed();
        }
        ledger.audit();
        rounds_ended.send(seed)?;
        seed += 1;
        if seed - first_seed == 100 {
            warm_memory = resident_memory();
        }
        if ledger.faults() > 0 || start.elapsed() >= Duration::from_secs(seconds) {
            break;
        }
    }
    drop(rounds_ended);
    watchdog.join().expect("the watchdog does not panic");

    let (rounds, operations, faults) = (seed - first_seed, ledger.operations(), ledger.faults());
    println!("{rounds} rounds, {operations} operations, {faults} faults");
    if let Some((warm, last)) = warm_memory.zip(resident_memory()) {
        println!("resident memory: {warm} after 100 rounds, {last} at the end");
    }
    match faults {
        0 => Ok(()),
        _ => Err(format!("the round with seed {} went wrong", seed - 1).into()),
    }
}

/// Runs some programs on a fresh runtime, which one round in four shuts down under them.
fn round(seed: u64, ledger: &Arc<Ledger>, fault: &str) -> Result<(), Box<dyn Error>> {
    let mut random = Rng::with_seed(seed);
    let workers = random.usize(1..=4);
    let runtime = Builder::new()
        .worker_threads(workers)
        .shuffle(random.u8(..3) == 0)
        .tokio_pool(random.u8(..8) == 0)
        .build()?;
    let plans: Vec<_> = (0..random.usize(1..40))
        .map(|_| Plan::random(&mut random, workers))
        .collect();
    let spawn = |plan: &Arc<Plan>| runtime.spawn(perform(plan.clone(), ledger.token()));
    let tasks: Vec<_> = plans.iter().map(spawn).collect();
    plant(fault, ledger);

    if random.u8(..16) == 0 {
        runtime.handle().dump();
    }
    let handle = runtime.handle().clone();
    let runtime = match random.u8(..4) {
        0 => {
            thread::sleep(Duration::from_micros(random.u64(..2000)));
            drop(runtime);
            None
        }
        _ => Some(runtime),
    };
    for (plan, task) in plans.iter().zip(tasks) {
        if fault == "lost-result" {
            task.abort();
        }
        match handle.block_on(task) {
            Ok(result) if result == plan.result() => {}
            Err(error) if error.is_cancelled() && runtime.is_none() => {}
            other => ledger.fault(&format!("{other:?} in place of {}", plan.result())),
        }
    }
    Ok(())
}

fn plant(fault: &str, ledger: &Arc<Ledger>) {
    #[dunlin::coroutine]
    async fn holding(_token: ledger::Token) {
        pending().await
    }

    match fault {
        "leak" => std::mem::forget(holding(ledger.token())),
        "use-after-free" => {
            let address = holding(ledger.token()).as_ptr();
            // SAFETY: none. The frame has been freed, and a memory checker must say so.
            std::hint::black_box(unsafe { address.read_volatile() });
        }
        _ => {}
    }
}

/// Ends the process if no round is reported for too long.
fn watch_for_hangs() -> (mpsc::Sender<u64>, thread::JoinHandle<()>) {
    let (sender, rounds) = mpsc::channel();
    let watchdog = thread::spawn(move || {
        let mut last = None;
        loop {
            match rounds.recv_timeout(PATIENCE) {
                Ok(seed) => last = Some(seed),
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    eprintln!("fault: the round after seed {last:?} hangs");
                    process::abort();
                }
            }
        }
    });
    (sender, watchdog)
}

/// As Linux reports it.
fn resident_memory() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix("VmRSS:")?.trim().to_owned()))
}
