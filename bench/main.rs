//! Benchmarks opco-relay and its peers. `bench/README.md` gives the method.
//!
//! The callers and the stub OPCO share this process and its one thread, so that one clock times a job
//! from submit to arrival, and the service under test keeps the rest of the machine.

mod callers;
mod cases;
mod clones;
mod cluster;
mod filled;
mod load;
mod paperwork;
mod reads;
mod rig;
mod searches;
mod streams;
mod stub;
mod subscribers;
mod usage;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use cases::Case;
use rig::Engine;

/// Prints one JSON line for each case and engine, with the median of each figure over the runs.
#[derive(Parser)]
#[command(name = "./dev bench", bin_name = "./dev bench")]
struct Args {
    /// [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    cases: Vec<Case>,
    /// The peers run only flat, paced, slow and files [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    engines: Vec<Engine>,
    /// [default: 3, and 1 for reads, deca, searches and soak]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// Multiplies every count of jobs and every duration
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The opco-relay to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_opco-relay"), hide_default_value = true)]
    binary: PathBuf,
    /// A dossier to send in place of samples/dossier.json
    #[arg(long, value_name = "FILE")]
    dossier: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }
}

type Figures = Vec<(String, f64)>;

fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

fn line(case: Case, engine: Engine, figures: &Figures) -> String {
    let field = |(name, value): &(String, f64)| {
        format!(r#", "{name}": {}"#, serde_json::json!((value * 100.0).round() / 100.0))
    };
    let fields: String = figures.iter().map(field).collect();
    format!(r#"{{"case": "{}", "engine": "{}"{fields}}}"#, name(&case), name(&engine))
}

async fn compare(args: &Args, case: Case) -> Result<()> {
    let engines = chosen_or_all(&args.engines).iter().filter(|&&engine| case.runs_on(engine));
    let mut results: Vec<(Engine, Vec<Figures>)> = engines.map(|&engine| (engine, Vec::new())).collect();
    // The engines alternate, so that a slow spell of the machine does not fall on one of them.
    for run in 1..=args.runs.unwrap_or(case.default_runs()) {
        for (engine, runs) in &mut results {
            let measured = case.measure(args, *engine).await;
            let measured = measured.with_context(|| format!("{} on {}", name(&case), name(engine)))?;
            eprintln!("run {run}: {}", line(case, *engine, &measured));
            runs.push(measured);
        }
    }
    for (engine, runs) in results {
        let median = |at: usize| quantile(runs.iter().map(|run| run[at].1).collect(), 0.5);
        let medians = runs[0].iter().enumerate().map(|(at, (name, _))| (name.clone(), median(at)));
        println!("{}", line(case, engine, &medians.collect()));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    if !args.bench {
        return Ok(());
    }
    ensure!(args.scale > 0.0 && args.scale <= 10.0, "--scale must be above 0 and at most 10");
    args.binary = args.binary.canonicalize().with_context(|| format!("no {}", args.binary.display()))?;
    // The slow case holds 2,048 calls open. The services inherit the limit.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    for &case in chosen_or_all(&args.cases) {
        // Dropping the case removes its folder, which can hold gigabytes.
        tokio::select! {
            compared = compare(&args, case) => compared?,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    }
    Ok(())
}
