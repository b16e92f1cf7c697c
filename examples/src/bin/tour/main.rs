//! The tour: counts the lines and bytes of every file under a folder, on all cores.
//!
//! `cargo run --release -- [FOLDER]`

mod descriptors;
mod tally;
mod walk;

use dunlin::runtime::Runtime;
use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};
use tally::{Count, Counts};

const USAGE: &str = "\
Usage: tour [FOLDER]

Counts the lines and bytes of the regular files under FOLDER, by default dunlin's checkout. Links
inside it are not followed. The totals are those of

    find FOLDER/ -type f -exec cat {} + | wc -lc

The exit status is 1 if something could not be read. DUNLIN_WORKER_THREADS sets the worker count.";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let folder = match &arguments[..] {
        [] => Path::new(env!("CARGO_MANIFEST_DIR"))
            .parent()
            .expect("in a workspace")
            .into(),
        [flag] if flag == "-h" || flag == "--help" => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        [folder] => PathBuf::from(folder),
        _ => {
            eprintln!(
                "tour: expected one folder, but got {} arguments\n\n{USAGE}",
                arguments.len()
            );
            return ExitCode::from(2);
        }
    };
    match tour(&folder) {
        Ok(total) if total[Count::Unreadable] == 0 => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("tour: {error}");
            ExitCode::from(2)
        }
    }
}

fn tour(folder: &Path) -> Result<Counts, Box<dyn Error>> {
    fs::read_dir(folder).map_err(|error| format!("cannot read the folder {folder:?}: {error}"))?;
    let runtime = Runtime::new().map_err(|error| format!("cannot start the runtime: {error}"))?;
    let workers = runtime.handle().metrics().num_workers();

    let start = Instant::now();
    let descriptors = descriptors::Budget::new(8 * workers);
    runtime.block_on(runtime.spawn(walk::folder(folder.into(), descriptors)))?;
    let elapsed = start.elapsed();

    let total = tally::sum(|_| true);
    let mut out = io::stdout().lock();
    writeln!(out, "Counted {} in {elapsed:.1?}.\n", folder.display())?;
    writeln!(
        out,
        "{:<10} {:>9} {:>13} {:>15} {:>7}",
        "", "files", "lines", "bytes", "share"
    )?;
    let mut row = |name: &str, counts: Counts| {
        let [files, lines, bytes] = [Count::Files, Count::Lines, Count::Bytes].map(|c| counts[c]);
        let share = 100.0 * bytes as f64 / total[Count::Bytes].max(1) as f64;
        writeln!(
            out,
            "{name:<10} {files:>9} {lines:>13} {bytes:>15} {share:>6.1}%"
        )
    };
    for worker in 0..workers {
        row(
            &format!("worker {worker}"),
            tally::sum(|thread| thread == Some(worker)),
        )?;
    }
    row("total", total)?;

    let steals: u64 = runtime
        .handle()
        .metrics()
        .workers()
        .iter()
        .map(|worker| worker.steals)
        .sum();
    writeln!(
        out,
        "\nframes:  {} ran, one for each file and folder",
        total[Count::Frames]
    )?;
    writeln!(
        out,
        "moved:   {} of them resumed on another thread",
        total[Count::Moved]
    )?;
    writeln!(out, "steals:  {steals}")?;
    writeln!(
        out,
        "skipped: {} links and special files",
        total[Count::Skipped]
    )?;
    writeln!(out, "errors:  {}", total[Count::Unreadable])?;
    Ok(total)
}
