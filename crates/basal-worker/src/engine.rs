//! Frames in, frames out.

use std::collections::BTreeMap;
use std::rc::Rc;

use basal_proto::{ActivationId, CodeId, Decoder, End, FromWorker, Function, Start, ToWorker};

use crate::activation::{Progress, Realm, Stop};
use crate::compile::{Compiler, Script};
use crate::failure::Failure;
use crate::globals::Purpose;
use crate::globals::tools::Names;
use crate::link::{Link, Output};
use crate::{hint, source};

const MAX_SPARES: usize = 32;
/// A long batch is answered in parts, so that the parent can work on one while this does the next.
const ANSWERS_PER_FLUSH: usize = 16;

/// Runs any number of activations, each in a fresh realm. It reads no clock and does no I/O.
///
/// It does not send `Hello`: that is for whoever confined it. It needs 2 MiB of stack.
pub struct Engine {
    decoder: Decoder,
    realms: Realms,
}

struct Realms {
    link: Rc<Link>,
    api: Vec<Rc<Function>>,
    scripts: BTreeMap<CodeId, Result<Script, Failure>>,
    toolboxes: BTreeMap<CodeId, Rc<Names>>,
    /// Kept only for programs, each of which is new.
    compiler: Option<Compiler>,
    active: BTreeMap<ActivationId, Realm>,
    /// Built while idle, so that a `Start` does not wait for one.
    spares: Vec<Realm>,
    /// Freed while idle, so that an `Ended` does not wait for that.
    spent: Vec<Realm>,
    /// As many as there have been activations at once, but none for a worker that has had only one.
    spares_wanted: usize,
    has_started: bool,
    unflushed_answers: usize,
}

impl Engine {
    pub fn new(output: impl Output + 'static) -> Self {
        let realms = Realms {
            link: Rc::new(Link::new(Box::new(output))),
            api: Vec::new(),
            scripts: BTreeMap::new(),
            toolboxes: BTreeMap::new(),
            compiler: None,
            active: BTreeMap::new(),
            spares: Vec::new(),
            spent: Vec::new(),
            spares_wanted: 1,
            has_started: false,
            unflushed_answers: 0,
        };
        Self { decoder: Decoder::default(), realms }
    }

    /// Runs every frame that `bytes` completes, and writes all their answers before it returns.
    /// Bytes that are not a frame end the worker.
    pub fn feed(&mut self, bytes: &[u8]) {
        let link = self.realms.link.clone();
        if !link.has_exited() {
            self.decoder.push(bytes);
        }
        while !link.has_exited() {
            match self.decoder.next_frame() {
                Ok(Some(frame)) => self.realms.handle(frame),
                Ok(None) => return self.realms.flush(),
                Err(_) => link.exit(),
            }
        }
    }

    pub fn can_prepare(&self) -> bool {
        let Realms { spares, spent, spares_wanted, link, .. } = &self.realms;
        !link.has_exited() && (!spent.is_empty() || spares.len() < *spares_wanted)
    }

    /// Does a little work ahead of need. Call it when there is no input; no script can tell if it was.
    pub fn prepare(&mut self) {
        let realms = &mut self.realms;
        if realms.spent.pop().is_some() {
            return;
        }
        let purpose = if realms.toolboxes.is_empty() { Purpose::Flow } else { Purpose::Program };
        match Realm::new(&realms.link, &realms.api, purpose) {
            Ok(realm) => realms.spares.push(realm),
            // The next `Start` tries again, and has an activation to report it to.
            Err(_) => realms.spares_wanted = 0,
        }
    }
}

impl Realms {
    fn handle(&mut self, frame: ToWorker) {
        match frame {
            ToWorker::Api { functions } => {
                self.api = functions.into_iter().map(Rc::new).collect();
                self.spares.clear();
            }
            ToWorker::Load { code, name, source } => {
                self.scripts.insert(code, compile(name, source));
            }
            ToWorker::Library { code, name, source } => {
                let Some(Ok(script)) = self.scripts.get_mut(&code) else { return };
                match compile(&basal_proto::library_file(name), source) {
                    Ok(library) => drop(script.libraries.insert(name.into(), Rc::new(library))),
                    Err(failure) => drop(self.scripts.insert(code, Err(failure))),
                }
            }
            ToWorker::Check { activation, name, source } => {
                let stop = compile(name, source).map(|_| Progress::Returned("null".into()));
                self.answer(activation, stop, false);
            }
            ToWorker::Survey { activation, name, source } => {
                self.answer(
                    activation,
                    Ok(Progress::Returned(source::survey(name, source))),
                    false,
                );
            }
            ToWorker::Start(start) => {
                let stop = self.start(&start);
                let ticks = self.active.get(&start.activation).map_or(0, Realm::ticks);
                // A new context ticks at its first call, before it has done any work.
                self.answer(start.activation, stop, ticks > 1);
            }
            ToWorker::Deliver { activation, position, at, outcome } => {
                let Some(realm) = self.active.get(&activation) else { return };
                let ticks = realm.ticks();
                let stop = realm.deliver(position, at, outcome);
                self.answer(activation, stop, realm.ticks() > ticks);
            }
            ToWorker::Drop { activation } => self.retire(activation),
            ToWorker::Toolbox { code, tools } => match Names::of_toolbox(tools) {
                Ok(names) => {
                    self.toolboxes.insert(code, Rc::new(names));
                    self.spares.retain(|spare| spare.purpose == Purpose::Program);
                }
                Err(_) => self.link.exit(),
            },
        }
    }

    fn start(&mut self, start: &Start) -> Stop {
        let program;
        let toolbox = self.toolboxes.get(&start.code).cloned();
        let (script, purpose) = match (start.program, &toolbox, self.scripts.get(&start.code)) {
            (Some(source), Some(_), _) => {
                let compiler = match &mut self.compiler {
                    Some(compiler) => compiler,
                    none => none.insert(Compiler::new()?),
                };
                program = compiler.program(source).map_err(hint::add)?;
                (&program, Purpose::Program)
            }
            (None, None, Some(script)) => (script.as_ref().map_err(Failure::clone)?, Purpose::Flow),
            _ => {
                let message = format!("script {} is not loaded", start.code);
                return Err(Failure::new("not_found", message));
            }
        };
        let realm = match self.spares.pop_if(|spare| spare.purpose == purpose) {
            Some(realm) => realm,
            None => Realm::new(&self.link, &self.api, purpose)?,
        };
        let stop = realm.start(start, script, toolbox);
        self.active.insert(start.activation, realm);
        self.spares_wanted = match std::mem::replace(&mut self.has_started, true) {
            true => self.spares_wanted.max(self.active.len()).min(MAX_SPARES),
            false => 0,
        };
        stop
    }

    /// After `slow` work the answer leaves at once, since the parent's watchdog is waiting for it.
    fn answer(&mut self, activation: ActivationId, stop: Stop, slow: bool) {
        let ended = |end| FromWorker::Ended { activation, end };
        match &stop {
            Ok(Progress::Idle) => self.link.send(&FromWorker::Idle { activation }),
            Ok(Progress::Returned(json)) => self.link.send(&ended(End::Returned(json))),
            Err(Failure::Threw { code, message }) => {
                self.link.send(&ended(End::Threw { code, message }));
            }
            Err(Failure::Exhausted { message }) => self.link.exhaust(activation, message),
        }
        self.unflushed_answers += 1;
        if slow || self.unflushed_answers >= ANSWERS_PER_FLUSH {
            self.flush();
        }
        if !matches!(stop, Ok(Progress::Idle)) {
            self.retire(activation);
        }
    }

    fn flush(&mut self) {
        self.unflushed_answers = 0;
        self.link.flush();
    }

    /// A busy worker may never be idle, so only so much waits to be freed.
    fn retire(&mut self, activation: ActivationId) {
        if let Some(realm) = self.active.remove(&activation)
            && (self.spent.is_empty() || self.spent.len() < MAX_SPARES && realm.is_small())
        {
            self.spent.push(realm);
        }
    }
}

fn compile(name: &str, source: &str) -> Result<Script, Failure> {
    Compiler::new()?.flow(name, source)
}
