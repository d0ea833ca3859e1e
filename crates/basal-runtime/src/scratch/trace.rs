//! What a trial saw.

use basal_core::{Json, RunState};
use serde::{Deserialize, Serialize};

use super::Bounds;
use super::capture::CAPTURED;
use crate::views::{CallView, ErrorView, RunView};

#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub runs: Vec<TracedRun>,
    /// Real runs would have gone further.
    pub partial: bool,
    /// The first reason why something was not run to its end.
    pub cut_short: Option<String>,
    /// For a test case: the keys that it expects, as the run left them.
    pub kv: std::collections::BTreeMap<String, Json>,
}

impl Trace {
    pub(crate) fn cut_short(&mut self, why: &str) {
        self.partial = true;
        self.cut_short.get_or_insert_with(|| why.to_owned());
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TracedRun {
    pub trigger: Json,
    pub state: RunState,
    pub result: Option<Json>,
    pub error: Option<ErrorView>,
    pub logs: Vec<String>,
    pub calls: Vec<CallView>,
    /// It had a call captured, or did not end.
    pub partial: bool,
}

impl TracedRun {
    pub(super) fn of(run: RunView, bounds: Bounds) -> TracedRun {
        let mut cutter = Cutter { each: bounds.value_bytes, left: bounds.trace_bytes };
        let (mut calls, mut logs) = (run.calls.unwrap_or_default(), run.logs.unwrap_or_default());
        let mut errors = calls.iter().filter_map(|call| call.error.as_ref());
        let partial = errors.any(|error| error.code == CAPTURED) || !run.state.has_ended();
        let (mut trigger, mut result) = (run.trigger.unwrap_or_else(Json::null), run.result);
        let mut error = run.error;
        [&mut trigger].into_iter().chain(&mut result).for_each(|value| cutter.value(value));
        error.iter_mut().for_each(|error| cutter.text(&mut error.message));
        for call in &mut calls {
            cutter.text(&mut call.op);
            cutter.value(&mut call.args);
            call.result.iter_mut().for_each(|value| cutter.value(value));
            call.error.iter_mut().for_each(|error| cutter.text(&mut error.message));
        }
        let kept = bounds.calls_per_run as usize;
        if logs.len() > kept {
            let more = format!("… and {} more lines", logs.len() - kept);
            logs.splice(kept.., [more]);
        }
        logs.iter_mut().for_each(|line| cutter.text(line));
        TracedRun { trigger, state: run.state, result, error, logs, calls, partial }
    }
}

/// Cuts long values, and cuts them shorter once a run has had its room.
struct Cutter {
    each: usize,
    left: usize,
}

impl Cutter {
    const SHORTEST: usize = 128;

    fn cut(&mut self, text: &str) -> Option<String> {
        let room = self.each.min(self.left).max(Self::SHORTEST);
        self.left = self.left.saturating_sub(room.min(text.len()));
        (text.len() > room).then(|| format!("{}…", &text[..text.floor_char_boundary(room)]))
    }

    fn text(&mut self, text: &mut String) {
        if let Some(start) = self.cut(text) {
            *text = start;
        }
    }

    /// A value that is cut becomes the start of its JSON, as a string.
    fn value(&mut self, value: &mut Json) {
        if let Some(start) = self.cut(value.text()) {
            *value = Json::of(&start);
        }
    }
}
