//! Taking interleaved samples, each in a process of its own.

use super::{Comparison, Contender, Params, Row};
use std::error::Error;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

/// How long one sample of the usual size may take before it counts as hung.
const DEADLINE: Duration = Duration::from_secs(60);

/// Samples each contender once a round, and summarises. A contender that fails is reported on
/// standard error and has no value in its rows.
pub fn compare(comparison: &Comparison, params: Params, rounds: Option<usize>) -> Vec<Row> {
    let contenders = comparison.contenders();
    let mut samples = vec![Some(Vec::new()); contenders.len()];
    for round in 0..rounds.unwrap_or(comparison.rounds) {
        // The order rotates, so that nobody always runs in the same contender's wake.
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let Some(taken) = &mut samples[index] else {
                continue;
            };
            match sample_in_child(comparison, &contenders[index], params) {
                Ok(sample) => taken.push(sample),
                Err(error) => {
                    eprintln!(
                        "{}, {}: {error}",
                        comparison.name(),
                        contenders[index].name()
                    );
                    samples[index] = None;
                }
            }
        }
    }
    Row::summarise(comparison, &samples)
}

fn sample_in_child(
    comparison: &Comparison,
    contender: &Contender,
    params: Params,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let mut child = Command::new(env::current_exe()?)
        .args([comparison.name(), "--only", contender.name()])
        .args([
            "--workers",
            &params.workers.to_string(),
            "--size",
            &params.size.to_string(),
        ])
        .envs(contender.allocator().map(|library| ("LD_PRELOAD", library)))
        .stdout(Stdio::piped())
        .spawn()?;
    let stdout = child.stdout.take().expect("stdout is piped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(io::read_to_string(stdout)));

    let deadline = DEADLINE.mul_f64(params.size.max(1.0));
    let Ok(output) = receiver.recv_timeout(deadline) else {
        child.kill()?;
        child.wait()?;
        return Err(format!("no result after {deadline:?}").into());
    };
    let status = child.wait()?;
    if !status.success() {
        return Err(status.to_string().into());
    }
    let sample: Vec<f64> = output?
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let figures = comparison.figures.len();
    if !(figures..=figures + 1).contains(&sample.len()) {
        return Err(format!("expected a value for each figure, got {sample:?}").into());
    }
    Ok(sample)
}
