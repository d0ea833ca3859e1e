//! What a person is shown: one execution as text or a page, and a campaign's summary.

mod timeline;

use std::fmt::{self, Display, Formatter};

use maud::{DOCTYPE, PreEscaped, html};
use strum::VariantArray;

use crate::campaign::Summary;
use crate::history::Event;
use crate::oracle::{Invariant, Violation, judge};
use crate::world::PLACES;
use crate::{Plan, execute};
use timeline::{Lane, Line, readable};

/// The text report shows this much of the way to a violation. The page shows all of it.
const TEXT_LINES: usize = 60;

const STYLE: &str = "
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 2rem }
pre, td { font: 12px ui-monospace, monospace }
pre { padding: 1rem; overflow: auto; background: #8882 }
table { border-collapse: collapse; table-layout: fixed; width: 100% }
th { position: sticky; top: 0; padding: .5rem; background: Canvas; text-align: left }
th:first-child { width: 6rem }
td { padding: 2px .5rem; border-left: 1px solid #8886; vertical-align: top; overflow-wrap: anywhere }
td:not(:empty, :first-child) { background: #8882 }
tr.fault { background: #fa04 }
tr.blamed { background: #f005; font-weight: bold }
";

/// One plan, executed and judged.
pub struct Report {
    pub plan: Plan,
    pub history: Vec<Event>,
    pub violation: Option<Violation>,
    /// The command that executes the plan again.
    pub replay: String,
}

impl Report {
    /// Of the plan's violations, it is about the one of `invariant` if there is one, else the first.
    pub fn new(plan: Plan, invariant: Option<Invariant>, replay: String) -> Report {
        let history = execute(&plan).history;
        let violations = judge(&history).into_iter();
        let violation = violations.min_by_key(|it| Some(it.invariant) != invariant);
        Report { plan, history, violation, replay }
    }

    /// Every event, a line each.
    pub fn trace(&self) -> impl Iterator<Item = String> {
        self.history.iter().map(|event| Line::of(event).to_string())
    }

    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            meta charset="utf-8";
            title { (self.title()) }
            style { (PreEscaped(STYLE)) }
            h1 { (self.title()) }
            @if let Some(violation) = &self.violation {
                p { (violation.invariant.promise()) }
                p { a href="#blamed" { (violation.message) } }
            }
            pre { (self.replay) }
            h2 { "Plan" }
            pre { (self.plan.to_text()) }
            @for flow in &self.plan.flows {
                h2 { "Script of " (flow.name()) }
                pre { (flow.source(PLACES)) }
            }
            h2 { "Timeline" }
            table {
                tr { th { "seconds" } @for lane in Lane::VARIANTS { th { (lane) } } }
                @for line in self.lines() {
                    tr.fault[line.is_fault].blamed[line.is_blamed] id=[line.is_blamed.then_some("blamed")] {
                        td { (line.time()) }
                        @for lane in Lane::VARIANTS { td { @if *lane == line.lane { (line.text) } } }
                    }
                }
            }
        };
        page.into_string()
    }

    fn title(&self) -> String {
        match &self.violation {
            Some(Violation { invariant, .. }) => {
                format!("Invariant {} ({invariant}) is broken", invariant.number())
            }
            None => "No invariant is broken".to_owned(),
        }
    }

    fn lines(&self) -> Vec<Line> {
        readable(&self.history, self.violation.as_ref().map(|violation| violation.event))
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}.", self.title())?;
        let Some(violation) = &self.violation else { return Ok(()) };
        writeln!(
            out,
            "  promise: {}\n  seen:    {}",
            violation.invariant.promise(),
            violation.message
        )?;
        write!(out, "\nPlan:\n{}", self.plan.to_text())?;
        for flow in &self.plan.flows {
            write!(out, "\nScript of {}:\n{}", flow.name(), flow.source(PLACES))?;
        }
        let lines = self.lines();
        let (earlier, shown) = lines.split_at(lines.len().saturating_sub(TEXT_LINES));
        writeln!(out, "\nTimeline, in seconds:")?;
        if !earlier.is_empty() {
            earlier
                .iter()
                .filter(|line| line.is_fault)
                .try_for_each(|line| writeln!(out, "{line}"))?;
            writeln!(
                out,
                "  … only faults are shown before here; --html and --trace have the rest"
            )?;
        }
        shown.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        writeln!(out, "\nReplay it with: {}", self.replay)
    }
}

impl Summary {
    /// How often each fault struck, and how many plans reached each mark.
    pub fn table(&self) -> String {
        let cell = |name: &str, count: &u64| format!("{name:<34}{count:>8}");
        let mut faults = self.faults.iter().map(|(name, count)| cell(name, count));
        let mut marks = self.marks.iter().map(|(name, count)| cell(name, count));
        let mut table =
            format!("{:<34}{:>8}    {:<34}{:>8}\n", "mark", "plans", "fault", "strikes");
        for _ in 0..self.faults.len().max(self.marks.len()) {
            let (mark, fault) =
                (marks.next().unwrap_or_default(), faults.next().unwrap_or_default());
            table += format!("{mark:<42}    {fault}").trim_end();
            table.push('\n');
        }
        table
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Summary {
            seeds, violations, recoveries, effects, runs_finished, seconds, digest, ..
        } = self;
        let rate = *recoveries as f64 / self.core_seconds.max(f64::EPSILON);
        writeln!(
            out,
            "{seeds} plans, {violations} violations, {recoveries} recoveries, {effects} effects, \
             {runs_finished} runs finished"
        )?;
        write!(out, "{seconds:.1} s, {rate:.0} recoveries a core-second, digest {digest:032x}")
    }
}
