//! The native side of one realm. No JavaScript value leads to it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::rc::Rc;

use basal_proto::{ActivationId, FromWorker, NoteKind, Start};
use rquickjs::runtime::UserDataGuard;
use rquickjs::{Ctx, Function, Object, Promise, Result, Value};

use crate::failure::{CallSite, Failure};
use crate::globals::host::{ASK, FETCH, SET_TIMEOUT, SLEEP, WAIT_FOR_EVENT};
use crate::globals::require::Libraries;
use crate::globals::tools::Names;
use crate::link::Link;
use crate::native;
use crate::races::{self, Demand, Waits};
use crate::requests::Requests;
use crate::source::Shifts;
use crate::unhandled::Unhandled;

pub const MAX_NOTE_BYTES: usize = 64 << 10;
const MAX_RUN_NOTE_BYTES: usize = 1 << 20;
const MAX_RUN_NOTES: usize = 10_000;

/// Changing this changes every random number that a journal was recorded with.
const RANDOM_CONTEXT: &str = "basal script randomness v1";

pub struct Bridge<'js> {
    link: Rc<Link>,
    activation: Cell<ActivationId>,
    pub originals: Originals<'js>,
    kept: RefCell<Vec<Value<'js>>>,
    /// The promise of the script's function.
    pub script: OnceCell<Promise<'js>>,
    /// What it returned, as JSON. Work that it did not await may go on after that.
    pub result: OnceCell<String>,
    pub shifts: OnceCell<Shifts>,
    /// Set if the script is a program.
    pub toolbox: OnceCell<Rc<Names>>,
    pub libraries: OnceCell<Libraries>,
    /// The `module` of each library that has been required.
    pub modules: RefCell<BTreeMap<String, Object<'js>>>,
    /// What `models.js` gives, once the script has spoken to a model.
    pub models: OnceCell<Object<'js>>,
    /// Set when a callback fails where no promise of the script's can tell.
    pub failure: OnceCell<Failure>,
    pub unhandled: RefCell<Unhandled<'js>>,
    /// The time of the last delivery, in Unix milliseconds.
    pub now: Cell<i64>,
    random: RefCell<Option<BufReader<blake3::OutputReader>>>,
    calls: RefCell<Calls<'js>>,
    pub waits: RefCell<Waits<'js>>,
    unchecked_calls: Cell<u32>,
    notes: Cell<Notes>,
}

/// Built-ins as they were before a script could replace them.
pub struct Originals<'js> {
    pub then: Function<'js>,
    pub big_int: Function<'js>,
    pub parse: Function<'js>,
    pub stringify: Function<'js>,
    pub raw_json: Function<'js>,
    pub is_raw_json: Function<'js>,
}

/// A value that the bridge holds for a closure.
#[derive(Clone, Copy)]
pub struct Kept(usize);

/// A call that has not had its outcome.
pub struct OpenCall<'js> {
    pub site: CallSite<'js>,
    pub waiter: Waiter<'js>,
}

impl<'js> OpenCall<'js> {
    fn promise(&self) -> Option<&Value<'js>> {
        match &self.waiter {
            Waiter::Promise { promise, .. } => Some(promise),
            Waiter::Timer { .. } => None,
        }
    }

    fn has_lost(&self) -> bool {
        self.promise().is_some_and(|promise| races::demand(promise) == Demand::Lost)
    }
}

pub enum Waiter<'js> {
    Promise { promise: Value<'js>, resolve: Function<'js>, reject: Function<'js> },
    Timer { callback: Function<'js>, args: Vec<Value<'js>> },
}

#[derive(Default)]
struct Calls<'js> {
    issued: u32,
    open: BTreeMap<u32, OpenCall<'js>>,
    /// Those of them that are no timer, wait or question.
    work: BTreeSet<u32>,
    requests: Requests,
    /// Timers that were cleared, and whose delivery may already have been on its way.
    cleared: BTreeSet<u32>,
}

#[derive(Clone, Copy, Default)]
struct Notes {
    count: usize,
    bytes: usize,
    closed: bool,
}

impl<'js> Bridge<'js> {
    pub fn install(ctx: &Ctx<'js>, link: Rc<Link>) -> Result<()> {
        let json: Object = ctx.globals().get("JSON")?;
        let originals = Originals {
            then: native::prototype_of(ctx, "Promise")?.get("then")?,
            big_int: ctx.globals().get("BigInt")?,
            parse: json.get("parse")?,
            stringify: json.get("stringify")?,
            raw_json: json.get("rawJSON")?,
            is_raw_json: json.get("isRawJSON")?,
        };
        ctx.store_userdata(Self {
            link,
            activation: Cell::default(),
            originals,
            kept: RefCell::default(),
            script: OnceCell::new(),
            result: OnceCell::new(),
            shifts: OnceCell::new(),
            toolbox: OnceCell::new(),
            libraries: OnceCell::new(),
            modules: RefCell::default(),
            models: OnceCell::new(),
            failure: OnceCell::new(),
            unhandled: RefCell::default(),
            now: Cell::default(),
            random: RefCell::default(),
            calls: RefCell::default(),
            waits: RefCell::default(),
            unchecked_calls: Cell::default(),
            notes: Cell::default(),
        })?;
        Ok(())
    }

    pub fn of<'a>(ctx: &'a Ctx<'js>) -> UserDataGuard<'a, Self> {
        ctx.userdata().expect("a realm gets its bridge before anything else")
    }

    pub fn begin(&self, start: &Start) {
        self.activation.set(start.activation);
        self.now.set(start.at);
        self.unchecked_calls.set(start.unchecked_calls);
        let stream =
            blake3::Hasher::new_derive_key(RANDOM_CONTEXT).update(&start.seed).finalize_xof();
        self.random.replace(Some(BufReader::with_capacity(blake3::BLOCK_LEN, stream)));
    }

    pub fn keep(&self, value: Value<'js>) -> Kept {
        let mut kept = self.kept.borrow_mut();
        kept.push(value);
        Kept(kept.len() - 1)
    }

    pub fn kept(&self, Kept(index): Kept) -> Value<'js> {
        self.kept.borrow()[index].clone()
    }

    pub fn fill_random(&self, bytes: &mut [u8]) {
        let mut random = self.random.borrow_mut();
        let stream = random.as_mut().expect("a script runs only after `begin`");
        stream.read_exact(bytes).expect("the stream has no end");
    }

    /// Sends a call, and returns its position.
    pub fn issue(&self, op: &str, args: &str, call: OpenCall<'js>) -> u32 {
        let (activation, calls) = (self.activation.get(), &mut *self.calls.borrow_mut());
        let position = calls.issued;
        if (op == FETCH || op.contains('/'))
            && let Some(position) =
                calls.requests.issued(position, (op, args), |at| calls.open[&at].has_lost())
        {
            self.link.send(&FromWorker::Retry { activation, position });
        }
        self.link.send(&FromWorker::Call { activation, op, args });
        calls.issued += 1;
        calls.open.insert(position, call);
        match op {
            WAIT_FOR_EVENT => self.waits.borrow_mut().opened(position),
            SLEEP | SET_TIMEOUT | ASK => {}
            _ => drop(calls.work.insert(position)),
        }
        position
    }

    /// Whether the arguments of the next call are to be checked; see [`Start::unchecked_calls`].
    pub fn checks_arguments(&self) -> bool {
        self.calls.borrow().issued >= self.unchecked_calls.get()
    }

    pub fn suspend(&self, position: u32, is_suspended: bool) {
        let activation = self.activation.get();
        self.link.send(&FromWorker::Suspend { activation, position, is_suspended });
    }

    /// Does nothing unless a timer is open at `position`.
    pub fn clear_timer(&self, position: u32) {
        let mut calls = self.calls.borrow_mut();
        if let Some(OpenCall { waiter: Waiter::Timer { .. }, .. }) = calls.open.get(&position) {
            calls.open.remove(&position);
            calls.cleared.insert(position);
            self.link.send(&FromWorker::Clear { activation: self.activation.get(), position });
        }
    }

    /// The call that a delivery settles, or `None` for a cleared timer.
    pub fn take_call(&self, position: u32) -> std::result::Result<Option<OpenCall<'js>>, Failure> {
        let mut calls = self.calls.borrow_mut();
        let call = calls.open.remove(&position);
        calls.work.remove(&position);
        calls.requests.closed(position, || call.as_ref().is_some_and(OpenCall::has_lost));
        self.waits.borrow_mut().closed(position);
        if call.is_some() || calls.cleared.remove(&position) {
            return Ok(call);
        }
        let cause = if position < calls.issued { "already has one" } else { "was never made" };
        let message = format!("the journal has an outcome for call {position}, which {cause}");
        Err(Failure::new("replay_mismatch", message))
    }

    pub fn open_calls(&self) -> usize {
        self.calls.borrow().open.len()
    }

    pub fn promise_of(&self, position: u32) -> Option<Value<'js>> {
        self.calls.borrow().open.get(&position)?.promise().cloned()
    }

    /// Whether a call is open that the run must wait for, though the script has returned.
    pub fn has_work_left(&self) -> bool {
        let calls = self.calls.borrow();
        calls.work.iter().rev().any(|position| !calls.open[position].has_lost())
    }

    /// The first open call that code of the script's was to follow, and a warning that it never will.
    pub fn dropped_code(&self) -> Option<(CallSite<'js>, &'static str)> {
        let calls = self.calls.borrow();
        calls.open.iter().find_map(|(position, call)| {
            // A program's result has a warning of its own for a tool that lost a race.
            let may_lose_code = self.waits.borrow().is_open(*position)
                || calls.work.contains(position) && self.toolbox.get().is_none();
            Some((call.site.clone(), races::dropped_code(&call.waiter, may_lose_code)?))
        })
    }

    pub fn note(&self, mut kind: NoteKind, mut text: String) {
        let mut notes = self.notes.get();
        if notes.closed {
            return;
        }
        native::shorten(&mut text, MAX_NOTE_BYTES);
        notes.count += 1;
        notes.bytes += text.len();
        notes.closed = notes.count > MAX_RUN_NOTES || notes.bytes > MAX_RUN_NOTE_BYTES;
        self.notes.set(notes);
        if notes.closed {
            kind = NoteKind::Warn;
            text = format!(
                "the log is full ({MAX_RUN_NOTES} lines or {} MiB); the rest is dropped",
                MAX_RUN_NOTE_BYTES >> 20
            );
        }
        self.link.send(&FromWorker::Note { activation: self.activation.get(), kind, text: &text });
    }
}
