//! The parent's end of a real worker's socket.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use basal_launch::Process;
use basal_proto::{Decoder, End, FromWorker, Layer, PROTOCOL, Start, ToWorker};

pub const WORKER: &str = env!("CARGO_BIN_EXE_ck-basal-worker");

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Worker {
    input: UnixStream,
    socket: UnixStream,
    decoder: Decoder,
}

impl Worker {
    fn new(input: UnixStream, socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { input, socket, decoder: Decoder::default() }
    }

    /// Starts a worker as basal does, and checks that it reports every layer.
    pub fn launch() -> (Process, Self) {
        let (process, input, socket) = basal_launch::spawn(WORKER).unwrap();
        let mut worker = Self::new(input, socket);
        worker.expect_confined();
        (process, worker)
    }

    /// Runs a command that becomes, or starts, a worker.
    pub fn behind(mut command: Command) -> (Child, Self) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let theirs = OwnedFd::from(theirs);
        let child = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
        (child, Self::new(ours.try_clone().unwrap(), ours))
    }

    /// Reads the next frame, or gives `None` once the worker has gone.
    pub fn next<T>(&mut self, read: impl FnOnce(FromWorker) -> T) -> Option<T> {
        let mut buffer = [0; 1 << 16];
        loop {
            if let Some(frame) = self.decoder.next_frame().unwrap() {
                return Some(read(frame));
            }
            match self.socket.read(&mut buffer).unwrap() {
                0 => return None,
                length => self.decoder.push(&buffer[..length]),
            }
        }
    }

    pub fn hello(&mut self) -> (Vec<Layer>, Option<String>) {
        let hello = self.next(|frame| match frame {
            FromWorker::Hello { protocol: PROTOCOL, confinement, failure, .. } => {
                (confinement, failure.map(str::to_owned))
            }
            other => panic!("expected a hello, not {other:?}"),
        });
        hello.expect("the worker died before its hello")
    }

    pub fn expect_confined(&mut self) {
        let (layers, failure) = self.hello();
        assert_eq!(failure, None);
        assert!(Layer::REQUIRED.iter().all(|layer| layers.contains(layer)), "{layers:?}");
    }

    pub fn start(&mut self, source: &str, cpu_ms: u64) {
        let start = Start {
            activation: 1,
            code: 1,
            program: None,
            trigger: "{}",
            params: "{}",
            owner: "{}",
            seed: [0; 16],
            at: 0,
            cpu_ms,
            memory_bytes: 64 << 20,
            unchecked_calls: 0,
        };
        let mut bytes = Vec::new();
        basal_proto::encode(&ToWorker::Api { functions: Vec::new() }, &mut bytes);
        basal_proto::encode(&ToWorker::Load { code: 1, name: "flow.js", source }, &mut bytes);
        basal_proto::encode(&ToWorker::Start(start), &mut bytes);
        self.input.write_all(&bytes).unwrap();
    }

    /// How the script ended, or `None` if the worker went without saying.
    pub fn end(&mut self) -> Option<String> {
        self.next(|frame| match frame {
            FromWorker::Ended { end: End::Returned(json), .. } => json.to_owned(),
            FromWorker::Ended { end: End::Exhausted { message }, .. } => message.to_owned(),
            other => panic!("expected a result or an exhausted budget, not {other:?}"),
        })
    }
}
