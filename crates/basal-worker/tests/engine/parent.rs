//! A parent that sends frames to an engine and reads the answers back as lines of text.

use std::cell::RefCell;
use std::rc::Rc;

use basal_proto::{Decoder, End, FromWorker, Function, Rejection, Start, ToWorker};
use basal_worker::{Engine, Output};

/// 2027-01-15T08:00:00Z.
pub const START: i64 = 1_800_000_000_000;

/// The lines of each write.
#[derive(Clone, Default)]
struct Writes(Rc<RefCell<Vec<Vec<String>>>>);

impl Output for Writes {
    fn write(&mut self, bytes: &[u8]) {
        let mut decoder = Decoder::default();
        decoder.push(bytes);
        let lines = std::iter::from_fn(|| decoder.next_frame().unwrap().map(line));
        self.0.borrow_mut().push(lines.collect());
    }

    fn exit(&mut self) {
        self.0.borrow_mut().push(vec!["exit".into()]);
    }
}

fn line(frame: FromWorker) -> String {
    match frame {
        FromWorker::Call { op, args, .. } => format!("call {op} {args}"),
        FromWorker::Clear { position, .. } => format!("clear {position}"),
        FromWorker::Note { kind, text, .. } => format!("{kind:?} {text}"),
        FromWorker::Retry { position, .. } => format!("retry {position}"),
        FromWorker::Suspend { position, is_suspended: true, .. } => format!("suspend {position}"),
        FromWorker::Suspend { position, .. } => format!("resume {position}"),
        FromWorker::Idle { .. } => "idle".into(),
        FromWorker::Ended { end: End::Returned(json), .. } => json.into(),
        FromWorker::Ended { end: End::Threw { code, message }, .. } => format!("{code}: {message}"),
        FromWorker::Ended { end: End::Exhausted { message }, .. } => {
            format!("exhausted: {message}")
        }
        FromWorker::Hello { .. } => panic!("an engine does not say hello"),
    }
}

pub struct Parent {
    pub engine: Engine,
    writes: Writes,
}

pub fn start(activation: u64) -> Start<'static> {
    Start {
        activation,
        code: 1,
        program: None,
        trigger: r#"{"kind":"test"}"#,
        params: "{}",
        owner: r#"{"agent_id":"ada"}"#,
        seed: [7; 16],
        at: START,
        cpu_ms: 10_000,
        memory_bytes: 64 << 20,
        unchecked_calls: 0,
    }
}

impl Parent {
    /// An engine with `source` loaded and not yet started.
    pub fn load(source: &str) -> Self {
        Self::with(ToWorker::Load { code: 1, name: "flow.js", source })
    }

    /// An engine that is ready for programs.
    pub fn toolbox() -> Self {
        let tools = r#"{
            "shop": ["get-stock", "docs.create", "delete", "2fa", "a-b", "a.b", "c-d", "c_d"],
            "my-files": ["read"]
        }"#;
        let mut parent = Self::with(ToWorker::Toolbox { code: 1, tools });
        parent.engine.prepare();
        parent
    }

    pub fn program(&mut self, source: &str) -> Vec<String> {
        self.send(ToWorker::Start(Start { program: Some(source), ..start(1) }))
    }

    pub fn with(code: ToWorker) -> Self {
        let api: [(&str, &[&str]); 11] = [
            ("net.fetch", &["url", "options"]),
            ("waitForEvent", &["options"]),
            ("llm", &["request"]),
            ("classify", &["text", "labels"]),
            ("runAgent", &["request"]),
            ("sleep", &["duration"]),
            ("kv.get", &["key"]),
            ("kv.set", &["key", "value", "options"]),
            ("sink.notice.send", &["notice"]),
            ("setTimeout", &["ms"]),
            ("ops.call", &["module", "op", "args"]),
        ];
        let functions = api.map(|(path, params)| Function {
            path: path.into(),
            params: params.iter().map(|name| name.to_string()).collect(),
        });
        let writes = Writes::default();
        let mut parent = Self { engine: Engine::new(writes.clone()), writes };
        parent.send(ToWorker::Api { functions: functions.into() });
        parent.send(code);
        parent
    }

    /// Feeds `bytes` in one piece, and returns the lines of each write.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<String>> {
        self.engine.feed(bytes);
        self.writes.0.take()
    }

    pub fn send(&mut self, frame: ToWorker) -> Vec<String> {
        let mut bytes = Vec::new();
        basal_proto::encode(&frame, &mut bytes);
        self.feed(&bytes).concat()
    }

    pub fn start(&mut self) -> Vec<String> {
        self.send(ToWorker::Start(start(1)))
    }

    /// Delivers one second after the start for each position, counted from 1.
    pub fn deliver(&mut self, position: u32, outcome: Result<&str, Rejection>) -> Vec<String> {
        let at = START + 1000 * (i64::from(position) + 1);
        self.send(ToWorker::Deliver { activation: 1, position, at, outcome })
    }
}

pub fn run(source: &str) -> Vec<String> {
    Parent::load(source).start()
}

/// Checks the end of each script, which must say nothing else.
#[track_caller]
pub fn assert_ends(cases: &[(&str, &str)]) {
    assert_each(cases, run);
}

/// Checks all that each program says, with `|` between its lines.
#[track_caller]
pub fn assert_programs(cases: &[(&str, &str)]) {
    let mut parent = Parent::toolbox();
    assert_each(cases, |source| vec![parent.program(source).join("|")]);
}

#[track_caller]
fn assert_each(cases: &[(&str, &str)], mut run: impl FnMut(&str) -> Vec<String>) {
    let wrong: Vec<String> = cases
        .iter()
        .map(|(source, end)| (source, end, run(source)))
        .filter(|(_, end, lines)| lines != &[**end])
        .map(|(source, end, lines)| format!("{source}\n  gave {}\n  not  {end}", lines.join("|")))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
