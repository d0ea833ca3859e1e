//! What a trial may do to its scratch driver.

use std::task::{Context, Poll};

use basal_core::reply::Reply;
use basal_core::{CallId, Core, Failure};
use basal_store::Durability;

use super::{Driver, State, recover};
use crate::desk::Desk;
use crate::handle::Input;
use crate::seams::Event;

impl Driver {
    /// Takes turns until `is_far_enough`, or until only time or a reply can move it.
    pub(crate) fn poll_rest(
        &mut self,
        cx: &mut Context,
        is_far_enough: impl Fn(&Core) -> bool,
    ) -> Poll<Result<(), Failure>> {
        loop {
            self.turn()?;
            if is_far_enough(self.desk()?.core) {
                return Poll::Ready(Ok(()));
            }
            let mut is_stirred = false;
            while let Poll::Ready(Some(input)) = self.inputs.queue.poll_recv(cx) {
                self.take(input)?;
                is_stirred = true;
            }
            if let Some(trouble) = self.workers.health().trouble {
                return Poll::Ready(Err(Failure::new("worker_unavailable", trouble)));
            }
            if !is_stirred {
                return if self.workers.is_busy() { Poll::Pending } else { Poll::Ready(Ok(())) };
            }
        }
    }

    pub(crate) fn desk(&mut self) -> Result<Desk<'_>, Failure> {
        match &mut self.state {
            State::Open(open) => {
                Ok(open.desk(&*self.clock, &mut self.ledger, &mut *self.disk, &self.settings))
            }
            State::Closed { error, .. } => Err(error.clone().into()),
        }
    }

    pub(crate) fn has_calls_in_flight(&self) -> bool {
        self.ledger.has_calls_in_flight()
    }

    pub(crate) fn is_in_flight(&self, call: CallId) -> bool {
        self.ledger.ticket(call).is_some()
    }

    /// In place of the host.
    pub(crate) fn reply(&mut self, call: CallId, reply: Reply) -> Result<(), Failure> {
        let Some(ticket) = self.ledger.ticket(call) else { return Ok(()) };
        Ok(self.take(Input::Event(Event::Replied(ticket, reply)))?)
    }

    /// Loses the core, the workers and the calls in flight, and recovers from the store.
    pub(crate) fn crash(&mut self) -> Result<(), Failure> {
        let mut desk = self.desk()?;
        desk.settle()?;
        desk.store.commit(Durability::Written)?;
        let (now, awake) = (desk.now, desk.core.awake().clone());
        self.ledger.forget();
        self.workers.clear();
        if let State::Open(open) = &mut self.state {
            open.core = recover(
                now,
                &mut open.store,
                &mut *self.clock,
                &self.ledger,
                awake,
                &self.settings,
            )?;
        }
        Ok(())
    }
}
