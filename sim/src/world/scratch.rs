//! The seams of a dry run. They take no time and pass no point, so no fault is spent on them.

use std::io;
use std::time::Duration;

use basal_core::Failure;
use basal_core::manifest::Toolbox;
use basal_core::reply::Reply;
use basal_proto::{Decoder, FromWorker, Layer, PROTOCOL, ToWorker};
use basal_runtime::Handle;
use basal_runtime::seams::{
    Catalog, Committed, Event, Host, Later, Pipe, Process, Processes, Ticket, WorkerId,
};
use basal_worker::{Engine, Output};

use super::hosts::{SimHost, request_of};
use super::with;
use super::workers::{SLOWNESS, encoded};
use crate::history::Observation;

pub struct ScratchProcesses(pub Handle);

impl Processes for ScratchProcesses {
    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)> {
        let mut output = Posted(self.0.clone(), worker);
        let confinement = Layer::REQUIRED.into();
        output.write(&encoded(&FromWorker::Hello {
            protocol: PROTOCOL,
            build: "",
            confinement,
            failure: None,
        }));
        Ok((Box::new(Prompt), Box::new(Inline(Decoder::default(), Engine::new(output)))))
    }

    fn apart(&self, handle: &Handle) -> Box<dyn Processes> {
        Box::new(ScratchProcesses(handle.clone()))
    }
}

struct Prompt;

impl Process for Prompt {
    fn build(&self) -> &'static str {
        ""
    }

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
}

/// A worker that has answered by the time that it is written to.
struct Inline(Decoder, Engine);

impl Pipe for Inline {
    fn write(&mut self, bytes: Vec<u8>) {
        let Inline(decoder, engine) = self;
        decoder.push(&bytes);
        while let Some(mut frame) = decoder.next_frame().expect("the parent writes frames") {
            if let ToWorker::Start(start) = &mut frame {
                start.cpu_ms = start.cpu_ms.div_ceil(SLOWNESS);
            }
            engine.feed(&encoded(&frame));
        }
    }
}

struct Posted(Handle, WorkerId);

impl Output for Posted {
    fn write(&mut self, bytes: &[u8]) {
        self.0.post(Event::Bytes(self.1, bytes.into()));
    }

    fn exit(&mut self) {
        self.0.post(Event::Exited(self.1));
    }
}

/// Notes each request that a dry run lets out, and fails it.
pub struct ScratchHost(pub SimHost, pub Handle);

impl Host for ScratchHost {
    fn send(&mut self, call: Committed) {
        let (ticket, dispatch) = call.into_parts();
        with(|world| world.observe(Observation::SentByDryRun { request: request_of(&dispatch) }));
        let failure = Failure::new("net_failed", "the simulator's hosts answer no dry run");
        self.1.post(Event::Replied(ticket, Reply::Done(Err(failure))));
    }

    fn abandon(&mut self, _: Ticket) {}

    fn apart(&self, handle: &Handle) -> Box<dyn Host> {
        self.0.apart(handle)
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        self.0.resolve_root(path)
    }

    fn catalog(&mut self, module: &str) -> Catalog {
        self.0.catalog(module)
    }

    fn toolbox(&mut self) -> Later<Toolbox> {
        self.0.toolbox()
    }
}
