//! The frames themselves. They borrow their text from the buffer they were read into.

use serde::{Deserialize, Serialize};

/// Names one activation. The parent never uses a number twice with one worker.
pub type ActivationId = u64;

/// Names one script within one worker.
pub type CodeId = u64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToWorker<'a> {
    /// The host functions that every later realm gets. Sent once, first.
    Api { functions: Vec<Function> },
    /// A script to keep for later `Start` frames. `name` is the file name that errors give.
    Load { code: CodeId, name: &'a str, source: &'a str },
    /// Compiles a script without running it. Ends as `Returned("null")`, or says what is wrong.
    Check { activation: ActivationId, name: &'a str, source: &'a str },
    /// Runs a loaded script in a fresh realm until it can go no further.
    Start(#[serde(borrow)] Start<'a>),
    /// Sets the clock to `at`, settles one call, and runs the script until it can go no further.
    Deliver {
        activation: ActivationId,
        position: u32,
        at: i64,
        #[serde(borrow)]
        outcome: Result<&'a str, Rejection<'a>>,
    },
    /// Frees an activation's realm.
    Drop { activation: ActivationId },
    /// In place of a `Load`: each `Start` with this `code` brings a program, which has these tools.
    /// They are JSON such as `{"files": ["read", "write"]}`.
    Toolbox { code: CodeId, tools: &'a str },
    /// After a `Load`: a library that the script may `require`.
    Library { code: CodeId, name: &'a str, source: &'a str },
    /// Like `Check`, but returns the script's literals and comments, and its uses of globals.
    Survey { activation: ActivationId, name: &'a str, source: &'a str },
}

/// A function that a script calls to reach the parent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Where the script finds it, such as `kv.get`. Also the `op` of its calls.
    pub path: String,
    /// The names under which its arguments are sent, as one JSON object.
    pub params: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start<'a> {
    pub activation: ActivationId,
    pub code: CodeId,
    /// The source of a codemode program, if `code` names a toolbox.
    pub program: Option<&'a str>,
    /// JSON for the global `trigger`.
    pub trigger: &'a str,
    /// JSON for the global `params`.
    pub params: &'a str,
    /// JSON for the global `self`.
    pub owner: &'a str,
    /// The source of all the run's randomness.
    pub seed: [u8; 16],
    /// The script's clock until the first delivery, in Unix milliseconds.
    pub at: i64,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    /// How many of its calls were journaled in store format 1, which wrote arguments without checking
    /// them. A replay must write those in the same way.
    pub unchecked_calls: u32,
}

/// Becomes a `HostError` in the script.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rejection<'a> {
    pub code: &'a str,
    pub message: &'a str,
    /// A JSON object whose fields join `code` in the error's `data`.
    pub data: Option<&'a str>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromWorker<'a> {
    /// Stays the first variant, with `protocol` first, so that any two builds can tell they differ.
    Hello {
        protocol: u32,
        /// The version and the commit.
        build: &'a str,
        /// The layers that the worker applied and then saw at work.
        confinement: Vec<Layer>,
        /// Why a layer is missing. A worker that sends this exits.
        failure: Option<&'a str>,
    },
    /// The activation's next call. Positions count these frames from 0.
    Call {
        activation: ActivationId,
        op: &'a str,
        args: &'a str,
    },
    /// `clearTimeout` on the timer at `position`.
    Clear {
        activation: ActivationId,
        position: u32,
    },
    Note {
        activation: ActivationId,
        kind: NoteKind,
        text: &'a str,
    },
    /// The script waits for a delivery.
    Idle {
        activation: ActivationId,
    },
    /// The script is over and its realm is gone.
    Ended {
        activation: ActivationId,
        #[serde(borrow)]
        end: End<'a>,
    },
    /// The wait for an event at `position` has lost a race, or is wanted again.
    Suspend {
        activation: ActivationId,
        position: u32,
        is_suspended: bool,
    },
    /// The next call has the op and the arguments of the one at `position`, which has lost a race.
    Retry {
        activation: ActivationId,
        position: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoteKind {
    Debug,
    Info,
    Warn,
    Error,
    StepBegan,
    StepEnded,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum End<'a> {
    /// The script's value, as JSON.
    Returned(&'a str),
    /// An uncaught error. `code` is a `HostError`'s own, or one such as `script_error`.
    Threw { code: &'a str, message: &'a str },
    /// Over its CPU or memory budget. The worker exits after this frame.
    Exhausted { message: &'a str },
}

/// One layer of a worker's confinement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    EmptyEnvironment,
    StandardDescriptorsOnly,
    NoNewPrivileges,
    NotDumpable,
    DiesWithParent,
    Landlock,
    Seccomp,
    Seatbelt,
    AppContainer,
    /// It tried each of these, and could not.
    NoFile,
    NoSocket,
    NoProcess,
}

impl Layer {
    /// The parent refuses a worker that reports fewer.
    #[cfg(target_os = "linux")]
    pub const REQUIRED: &[Layer] = &[
        Layer::EmptyEnvironment,
        Layer::StandardDescriptorsOnly,
        Layer::NoNewPrivileges,
        Layer::NotDumpable,
        Layer::DiesWithParent,
        Layer::Landlock,
        Layer::Seccomp,
    ];
    #[cfg(target_os = "macos")]
    pub const REQUIRED: &[Layer] = &[
        Layer::EmptyEnvironment,
        Layer::StandardDescriptorsOnly,
        Layer::NotDumpable,
        Layer::DiesWithParent,
        Layer::Seatbelt,
        Layer::NoFile,
        Layer::NoSocket,
        Layer::NoProcess,
    ];
    #[cfg(windows)]
    pub const REQUIRED: &[Layer] = &[
        Layer::EmptyEnvironment,
        Layer::DiesWithParent,
        Layer::AppContainer,
        Layer::NoFile,
        Layer::NoSocket,
        Layer::NoProcess,
    ];
}
