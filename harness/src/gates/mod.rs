//! The table of gates. A gate's file only measures; its row says what is good enough.

mod console;
mod crash;
mod fleet;
mod lint;
mod local_paths;
mod mcp;
mod mutant_names;
mod mutants;
mod proofs;
mod sim;
mod targets;
mod test;

use serde_json::{Value, json};

use crate::contract::Direction::{Higher, Lower};
use crate::contract::Mode::{Cap, Ratchet, Report};
use crate::contract::{Envelope, Metric, SCHEMA_VERSION, TARGETS};
use crate::scope::Scope;
use crate::tools::{
    CC, CHROMIUM, CLIPPY, GIT, MACHETE, MUTANTS, NATS, NPM, RUSTFMT, SHELLCHECK, Tool,
};

pub struct Gate {
    pub name: &'static str,
    pub measure: fn(&Scope) -> anyhow::Result<Envelope>,
    /// What it checks, one a line.
    pub list: Option<fn() -> anyhow::Result<String>>,
    pub needs: &'static [Tool],
    /// In seconds, with room for a cold build on two cores.
    pub timeout: u64,
    pub blocks: bool,
    pub metrics: &'static [Metric],
}

pub const GATES: &[Gate] = &[
    Gate {
        name: "lint",
        measure: lint::measure,
        list: None,
        needs: &[CC, GIT, NPM, RUSTFMT, CLIPPY, MACHETE, SHELLCHECK],
        timeout: 900,
        blocks: true,
        metrics: &[
            Metric::none("unformatted"),
            Metric::none("clippy"),
            Metric::none("examples"),
            Metric::none("mcp_scripts"),
            Metric::none("console_scripts"),
            Metric::none("bench_scripts"),
            Metric::none("bench_python"),
            Metric::none("shell_scripts"),
            Metric::none("licences"),
            Metric::none("unused_dependencies"),
            Metric::none("outside_dependencies"),
            Metric::none("local_paths"),
        ],
    },
    Gate {
        name: "test",
        measure: test::measure,
        list: None,
        needs: &[CC, GIT],
        timeout: 1200,
        blocks: true,
        metrics: &[
            Metric::none("failed"),
            Metric::count("passed", Higher, Ratchet),
            Metric::count("ignored", Lower, Ratchet),
        ],
    },
    Gate {
        name: "targets",
        measure: targets::measure,
        list: None,
        needs: &[CC],
        timeout: 1500,
        blocks: true,
        metrics: &[Metric::none("clippy"), Metric::count("targets", Higher, Cap(3))],
    },
    Gate {
        name: "mcp",
        measure: mcp::measure,
        list: None,
        needs: &[CC, NPM],
        timeout: 900,
        blocks: true,
        metrics: &[
            Metric::none("failures"),
            Metric::count("checks", Higher, Cap(28)),
            Metric::count("scenarios", Higher, Cap(5)),
        ],
    },
    Gate {
        name: "console",
        measure: console::measure,
        list: None,
        needs: &[CC, NPM, CHROMIUM],
        timeout: 900,
        blocks: true,
        metrics: &[Metric::none("failures"), Metric::count("checks", Higher, Cap(7))],
    },
    Gate {
        name: "fleet",
        measure: fleet::measure,
        list: None,
        needs: &[CC, NATS],
        timeout: 900,
        blocks: true,
        metrics: &[
            Metric::none("failures"),
            Metric::count("cuts", Higher, Cap(24)),
            Metric::count("styles", Higher, Cap(12)),
            Metric::count("programs", Higher, Cap(4)),
            Metric::count("conformance", Higher, Cap(28)),
            Metric::count("events", Higher, Cap(1500)),
        ],
    },
    Gate {
        name: "sim",
        measure: sim::measure,
        list: None,
        needs: &[CC],
        timeout: 1200,
        blocks: true,
        metrics: &[
            Metric::none("violations"),
            Metric::none("shortfalls"),
            Metric::count("seeds", Higher, Cap(1000)),
            Metric::count("marks", Higher, Ratchet),
            Metric::count("faults", Higher, Ratchet),
            Metric::count("recoveries", Higher, Report),
            Metric::seconds("seconds"),
        ],
    },
    Gate {
        name: "crash",
        measure: crash::measure,
        list: None,
        needs: &[CC],
        timeout: 900,
        blocks: true,
        // Real timing changes how operations are batched, so the cuts have floors and no ratchet.
        metrics: &[
            Metric::none("violations"),
            Metric::none("missed"),
            Metric::none("failures"),
            Metric::count("cuts", Higher, Cap(200)),
            Metric::count("parent_cuts", Higher, Cap(1)),
            Metric::count("worker_cuts", Higher, Cap(1)),
        ],
    },
    Gate {
        name: "proofs",
        measure: proofs::measure,
        list: Some(proofs::list),
        needs: &[CC, GIT],
        timeout: 1200,
        blocks: true,
        metrics: &[
            Metric::none("survived"),
            Metric::none("invalid"),
            Metric::count("proofs", Higher, Ratchet),
            Metric::count("caught", Higher, Report),
        ],
    },
    Gate {
        name: "mutants",
        measure: mutants::measure,
        list: None,
        needs: &[CC, GIT, MUTANTS],
        timeout: 1500,
        blocks: true,
        metrics: &[
            Metric::none("survived"),
            Metric::count("survived_elsewhere", Lower, Report),
            Metric::count("caught", Higher, Report),
            Metric::count("hung", Lower, Report),
            Metric::count("unviable", Lower, Report),
        ],
    },
];

impl Gate {
    pub fn command(&self) -> [&str; 3] {
        ["cargo", "gate", self.name]
    }
}

pub fn manifest() -> Value {
    let row = |gate @ Gate { name, timeout, blocks, metrics, .. }: &Gate| {
        json!({
            "name": name, "command": gate.command(), "timeout": timeout, "blocks": blocks,
            "metrics": metrics,
        })
    };
    let gates: Vec<_> = GATES.iter().map(row).collect();
    json!({"schema_version": SCHEMA_VERSION, "project": "basal", "targets": TARGETS, "gates": gates})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Baseline;

    #[test]
    fn the_manifest_gives_a_cap_only_where_there_is_one() {
        let expected = json!({
            "name": "test", "command": ["cargo", "gate", "test"], "timeout": 1200, "blocks": true,
            "metrics": [
                {"name": "failed", "type": "count", "direction": "lower", "mode": "cap", "cap": 0},
                {"name": "passed", "type": "count", "direction": "higher", "mode": "ratchet"},
                {"name": "ignored", "type": "count", "direction": "lower", "mode": "ratchet"},
            ],
        });
        assert_eq!(manifest()["gates"][1], expected);
    }

    /// A ratchet with no baseline, as after a rename, would hold nothing.
    #[test]
    fn the_baseline_holds_every_ratchet_and_nothing_else() {
        let baseline: Baseline = serde_json::from_str(include_str!("../../baseline.json")).unwrap();
        let ratchets = |gate: &'static Gate| {
            gate.metrics.iter().filter(|it| it.mode == Ratchet).map(|it| (gate.name, it.name))
        };
        let mut expected: Vec<_> = GATES.iter().flat_map(ratchets).collect();
        expected.sort();
        for target in TARGETS {
            let gates = baseline[*target].iter();
            let held = gates.flat_map(|(gate, best)| best.keys().map(|name| (&**gate, &**name)));
            assert_eq!(held.collect::<Vec<_>>(), expected);
        }
    }
}
