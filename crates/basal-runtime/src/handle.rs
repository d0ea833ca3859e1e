//! The way into a running driver, for seams and ops alike.

use std::collections::BTreeMap;

use basal_core::calls::lint::Survey;
use basal_core::codemode::Rules;
use basal_core::{Failure, RunId};
use tokio::sync::{mpsc, oneshot, watch};

use crate::channels::Channels;
use crate::desk::Desk;
use crate::scratch::{Trace, Trial};
use crate::seams::{Event, Host};
use crate::views::RunView;
use crate::waiters::Patience;
use crate::workers::{Check, WorkersHealth};

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Failure>>;

/// Work on the core and the store. It gives what to do once that work is durable, or is not.
pub(crate) type Errand = Box<dyn FnOnce(Result<&mut Desk, Failure>) -> Parting + Send>;
pub(crate) type Parting = Box<dyn FnOnce(Result<(), Failure>)>;

pub(crate) type Inquiry = Box<dyn FnOnce(&mut dyn Host) + Send>;
pub(crate) type Finder = Box<dyn FnOnce(&mut Desk) -> Result<RunId, Failure> + Send>;

pub(crate) enum Input {
    Event(Event),
    Errand(Errand),
    /// Work whose loss in a crash is safe, and which nobody waits for.
    Chore(Box<dyn FnOnce(&mut Desk) + Send>),
    /// A question for the host alone, whose answer needs no commit.
    Host(Inquiry),
    Wait(Finder, Patience, Answer<RunView>),
    Check(Check),
    Trial(Box<Trial>, Answer<Trace>),
    Workers(Answer<WorkersHealth>),
    Rules(BTreeMap<String, Rules>),
    Drain {
        within_ms: u64,
    },
}

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Handle {
    inputs: mpsc::UnboundedSender<Input>,
    /// Changes when an inbox or the outbox may have something new.
    pub(crate) news: watch::Receiver<()>,
    /// Changes with each commit that changes anything.
    pub(crate) pulse: watch::Receiver<u64>,
    /// Whoever delivers the outbox says here how that goes, for `flow.health`.
    pub channels: Channels,
}

/// The driver's end of a [`Handle`].
pub struct Inputs {
    pub(crate) queue: mpsc::UnboundedReceiver<Input>,
    pub(crate) news: watch::Sender<()>,
    pub(crate) pulse: watch::Sender<u64>,
}

pub fn channel() -> (Handle, Inputs) {
    let ((inputs, queue), (tell, news)) = (mpsc::unbounded_channel(), watch::channel(()));
    let (beat, pulse) = watch::channel(0);
    (
        Handle { inputs, news, pulse, channels: Channels::default() },
        Inputs { queue, news: tell, pulse: beat },
    )
}

impl Handle {
    /// The code of the failure that a caller gets when the driver ends before answering.
    pub const STOPPED: &str = "stopped";

    pub fn post(&self, event: Event) {
        self.send(Input::Event(event));
    }

    /// Replaces every agent's rules, for the calls that are made from now on.
    pub fn set_rules(&self, rules: BTreeMap<String, Rules>) {
        self.send(Input::Rules(rules));
    }

    /// Begins nothing new, gives the effects in flight this long to end, and stops the driver.
    pub fn drain(&self, within_ms: u64) {
        self.send(Input::Drain { within_ms });
    }

    /// Runs `work` in the driver. The answer waits until all that it saw would survive a power cut.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Desk) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.request(|answer| {
            Input::Errand(Box::new(|desk| {
                let result = desk.and_then(work);
                Box::new(|committed| drop(answer.send(committed.and(result))))
            }))
        })
        .await
    }

    /// Answers when the run that `find` gives has ended or needs the operator.
    pub(crate) async fn wait(
        &self,
        patience: Patience,
        find: impl FnOnce(&mut Desk) -> Result<RunId, Failure> + Send + 'static,
    ) -> Result<RunView, Failure> {
        self.request(|answer| Input::Wait(Box::new(find), patience, answer)).await
    }

    pub(crate) fn chore(&self, work: impl FnOnce(&mut Desk) + Send + 'static) {
        self.send(Input::Chore(Box::new(work)));
    }

    pub(crate) async fn host<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut dyn Host) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        self.request(|answer| Input::Host(Box::new(|host| drop(answer.send(Ok(ask(host))))))).await
    }

    /// Compiles a script in a confined worker of its author's own.
    pub(crate) async fn check(
        &self,
        author: Option<String>,
        file: String,
        script: String,
    ) -> Result<(), Failure> {
        self.request(|answer| Input::Check(Check { author, script, file, surveys: false, answer }))
            .await
            .map(drop)
    }

    /// Has a worker read a script. It may fail, and nothing that it says is trusted.
    pub(crate) async fn survey(
        &self,
        author: Option<String>,
        file: String,
        script: String,
    ) -> Option<Survey> {
        let surveyed = self
            .request(|answer| Input::Check(Check { author, script, file, surveys: true, answer }));
        surveyed.await.ok()?.read().ok()
    }

    /// Runs a flow on a scratch store.
    pub(crate) async fn try_out(&self, trial: Trial) -> Result<Trace, Failure> {
        self.request(|answer| Input::Trial(Box::new(trial), answer)).await
    }

    pub(crate) async fn workers(&self) -> Result<WorkersHealth, Failure> {
        self.request(Input::Workers).await
    }

    async fn request<T>(&self, input: impl FnOnce(Answer<T>) -> Input) -> Result<T, Failure> {
        let (answer, answered) = oneshot::channel();
        self.send(input(answer));
        let stopped = |_| Err(Failure::new(Handle::STOPPED, "basal stopped before it answered"));
        answered.await.unwrap_or_else(stopped)
    }

    fn send(&self, input: Input) {
        // A driver that has ended wants nothing more, and a caller hears so from its dropped answer.
        let _ = self.inputs.send(input);
    }
}
