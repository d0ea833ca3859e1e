//! The main loop of the real worker.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::time::Duration;

use basal_proto::{FromWorker, PROTOCOL};

use crate::confine::{self, Channel};
use crate::{Engine, Output};

const READ_BYTES: usize = 256 << 10;
/// An answer wakes the parent, most often on this core. Work done ahead must not keep it waiting.
const HEAD_START: Duration = Duration::from_micros(10);

impl Output for Channel {
    fn write(&mut self, bytes: &[u8]) {
        // The parent has gone, and there is no one left to tell.
        if self.output().write_all(bytes).is_err() {
            self.exit();
        }
    }

    fn exit(&mut self) {
        confine::exit(1)
    }
}

/// Confines this process, says `Hello`, and answers frames until standard input ends.
///
/// Call it first thing in `main`: it closes every other descriptor, and confines only its thread.
pub fn serve(build: &str) -> ! {
    if io::stdin().is_terminal() || std::env::args_os().len() > 1 {
        eprintln!(
            "ck-basal-worker runs scripts for ck-basal, which starts it. Try ck-basal --help."
        );
        confine::exit(2);
    }

    let mut confinement = Vec::new();
    let failure = confine::confine(&mut confinement).err();
    let mut hello = Vec::new();
    let frame =
        FromWorker::Hello { protocol: PROTOCOL, build, confinement, failure: failure.as_deref() };
    basal_proto::encode(&frame, &mut hello);
    // This also fails if the parent died before the worker could ask to die with it.
    Channel.write(&hello);
    if failure.is_some() {
        confine::exit(1);
    }

    let mut engine = Engine::new(Channel);
    let mut buffer = vec![0; READ_BYTES];
    loop {
        match Channel.input().read(&mut buffer) {
            Ok(0) => confine::exit(0),
            Ok(length) => engine.feed(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => confine::exit(1),
        }
        let mut pause = HEAD_START;
        while engine.can_prepare() && !Channel.has_input_within(std::mem::take(&mut pause)) {
            engine.prepare();
        }
    }
}
