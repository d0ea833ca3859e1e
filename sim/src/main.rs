//! `cargo sim`.

use std::error::Error;
use std::fmt::Display;
use std::fs;
use std::io::{Write, stdout};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use basal_sim::campaign::{Campaign, Summary};
use basal_sim::cuts::Cuts;
use basal_sim::report::Report;
use basal_sim::{Plan, generate, shrink};
use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs basal among simulated faults, and checks its promises. With no option, explores seeds 0..1000.
///
/// Exits with 1 if an invariant is broken or the campaign proves too little, and with 2 on bad usage.
#[derive(Parser)]
#[command(name = "cargo sim", bin_name = "cargo sim")]
struct Options {
    /// Explore a range of seeds, such as 0..1000
    #[arg(long, value_name = "A..B", value_parser = range, conflicts_with_all = ["one", "cuts"])]
    seeds: Option<Range<u64>>,
    /// Explore for this long, such as 10m: within --seeds, or from a random seed on
    #[arg(long = "for", value_name = "TIME", value_parser = duration, conflicts_with_all = ["one", "cuts"])]
    limit: Option<Duration>,
    /// Cut the scenarios at every seam operation, or at every pair of them
    #[arg(long, num_args = 0..=1, default_missing_value = "singles", conflicts_with = "one")]
    cuts: Option<Depth>,
    /// Execute one seed
    #[arg(long, value_name = "N", group = "one")]
    seed: Option<u64>,
    /// Execute one plan file, and do not shrink it
    #[arg(long, value_name = "FILE", group = "one")]
    plan: Option<PathBuf>,
    /// Print every event
    #[arg(long, requires = "one", conflicts_with = "json")]
    trace: bool,
    /// Compare the events with a saved --trace, and show the first that differs
    #[arg(long, value_name = "FILE", requires = "one")]
    against: Option<PathBuf>,
    /// Draw the timeline of the one plan, or of the first failure, as a page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Where a shrunk plan is saved
    #[arg(long, value_name = "DIR", default_value = "target/sim-failures")]
    out: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Name a failing seed, and do not shrink it
    #[arg(long)]
    no_shrink: bool,
    /// Threads to use [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Depth {
    Singles,
    Pairs,
}

fn range(text: &str) -> std::result::Result<Range<u64>, &'static str> {
    let ends = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    ends.filter(|range| !range.is_empty()).ok_or("write two rising numbers, such as 0..1000")
}

fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    let ms = basal_core::duration::parse(text);
    ms.ok().map(Duration::from_millis).ok_or("write a whole number and one of s m h d, such as 10m")
}

/// Where a campaign's plans come from.
enum Source {
    Seeds,
    Cuts(Cuts),
    File(Plan),
}

impl Source {
    fn plan(&self, number: u64) -> Plan {
        match self {
            Source::Seeds => generate(number),
            Source::Cuts(cuts) => cuts.plan(number),
            Source::File(plan) => plan.clone(),
        }
    }
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(options: &Options) -> Result<bool> {
    let (source, numbers) = choose(options)?;
    let summary = explore(options, &source, numbers.clone());
    let mut shortfalls = match source {
        Source::Seeds => summary.shortfalls(),
        Source::Cuts(_) if summary.unstruck > 0 => {
            vec![format!("{} cuts did not land", summary.unstruck)]
        }
        _ => Vec::new(),
    };

    let mut report = None;
    let one = options.seed.map(|seed| format!("--seed {seed}"));
    let one = one.or(options.plan.as_ref().map(|path| format!("--plan {}", path.display())));
    if let Some(one) = &one {
        let whole =
            Report::new(source.plan(numbers.start), None, format!("cargo sim {one} --trace"));
        if options.trace {
            print(whole.trace());
        }
        if let Some(path) = &options.against {
            shortfalls.extend(first_difference(&read(path)?, &whole));
        }
        report = Some(whole);
    }
    if let Some((number, violation)) =
        summary.failures.first_key_value().filter(|_| options.plan.is_none() && !options.no_shrink)
    {
        let name = format!("{}-{number}", if options.cuts.is_some() { "cut" } else { "seed" });
        eprintln!("Shrinking {name}, which breaks `{}`…", violation.invariant);
        let plan = shrink(&source.plan(*number), violation.invariant);
        let path = options.out.join(name).with_extension("json");
        write(&path, &plan.to_text())?;
        let replay = format!("cargo sim --plan {} --trace", path.display());
        report = Some(Report::new(plan, Some(violation.invariant), replay));
    }
    if let Some(report) = report {
        if report.violation.is_some() {
            eprintln!("{report}");
        }
        if let Some(path) = &options.html {
            write(path, &report.html())?;
        }
    }

    shortfalls.iter().for_each(|shortfall| eprintln!("Failed: {shortfall}"));
    if options.json {
        let mut json = json!(summary);
        json["shortfalls"] = json!(shortfalls);
        print([json]);
    } else if options.trace {
        eprintln!("{summary}");
    } else {
        let table = if one.is_some() { String::new() } else { summary.table() + "\n" };
        print([format!("{table}{summary}")]);
    }
    Ok(summary.violations == 0 && shortfalls.is_empty())
}

fn choose(options: &Options) -> Result<(Source, Range<u64>)> {
    if let Some(path) = &options.plan {
        let plan = serde_json::from_str(&read(path)?);
        let plan = plan.map_err(|error| format!("{} is not a plan: {error}", path.display()))?;
        return Ok((Source::File(plan), 0..1));
    }
    if let Some(depth) = options.cuts {
        let cuts = match depth {
            Depth::Singles => Cuts::singles(),
            Depth::Pairs => Cuts::pairs(),
        };
        let numbers = 0..cuts.count();
        return Ok((Source::Cuts(cuts), numbers));
    }
    let seeds = match (options.seed, options.seeds.clone(), options.limit) {
        (Some(seed), ..) => seed..seed.checked_add(1).ok_or("the seed is too large")?,
        (_, Some(seeds), _) => seeds,
        (_, _, Some(_)) => {
            let first = fastrand::u64(..1 << 40);
            eprintln!("Exploring from seed {first}.");
            first..u64::MAX
        }
        _ => 0..1000,
    };
    Ok((Source::Seeds, seeds))
}

fn explore(options: &Options, source: &Source, numbers: Range<u64>) -> Summary {
    let length = options.limit.map_or(numbers.end - numbers.start, |limit| limit.as_secs());
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {eta} left  {msg}");
    let bar = ProgressBar::new(length).with_style(style.expect("the template is well formed"));
    let mut campaign = Campaign { limit: options.limit, ..Campaign::of(numbers) };
    campaign.threads = options.jobs.unwrap_or(campaign.threads);
    let summary = campaign.run(
        |number| source.plan(number),
        |Summary { seeds, recoveries, violations, .. }| {
            bar.set_position(options.limit.map_or(*seeds, |_| bar.elapsed().as_secs()));
            bar.set_message(format!(
                "{seeds} plans, {recoveries} recoveries, {violations} violations"
            ));
        },
    );
    bar.finish_and_clear();
    summary
}

fn first_difference(saved: &str, report: &Report) -> Option<String> {
    let (mut saved, mut trace) = (saved.lines(), report.trace());
    for event in 0.. {
        let (was, is) = (saved.next(), trace.next());
        if was != is.as_deref() {
            let (was, is) = (was.unwrap_or("(the end)"), is.as_deref().unwrap_or("(the end)"));
            return Some(format!("event {event} differs\n  saved: {was}\n  now:   {is}"));
        }
        was?;
    }
    None
}

/// A reader such as `head` may leave early, and the exit status still tells the result.
fn print(lines: impl IntoIterator<Item = impl Display>) {
    let mut out = stdout().lock();
    let _ = lines.into_iter().try_for_each(|line| writeln!(out, "{line}"));
}

fn read(path: &Path) -> Result<String> {
    Ok(fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn write(path: &Path, text: &str) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    Ok(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}
