//! The JSON that an orchestrator reads: the manifest's rows, and a gate's envelope.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

pub const SCHEMA_VERSION: u32 = 1;
pub const TARGETS: &[&str] = &["linux-x86_64"];

/// A gate exits with this when a program that it needs is missing, as a shell would.
pub const CANNOT_START: u8 = 127;

pub fn target() -> String {
    format!("{OS}-{ARCH}")
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Metric {
    pub name: &'static str,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub direction: Direction,
    #[serde(flatten)]
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Count,
    Seconds,
}

/// Which way is better.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Lower,
    Higher,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "mode", content = "cap")]
pub enum Mode {
    /// No worse than this.
    Cap(u64),
    /// No worse than the baseline.
    Ratchet,
    Report,
}

impl Direction {
    pub fn is_worse(self, value: u64, than: u64) -> bool {
        match self {
            Direction::Lower => value > than,
            Direction::Higher => value < than,
        }
    }
}

impl Metric {
    pub const fn count(name: &'static str, direction: Direction, mode: Mode) -> Metric {
        Metric { name, kind: Kind::Count, direction, mode }
    }

    /// A count of things of which there must be none.
    pub const fn none(name: &'static str) -> Metric {
        Metric::count(name, Direction::Lower, Mode::Cap(0))
    }

    /// A timing depends on the machine, so it is only ever reported.
    pub const fn seconds(name: &'static str) -> Metric {
        Metric { name, kind: Kind::Seconds, direction: Direction::Lower, mode: Mode::Report }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub schema_version: u32,
    pub target: String,
    pub metrics: BTreeMap<String, Number>,
    /// What stands behind the numbers, such as the names of the tests that failed.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Why only a part was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete_reason: Option<String>,
}

impl Envelope {
    pub fn new() -> Envelope {
        Envelope {
            schema_version: SCHEMA_VERSION,
            target: target(),
            metrics: BTreeMap::new(),
            groups: BTreeMap::new(),
            incomplete_reason: None,
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Number>) {
        self.metrics.insert(name.into(), value.into());
    }

    /// Takes numbers from another program's report, under the same names.
    pub fn copy(&mut self, report: &Value, names: &[&str]) -> anyhow::Result<()> {
        for name in names {
            let number = report[name].as_number();
            self.set(name, number.with_context(|| format!("the report has no `{name}`"))?.clone());
        }
        Ok(())
    }

    pub fn group(&mut self, name: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.groups.insert(name.into(), items);
        }
    }

    /// A count, with the things counted as its group.
    pub fn list(&mut self, name: &str, items: Vec<String>) {
        self.set(name, items.len());
        self.group(name, items);
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.metrics.get(name)?.as_u64()
    }

    /// Accepts one object with exactly the declared metrics.
    pub fn parse(text: &[u8], declared: &[Metric]) -> anyhow::Result<Envelope> {
        let it: Envelope = serde_json::from_slice(text).context("stdout is not one envelope")?;
        ensure!(it.schema_version == SCHEMA_VERSION, "its schema is {}", it.schema_version);
        ensure!(it.target == target(), "it measured {}, not {}", it.target, target());
        for Metric { name, kind, .. } in declared {
            ensure!(it.metrics.contains_key(*name), "`{name}` is missing");
            ensure!(*kind != Kind::Count || it.count(name).is_some(), "`{name}` is not a count");
        }
        for name in it.metrics.keys() {
            ensure!(declared.iter().any(|it| it.name == name), "`{name}` is not in the manifest");
        }
        Ok(it)
    }
}
