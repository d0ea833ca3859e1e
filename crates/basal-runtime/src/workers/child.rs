//! One worker process, from its start until it has shown that it is confined.

use basal_core::Failure;
use basal_core::calls::TABLE;
use basal_proto::{Decoder, FromWorker, Function, Layer, PROTOCOL, ToWorker, encode};

use super::seat::Tenant;
use crate::seams::{Pipe, Process};

pub(super) struct Child {
    pub process: Box<dyn Process>,
    pub pipe: Box<dyn Pipe>,
    pub decoder: Decoder,
    pub role: Role,
}

pub(super) enum Role {
    /// It has been sent nothing, and has been silent for this many of the watchdog's rounds.
    Starting {
        rounds: u32,
    },
    /// Confined, and has seen no script.
    Spare,
    Serving(Tenant),
}

impl Child {
    /// Reads the worker's greeting, if it has arrived. Says whether the worker is now a spare.
    pub fn greet(&mut self) -> Result<bool, Failure> {
        let mismatch = "ck-basal-worker is from another build; install both programs together";
        let (confinement, failure) = match self.decoder.next_frame() {
            Ok(None) => return Ok(false),
            Ok(Some(FromWorker::Hello { protocol: PROTOCOL, build, confinement, failure }))
                if build == self.process.build() =>
            {
                (confinement, failure)
            }
            Ok(Some(_)) | Err(_) => return Err(unavailable(mismatch)),
        };
        if let Some(failure) = failure {
            return Err(unavailable(format!("ck-basal-worker cannot confine itself: {failure}")));
        }
        if let Some(layer) = Layer::REQUIRED.iter().find(|layer| !confinement.contains(layer)) {
            return Err(unavailable(format!(
                "ck-basal-worker runs without {layer:?}, so it gets no script; install both \
                 programs together"
            )));
        }
        let functions = TABLE.iter().map(|call| Function {
            path: call.name.to_owned(),
            params: call.params.iter().map(|param| (*param).to_owned()).collect(),
        });
        let mut bytes = Vec::new();
        encode(&ToWorker::Api { functions: functions.collect() }, &mut bytes);
        self.pipe.write(bytes);
        self.role = Role::Spare;
        Ok(true)
    }
}

pub(super) fn unavailable(message: impl std::fmt::Display) -> Failure {
    Failure::new("worker_unavailable", message)
}
