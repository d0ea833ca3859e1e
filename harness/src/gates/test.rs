//! `cargo test --workspace`, counted.

use std::{env, fs};

use anyhow::{Context, ensure};
use regex_lite::Regex;

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{attempt, command};

/// Names the saved stdout of a run that has just been made, which is then counted and not repeated.
const LOG: &str = "GATE_TEST_LOG";

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    if let Some(path) = env::var_os(LOG) {
        let mut envelope = count(&fs::read_to_string(path).context(LOG)?)?;
        envelope.group("source", vec![format!("the run saved in {LOG}")]);
        return Ok(envelope);
    }
    let (is_ok, printed) = attempt(&mut command("cargo test --workspace --no-fail-fast"))?;
    if !is_ok {
        eprint!("{printed}");
    }
    let envelope = count(&printed)?;
    ensure!(is_ok || envelope.count("failed") > Some(0), "cargo test failed, though no test did");
    Ok(envelope)
}

fn count(printed: &str) -> anyhow::Result<Envelope> {
    let result = Regex::new(r"(?m)^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored")?;
    let results: Vec<_> = result.captures_iter(printed).collect();
    let started = Regex::new(r"(?m)^running \d+ tests?$")?.find_iter(printed).count();
    ensure!(started > 0, "no test ran");
    ensure!(started <= results.len(), "a test program ended without a result");

    let mut envelope = Envelope::new();
    for (column, name) in (1..).zip(["passed", "failed", "ignored"]) {
        let counts = results.iter().map(|result| result[column].parse::<u64>());
        envelope.set(name, counts.sum::<Result<u64, _>>()?);
    }
    let failed = |line| str::strip_prefix(line, "test ")?.strip_suffix(" ... FAILED");
    envelope.group("failed", printed.lines().filter_map(failed).map(Into::into).collect());
    Ok(envelope)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = "running 3 tests\ntest a::b ... FAILED\n\
        test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured\n\
        running 1 test\ntest result: ok. 1 passed; 0 failed; 0 ignored; 0 measured\n";

    #[test]
    fn the_results_of_all_programs_are_added() {
        let envelope = count(PRINTED).unwrap();
        let counts = ["passed", "failed", "ignored"].map(|name| envelope.count(name).unwrap());
        assert_eq!(counts, [2, 1, 1]);
        assert_eq!(envelope.groups["failed"], ["a::b"]);
    }

    #[test]
    fn a_run_that_was_cut_short_is_not_counted() {
        assert!(count("").is_err());
        assert!(count(&format!("{PRINTED}running 2 tests\n")).is_err());
    }
}
