//! Running a gate's command, and telling apart the five ways in which that can end.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::contract::{CANNOT_START, Envelope, Metric};

#[derive(Debug)]
pub enum Outcome {
    Measured(Envelope),
    TimedOut,
    CouldNotStart(String),
    Died(ExitStatus),
    BrokeContract(String),
}

/// The gate is in a process group of its own, so Ctrl-C reaches it only through `stop`.
pub fn run(
    command: &mut Command,
    timeout: Duration,
    declared: &[Metric],
    stop: &AtomicBool,
) -> anyhow::Result<Outcome> {
    // Not a pipe, which a process left behind could hold open.
    let stdout = tempfile::NamedTempFile::new()?;
    command.stdin(Stdio::null()).stdout(stdout.reopen()?).process_group(0);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(Outcome::CouldNotStart(error.to_string())),
    };
    let began = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if stop.load(Ordering::Relaxed) {
            end(&mut child)?;
            anyhow::bail!("interrupted");
        }
        if began.elapsed() > timeout {
            end(&mut child)?;
            return Ok(Outcome::TimedOut);
        }
        sleep(Duration::from_millis(20));
    };
    Ok(match status.code() {
        Some(0) => match Envelope::parse(&fs::read(stdout.path())?, declared) {
            Ok(envelope) => Outcome::Measured(envelope),
            Err(error) => Outcome::BrokeContract(format!("{error:#}")),
        },
        Some(code) if code == i32::from(CANNOT_START) => {
            Outcome::CouldNotStart("a program that it needs is missing".into())
        }
        _ => Outcome::Died(status),
    })
}

/// Asks first, so that a tool can end the process groups that it made.
fn end(child: &mut Child) -> std::io::Result<ExitStatus> {
    let group = Pid::from_child(child);
    let _ = kill_process_group(group, Signal::TERM);
    sleep(Duration::from_millis(500));
    let _ = kill_process_group(group, Signal::KILL);
    child.wait()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(command: &mut Command, timeout: Duration) -> Outcome {
        run(command, timeout, &[Metric::none("bad")], &AtomicBool::new(false)).unwrap()
    }

    fn shell(script: &str) -> Outcome {
        outcome(Command::new("sh").args(["-c", script]), Duration::from_secs(60))
    }

    fn printing() -> String {
        let mut envelope = Envelope::new();
        envelope.set("bad", 3);
        format!("echo '{}'", serde_json::to_string(&envelope).unwrap())
    }

    #[test]
    fn a_bad_number_is_still_measured() {
        assert!(matches!(shell(&printing()), Outcome::Measured(it) if it.count("bad") == Some(3)));
    }

    #[test]
    fn a_gate_that_times_out_is_ended_with_its_children() {
        // The pipe ends only when every process that holds it has.
        let (reader, writer) = std::io::pipe().unwrap();
        let script = "trap '' TERM; (sleep 20; echo outlived >&2) & wait";
        let timeout = Duration::from_millis(200);
        let outcome = outcome(Command::new("sh").args(["-c", script]).stderr(writer), timeout);
        assert!(matches!(outcome, Outcome::TimedOut));
        assert_eq!(std::io::read_to_string(reader).unwrap(), "");
    }

    #[test]
    fn a_missing_command_or_tool_could_not_start() {
        let missing = outcome(&mut Command::new("./no-such-gate"), Duration::from_secs(60));
        assert!(matches!(missing, Outcome::CouldNotStart(_)));
        assert!(matches!(shell("exit 127"), Outcome::CouldNotStart(_)));
    }

    #[test]
    fn a_gate_that_fails_has_died_whatever_it_printed() {
        for end in ["exit 1", "kill -9 $$"] {
            assert!(matches!(shell(&format!("{}; {end}", printing())), Outcome::Died(_)), "{end}");
        }
    }

    #[test]
    fn anything_but_one_envelope_of_the_declared_metrics_breaks_the_contract() {
        let good = printing();
        for script in [
            "true".into(),
            format!("echo progress; {good}"),
            format!("{good}; {good}"),
            good.replace(r#"version":1"#, r#"version":2"#),
            good.replace(&crate::contract::target(), "other"),
            good.replace(r#""bad":3"#, ""),
            good.replace(":3", ":-3"),
            good.replace(":3", ":0.5"),
            good.replace(":3", r#":3,"extra":0"#),
        ] {
            assert!(matches!(shell(&script), Outcome::BrokeContract(_)), "{script}");
        }
    }
}
