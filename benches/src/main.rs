//! Runs the comparisons with their contenders interleaved, and prints a table of ratios.

use dunlin_benches::harness::{Comparison, Params, Row, report, run};
use std::error::Error;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

const USAGE: &str = "\
Usage: compare [OPTIONS] [FILTER]...

Runs the comparisons whose names contain a FILTER, or all of them.

  --list            Name the comparisons and their contenders
  --workers N       Worker threads on each side [default: 2]
  --size X          Multiply the size of each workload [default: 1]
  --rounds N        Samples of each contender [default: set by the comparison]
  --only CONTENDER  Take one sample in this process, and print its bare figures
  --repeat N        With --only: run a timed workload exactly N times, for a profiler
  --write-docs      Run everything, and rewrite docs/performance.md and its charts";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    match try_main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn try_main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return Ok(());
    }
    let list = args.contains("--list");
    let write_docs = args.contains("--write-docs");
    let only: Option<String> = args.opt_value_from_str("--only")?;
    let size: Option<f64> = args.opt_value_from_str("--size")?;
    let mut count = |option| {
        let count = args.opt_value_from_str::<_, NonZeroUsize>(option);
        count
            .map(|count| count.map(usize::from))
            .map_err(|error| format!("{option}: {error}"))
    };
    let (workers, rounds, repeat) = (count("--workers")?, count("--rounds")?, count("--repeat")?);
    let usual = Params::default();
    let params = Params {
        workers: workers.unwrap_or(usual.workers),
        size: size.unwrap_or(usual.size),
    };
    let filters: Vec<String> = args
        .finish()
        .iter()
        .map(|arg| arg.display().to_string())
        .collect();

    if !(params.size.is_finite() && params.size > 0.0) {
        return Err("--size must be above zero".into());
    }
    if repeat.is_some() && only.is_none() {
        return Err("--repeat needs --only".into());
    }
    if write_docs && !filters.is_empty() {
        return Err("--write-docs runs everything, and takes no filter".into());
    }
    let comparisons = select(&filters)?;

    if list {
        for comparison in &comparisons {
            let names: Vec<_> = comparison
                .contenders()
                .iter()
                .map(|each| each.name())
                .collect();
            println!("{:<24} {}", comparison.name(), names.join(", "));
        }
        return Ok(());
    }
    if let Some(contender) = only {
        return run_alone(&comparisons, &filters, &contender, params, repeat);
    }

    println!("{}", report::heading());
    let rows: Vec<Row> = comparisons
        .iter()
        .flat_map(|comparison| run::compare(comparison, params, rounds))
        .inspect(|row| println!("{}", report::line(row)))
        .collect();
    let has_failed = rows.iter().any(Row::failed);
    if write_docs {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
        report::write_manual(&docs, rows, params)?;
    }
    if has_failed {
        return Err("some of dunlin's workloads failed".into());
    }
    Ok(())
}

fn select(filters: &[String]) -> Result<Vec<Comparison>> {
    let mut comparisons = dunlin_benches::comparisons();
    let unmatched =
        |filter: &&String| !comparisons.iter().any(|each| each.name().contains(*filter));
    if let Some(filter) = filters.iter().find(unmatched) {
        return Err(format!("`{filter}` is no option and matches no comparison\n\n{USAGE}").into());
    }
    if !filters.is_empty() {
        comparisons.retain(|each| filters.iter().any(|filter| each.name().contains(filter)));
    }
    Ok(comparisons)
}

fn run_alone(
    comparisons: &[Comparison],
    filters: &[String],
    name: &str,
    params: Params,
    repeat: Option<usize>,
) -> Result<()> {
    let comparison = match comparisons {
        [only] => only,
        several => several
            .iter()
            .find(|each| filters == [each.name()])
            .ok_or("--only needs a filter that names one comparison; see --list")?,
    };
    let contender = (comparison
        .contenders()
        .iter()
        .find(|each| each.name() == name))
    .ok_or_else(|| {
        format!(
            "{} has no contender `{name}`; see --list",
            comparison.name()
        )
    })?;
    let params = comparison.params(params);
    let values = match repeat {
        None => contender.sample(params),
        Some(times) => {
            let mut workload = contender
                .workload(params)
                .ok_or("--repeat needs a timed row")?;
            let start = Instant::now();
            (0..times).for_each(|_| workload.run());
            vec![start.elapsed().as_nanos() as f64 / (times * workload.operations()) as f64]
        }
    };
    values.iter().for_each(|value| println!("{value}"));
    Ok(())
}
