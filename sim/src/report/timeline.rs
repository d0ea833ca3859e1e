//! A history in words.

use serde_json::Value;
use strum::{Display, VariantArray};

use crate::Fault;
use crate::history::{DiskOp, Event, File, Frame, Observation, Stop};

/// A readable timeline keeps this many characters of a line.
const LINE_CHARACTERS: usize = 150;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Lane {
    Operator,
    Parent,
    Disk,
    Workers,
    Hosts,
}

pub struct Line {
    pub at_ms: u64,
    pub lane: Lane,
    pub text: String,
    pub is_fault: bool,
    /// The violation shows here.
    pub is_blamed: bool,
}

impl Line {
    pub fn of(event: &Event) -> Line {
        let (lane, text) = describe(&event.what);
        let is_fault = matches!(event.what, Observation::Fault { .. });
        Line { at_ms: event.at_ms, lane, text, is_fault, is_blamed: false }
    }

    pub fn time(&self) -> String {
        format!("{}.{:03}", self.at_ms / 1000, self.at_ms % 1000)
    }
}

impl std::fmt::Display for Line {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let sign = if self.is_blamed {
            ">>"
        } else if self.is_fault {
            "!!"
        } else {
            ""
        };
        write!(formatter, "{sign:2}{:>10}  {:8}  {}", self.time(), self.lane, self.text)
    }
}

/// The history up to the blamed event, with one line for a stretch of disk work or of repeats.
pub fn readable(history: &[Event], blamed: Option<usize>) -> Vec<Line> {
    let history = &history[..blamed.map_or(history.len(), |blamed| blamed + 1)];
    let is_disk = |event: &Event| matches!(event.what, Observation::Disk { .. });
    let stretches =
        history.chunk_by(|one, next| is_disk(one) && is_disk(next) || one.what == next.what);
    let mut lines: Vec<Line> = stretches
        .map(|events| {
            let mut line = Line::of(&events[0]);
            if is_disk(&events[0]) {
                let words: Vec<String> = events.iter().map(disk_words).collect();
                let runs = words.chunk_by(|one, next| one == next).map(|same| same[0].as_str());
                line.text = runs.collect::<Vec<_>>().join(", ");
            } else if events.len() > 1 {
                line.text += &format!(", {} times", events.len());
            }
            if let Some((end, _)) = line.text.char_indices().nth(LINE_CHARACTERS) {
                line.text.replace_range(end.., "…");
            }
            line
        })
        .collect();
    lines.last_mut().into_iter().for_each(|last| last.is_blamed = blamed.is_some());
    lines
}

fn disk_words(event: &Event) -> String {
    let Observation::Disk { op, file } = event.what else { return String::new() };
    let verb = match op {
        DiskOp::Write { .. } => "write",
        DiskOp::Sync => "sync",
        DiskOp::Truncate { .. } => "truncate",
        DiskOp::Delete => "delete",
    };
    let file = match file {
        File::Database => "database",
        File::Log => "log",
        File::Rollback => "rollback journal",
        File::Position => "position",
    };
    format!("{verb} {file}")
}

fn lane_of(fault: Fault) -> Lane {
    use crate::Point::{Call, Query, Read, Spawn, Sync, Write};
    match (fault, fault.points()[0]) {
        (
            Fault::DiskFull
            | Fault::FlipByte
            | Fault::LogLost
            | Fault::DatabaseReplaced
            | Fault::HomeRolledBack,
            _,
        )
        | (_, Sync | Write | Read) => Lane::Disk,
        (Fault::WorkerDies, _) | (_, Spawn | Call) => Lane::Workers,
        (_, Query) => Lane::Hosts,
        _ => Lane::Parent,
    }
}

/// A run or an install by its name and state, and anything else as it is.
fn brief(value: &Value) -> String {
    let name = value["run_id"].as_str().or(value["flow_id"].as_str());
    match (value, name.zip(value["state"].as_str())) {
        (_, Some((name, state))) => format!("{name} {state}"),
        (Value::Array(items), _) => {
            format!("[{}]", items.iter().map(brief).collect::<Vec<_>>().join(", "))
        }
        _ => value["manifest"].as_str().map_or_else(|| value.to_string(), str::to_owned),
    }
}

fn describe(what: &Observation) -> (Lane, String) {
    use Lane::{Disk, Hosts, Operator, Parent, Workers};
    match what {
        Observation::Asked { request, op, params } => {
            (Operator, format!("request {request}: {op} {}", brief(params)))
        }
        Observation::Told { request, answer: Ok(result) } => {
            (Operator, format!("answer {request}: {}", brief(result)))
        }
        Observation::Told { request, answer: Err(refusal) } => {
            (Operator, format!("answer {request}: refused: {}", refusal.message))
        }
        Observation::Retried { request, code } => {
            (Operator, format!("asks {request} again after `{code}`"))
        }
        Observation::Quiet { runs, .. } => {
            let open = runs.iter().filter(|run| !run.has_ended());
            let open: Vec<_> = open.map(|run| format!("{} {}", run.run_id, run.state)).collect();
            (Operator, format!("all is quiet; unfinished: [{}]", open.join(", ")))
        }
        Observation::Finished(remains) => {
            let runs = remains.runs.iter().map(|run| match &run.error {
                Some(error) => format!("{} {}", run.run_id, error.code),
                None => format!("{} {}", run.run_id, run.state),
            });
            (Operator, format!("at the end: [{}]", runs.collect::<Vec<_>>().join(", ")))
        }
        Observation::Restless => (Operator, "gives up waiting for quiet".into()),

        Observation::Fault { fault, at, ms: 0 } => (lane_of(*fault), format!("{fault}, at `{at}`")),
        Observation::Fault { fault, at, ms } => {
            (lane_of(*fault), format!("{fault} for {ms} ms, at `{at}`"))
        }

        Observation::Started => (Parent, "starts".into()),
        Observation::Opening => (Parent, "opens the store".into()),
        Observation::Ready => (Parent, "is ready".into()),
        Observation::Draining => (Parent, "is told to drain".into()),
        Observation::Clock { wall_ms } => {
            let time = jiff::Timestamp::from_millisecond(*wall_ms).unwrap_or_default();
            (Parent, format!("its clock says {time}"))
        }
        Observation::Configured(rules) => (Operator, format!("gives the agent {rules:?}")),
        Observation::Prompted(it) => (Parent, format!("asks model {} for {}", it.model, it.target)),
        Observation::Billed { target, tokens } => {
            (Hosts, format!("bill {tokens} tokens for {target}"))
        }
        Observation::Joined { relays, shares_bus } => {
            (Parent, format!("relays to a core: {relays}; shares a bus: {shares_bus}"))
        }
        Observation::Questioned { question, trigger, .. } => {
            (Parent, format!("question {question}: may {trigger} be activated?"))
        }
        Observation::Vouched { question, is_approved } => (
            Hosts,
            format!("say {} to question {question}", if *is_approved { "yes" } else { "no" }),
        ),
        Observation::Relayed(it) => (Parent, format!("relays {} as {}", it.call, it.bytes)),
        Observation::Sunk { call, answer } => (Hosts, format!("take the sink {call} as {answer}")),
        Observation::Published { key } => (Hosts, format!("the bus takes {key}")),
        Observation::Delivered { key } => (Hosts, format!("the bus delivers {key}")),
        Observation::Acknowledged { key } => (Parent, format!("acknowledges {key}")),
        Observation::ToolChanged { ms } => (Hosts, format!("GET is a mutation for {ms} ms")),
        Observation::Outage { ms } => (Hosts, format!("the bus is down for {ms} ms")),
        Observation::BackedUp => (Disk, "is copied".into()),
        Observation::Restored => (Disk, "is replaced by its copy".into()),
        Observation::Copied { unfinished } => {
            (Disk, format!("is copied to other files, with {unfinished} unfinished runs"))
        }
        Observation::Downgraded => (Disk, "is rewritten in format 1".into()),
        Observation::Replaced(file) => (Disk, format!("{file:?} is lost or replaced")),
        Observation::FlipRead { file, .. } => (Disk, format!("a flipped byte of {file:?} is read")),
        Observation::Pruned { run, .. } => (Operator, format!("finds {} pruned", run.run_id)),
        Observation::SentByDryRun { request } => {
            (Parent, format!("sends {} {} for a dry run", request.method, request.target))
        }
        Observation::Alarm => (Parent, "its alarm rings".into()),
        Observation::Stopped(Stop::Killed) => (Parent, "is killed".into()),
        Observation::Stopped(Stop::PowerCut) => (Parent, "loses power".into()),
        Observation::Stopped(Stop::Drained) => (Parent, "has drained".into()),
        Observation::Stopped(Stop::Failed) => (Parent, "exits, since its store failed".into()),
        Observation::Stopped(Stop::Asks) => (Parent, "exits, to ask whether it was moved".into()),
        Observation::Damaged { message } => (Parent, message.clone()),
        Observation::Panicked { message } => (Parent, format!("panics: {message}")),
        Observation::Holding { workers, tries, alarm } => {
            (Parent, format!("holds {workers} workers and {tries} tries; alarm set: {alarm}"))
        }
        Observation::Sent { request, attempt, intent } => {
            let kept =
                intent.as_ref().map_or("no intent".into(), |it| format!("call {}", it.position));
            (
                Parent,
                format!(
                    "sends {} {} (attempt {attempt}; a crash leaves {kept})",
                    request.method, request.target
                ),
            )
        }
        Observation::Abandoned { target } => (Parent, format!("gives up on {target}")),

        Observation::Disk { op, file } => (Disk, format!("{file:?}: {op:?}")),
        Observation::PowerLost { blocks } => (Disk, format!("{blocks} blocks were not synced")),
        Observation::Survives { request, run_state, version, approved } => (
            Disk,
            format!(
                "of answer {request} a power cut leaves: run {run_state:?}, version {version:?}, approved {approved:?}"
            ),
        ),

        Observation::Spawned { worker, confined: true } => (Workers, format!("{worker} starts")),
        Observation::Spawned { worker, .. } => (Workers, format!("{worker} starts unconfined")),
        Observation::WorkerGone { worker } => (Workers, format!("{worker} is gone")),
        Observation::Frame { worker, trigger, frame, .. } => {
            (Workers, format!("{worker}: {trigger} {}", frame_words(frame)))
        }
        Observation::Forged { trigger } => {
            (Workers, format!("the calls of {trigger} are replaced"))
        }
        Observation::Stale { key } => (Workers, format!("a stale frame sets {key}")),

        Observation::Received { request, answer } => (
            Hosts,
            format!("perform {} {} as {answer}: {}", request.method, request.target, request.body),
        ),
        Observation::Replied { target, reply, .. } => {
            (Hosts, format!("reply {reply:?} for {target}"))
        }
    }
}

fn frame_words(frame: &Frame) -> String {
    match frame {
        Frame::Start { seed, at } => format!("is activated at {at} with seed {seed:x}"),
        Frame::Deliver { position, at, outcome: Ok(value) } => {
            format!("gets call {position}: {value} at {at}")
        }
        Frame::Deliver { position, at, outcome: Err(code) } => {
            format!("gets call {position}: error `{code}` at {at}")
        }
        Frame::Call { op, args } => format!("calls {op} {args}"),
        Frame::Clear { position } => format!("clears timer {position}"),
        Frame::Note { text } => format!("notes {text}"),
        Frame::Over => "leaves".into(),
    }
}
