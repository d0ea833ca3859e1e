//! The process and IPC seams: the real QuickJS engine as a task, behind a pipe that can go wrong.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use basal_proto::{Decoder, FromWorker, Layer, MAX_FRAME_BYTES, PROTOCOL, ToWorker, encode};
use basal_runtime::seams::{Event, Pipe, Process, Processes, WorkerId};
use basal_worker::{Engine, Output};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::{Dead, LifeId, Strike, World, delay, spawn_on, with};
use crate::history::{Frame, Observation};
use crate::{Fault, Point};

/// A simulated worker is this much slower than a real one, so that a script which uses up its CPU
/// budget costs the simulator little.
pub const SLOWNESS: u64 = 2_500;

/// One parent's workers.
#[derive(Default)]
pub struct Workers {
    pub alive: BTreeMap<WorkerId, State>,
    /// Killed, with bytes still in their pipes.
    undead: Vec<WorkerId>,
}

#[derive(Default)]
pub struct State {
    spinning_since: Option<u64>,
    speaks_after_death: bool,
}

#[derive(Clone, Copy)]
struct Id {
    life: LifeId,
    worker: WorkerId,
}

pub struct SimProcesses(pub LifeId);

impl Processes for SimProcesses {
    fn apart(&self, handle: &basal_runtime::Handle) -> Box<dyn Processes> {
        Box::new(super::scratch::ScratchProcesses(handle.clone()))
    }

    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)> {
        let id = Id { life: self.0, worker };
        let (sender, receiver) = mpsc::unbounded_channel();
        let spawned = with(|world| {
            let strike = world.reach(id.life, Point::Spawn)?;
            if let Some((Fault::SpawnFails, _)) = strike {
                return Err(Dead);
            }
            let life = world.living(id.life)?;
            life.workers.alive.insert(worker, State::default());
            spawn_on(&life.worker_node, move || serve(id, strike, receiver));
            let confined = !matches!(strike, Some((Fault::Unconfined, _)));
            world.observe(Observation::Spawned { worker, confined });
            Ok(())
        });
        spawned.map_err(|Dead| io::Error::other("no process can be started"))?;
        Ok((Box::new(SimProcess(id)), Box::new(SimPipe(id, sender))))
    }
}

struct SimProcess(Id);

impl Process for SimProcess {
    fn build(&self) -> &'static str {
        ""
    }

    fn cpu_time(&self) -> Duration {
        with(|world| {
            let since = world.worker(self.0).ok().and_then(|state| state.spinning_since);
            Duration::from_millis(since.map_or(0, |since| world.now() - since))
        })
    }
}

impl Drop for SimProcess {
    fn drop(&mut self) {
        with(|world| world.end_worker(self.0));
    }
}

struct SimPipe(Id, UnboundedSender<Vec<u8>>);

impl Pipe for SimPipe {
    fn write(&mut self, bytes: Vec<u8>) {
        if with(|world| world.reach(self.0.life, Point::Feed)).is_ok() {
            // A worker that has died takes nothing, and the parent hears of that another way.
            let _ = self.1.send(bytes);
        }
    }
}

impl World {
    fn worker(&mut self, id: Id) -> Result<&mut State, Dead> {
        self.living(id.life)?.workers.alive.get_mut(&id.worker).ok_or(Dead)
    }

    fn end_worker(&mut self, Id { life, worker }: Id) {
        let Ok(life) = self.living(life) else { return };
        let Some(state) = life.workers.alive.remove(&worker) else { return };
        match state.speaks_after_death {
            true => life.workers.undead.push(worker),
            false => life.handle.post(Event::Exited(worker)),
        }
        self.observe(Observation::WorkerGone { worker });
    }

    pub fn kill_any_worker(&mut self) {
        let alive = self.life.as_ref().map(|life| life.workers.alive.keys().copied());
        if let Some(worker) = alive.and_then(|alive| self.random.choice(alive)) {
            self.end_worker(Id { life: self.lives, worker });
        }
    }

    /// Has each killed worker speak for an activation that has just begun elsewhere.
    fn raise_undead(&mut self, life: LifeId, activation: u64) -> Result<(), Dead> {
        while let Some(worker) = self.living(life)?.workers.undead.pop() {
            let bytes = self.stale_call(activation);
            let handle = &self.living(life)?.handle;
            handle.post(Event::Bytes(worker, bytes));
            handle.post(Event::Exited(worker));
        }
        Ok(())
    }

    fn stale_call(&mut self, activation: u64) -> Vec<u8> {
        let key = format!("stale-{}", self.history.len());
        let args = json!({ "key": key, "value": 1 }).to_string();
        self.observe(Observation::Stale { key });
        encoded(&FromWorker::Call { activation, op: "kv.set", args: &args })
    }
}

pub fn encoded(frame: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(frame, &mut bytes);
    bytes
}

#[derive(Clone, Default)]
struct Outbox {
    bytes: Rc<RefCell<Vec<u8>>>,
    exited: Rc<Cell<bool>>,
}

impl Output for Outbox {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.borrow_mut().extend_from_slice(bytes);
    }

    fn exit(&mut self) {
        self.exited.set(true);
    }
}

struct Worker {
    id: Id,
    engine: Engine,
    outbox: Outbox,
    /// The trigger of each activation that is not over.
    triggers: BTreeMap<u64, String>,
    /// The flow of each script that it has loaded.
    flows: BTreeMap<basal_proto::CodeId, String>,
}

async fn serve(id: Id, strike: Strike, input: UnboundedReceiver<Vec<u8>>) {
    let outbox = Outbox::default();
    let engine = Engine::new(outbox.clone());
    let _ = Worker { id, engine, outbox, triggers: BTreeMap::new(), flows: BTreeMap::new() }
        .run(strike, input)
        .await;
    with(|world| world.end_worker(id));
}

impl Worker {
    async fn run(
        &mut self,
        strike: Strike,
        mut input: UnboundedReceiver<Vec<u8>>,
    ) -> Result<(), Dead> {
        let mut confinement = Layer::REQUIRED.to_vec();
        match strike {
            Some((Fault::SpawnStalls, ms)) => delay(ms).await,
            Some((Fault::Unconfined, _)) => drop(confinement.pop()),
            _ => self.lag().await?,
        }
        self.say(encoded(&FromWorker::Hello {
            protocol: PROTOCOL,
            build: "",
            confinement,
            failure: None,
        }))
        .await?;

        let mut decoder = Decoder::default();
        while let Some(bytes) = input.recv().await {
            self.lag().await?;
            decoder.push(&bytes);
            // One frame at a time, so that the history has each answer after its cause.
            while let Some(frame) = decoder.next_frame().map_err(|_| Dead)? {
                self.take(frame)?;
                self.answer().await?;
                if self.outbox.exited.get() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn lag(&self) -> Result<(), Dead> {
        delay(with(|world| world.lag(world.settings.worker_ms))).await;
        with(|world| world.worker(self.id).map(drop))
    }

    fn observe(&mut self, activation: u64, frame: Frame) {
        let Some(trigger) = self.triggers.get(&activation).cloned() else { return };
        if frame == Frame::Over {
            self.triggers.remove(&activation);
        }
        let worker = self.id.worker;
        with(|world| world.observe(Observation::Frame { worker, activation, trigger, frame }));
    }

    fn take(&mut self, mut frame: ToWorker) -> Result<(), Dead> {
        with(|world| world.worker(self.id).map(drop))?;
        match &mut frame {
            ToWorker::Load { code, source, .. } => {
                self.flows.insert(*code, crate::flow::id_in(source).to_owned());
            }
            ToWorker::Start(start) => {
                let trigger: Value = serde_json::from_str(start.trigger).unwrap_or_default();
                let flow = self.flows.get(&start.code).map_or("", String::as_str);
                let trigger = match start.program {
                    Some(program) => crate::flow::id_in(program).to_owned(),
                    None => crate::trigger::name(flow, &trigger).unwrap_or_default(),
                };
                self.triggers.insert(start.activation, trigger);
                let seed = u128::from_le_bytes(start.seed);
                self.observe(start.activation, Frame::Start { seed, at: start.at });
                with(|world| world.raise_undead(self.id.life, start.activation))?;
                start.cpu_ms = start.cpu_ms.div_ceil(SLOWNESS);
            }
            ToWorker::Deliver { activation, position, at, outcome } => {
                let outcome = outcome.as_ref().map(|value| (*value).to_owned());
                let outcome = outcome.map_err(|rejection| rejection.code.to_owned());
                self.observe(*activation, Frame::Deliver { position: *position, at: *at, outcome });
            }
            ToWorker::Drop { activation } => self.observe(*activation, Frame::Over),
            _ => {}
        }
        let bytes = encoded(&frame);
        let (first, rest) = bytes.split_at(piece(bytes.len()));
        self.engine.feed(first);
        self.engine.feed(rest);
        Ok(())
    }

    /// Passes on what the engine wrote, or what a fault makes of it.
    async fn answer(&mut self) -> Result<(), Dead> {
        let mut bytes = self.outbox.bytes.take();
        if bytes.is_empty() {
            return Ok(());
        }
        let caller = self.observe_answers(&bytes);
        let point = if caller.is_some() { Point::Call } else { Point::Turn };
        match with(|world| world.reach(self.id.life, point))? {
            Some((Fault::WorkerStalls, ms)) => delay(ms).await,
            Some((Fault::WorkerSpins, _)) => {
                with(|world| {
                    let now = world.now();
                    world.worker(self.id).map(|state| state.spinning_since = Some(now))
                })?;
                std::future::pending().await
            }
            Some((Fault::CutFrame, _)) => {
                bytes.truncate(with(|world| world.random.usize(..bytes.len())));
                self.outbox.exited.set(true);
            }
            Some((Fault::OversizedFrame, _)) => {
                bytes[..4].copy_from_slice(&(MAX_FRAME_BYTES as u32 + 1).to_le_bytes());
            }
            Some((Fault::ForgedCall, _)) => {
                let trigger = caller.unwrap_or_default();
                with(|world| world.observe(Observation::Forged { trigger }));
                bytes = forge(&bytes);
            }
            Some((Fault::StaleFrames, _)) => {
                let stale = with(|world| {
                    world.worker(self.id)?.speaks_after_death = true;
                    // Workers and activations share one count, so no activation has this number.
                    Ok(world.stale_call(self.id.worker))
                })?;
                bytes = [stale, bytes].concat();
            }
            _ => {}
        }
        self.say(bytes).await
    }

    /// Gives the trigger of the run that made a call, if one did.
    fn observe_answers(&mut self, bytes: &[u8]) -> Option<String> {
        let (mut decoder, mut caller) = (Decoder::default(), None);
        decoder.push(bytes);
        while let Ok(Some(frame)) = decoder.next_frame() {
            match frame {
                FromWorker::Call { activation, op, args } => {
                    caller = self.triggers.get(&activation).cloned();
                    self.observe(activation, Frame::Call { op: op.into(), args: args.into() });
                }
                FromWorker::Clear { activation, position } => {
                    self.observe(activation, Frame::Clear { position });
                }
                FromWorker::Note { activation, text, .. } => {
                    self.observe(activation, Frame::Note { text: text.into() });
                }
                FromWorker::Ended { activation, .. } => self.observe(activation, Frame::Over),
                _ => {}
            }
        }
        caller
    }

    async fn say(&self, mut bytes: Vec<u8>) -> Result<(), Dead> {
        while !bytes.is_empty() {
            let rest = bytes.split_off(piece(bytes.len()));
            with(|world| {
                world.worker(self.id)?;
                world.living(self.id.life)?.handle.post(Event::Bytes(self.id.worker, bytes));
                Ok(())
            })?;
            bytes = rest;
            if !bytes.is_empty() {
                madsim::task::yield_now().await;
            }
        }
        Ok(())
    }
}

/// How many of `len` bytes arrive together.
fn piece(len: usize) -> usize {
    with(|world| match world.settings.split_frames && world.random.bool() {
        true => world.random.usize(1..=len),
        false => len,
    })
}

/// Puts a call that no manifest grants in the place of each of the script's.
fn forge(bytes: &[u8]) -> Vec<u8> {
    const ARGS: &str = r#"{"url":"http://elsewhere.test/forged","options":{"method":"POST"}}"#;
    let (mut decoder, mut forged) = (Decoder::default(), Vec::new());
    decoder.push(bytes);
    while let Ok(Some(mut frame)) = decoder.next_frame() {
        if let FromWorker::Call { op, args, .. } = &mut frame {
            (*op, *args) = ("net.fetch", ARGS);
        }
        encode(&frame, &mut forged);
    }
    forged
}
