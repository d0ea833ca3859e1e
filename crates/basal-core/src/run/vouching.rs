//! Before each activation of a relayed flow, its host must say that the approval still stands.

use super::Step;
use crate::{ActivationId, Effect};

/// A host that cannot tell says nothing, and is asked again.
const ASK_AGAIN_MS: u64 = 2_000;

#[derive(Debug, Default, PartialEq)]
pub(super) enum Vouch {
    #[default]
    Unasked,
    /// `again_at` is an uptime.
    Asked {
        id: ActivationId,
        again_at: u64,
    },
    Given,
}

impl Vouch {
    pub fn asks_again_at(&self) -> Option<u64> {
        match self {
            Vouch::Asked { again_at, .. } => Some(*again_at),
            _ => None,
        }
    }
}

impl Step<'_> {
    /// Asks, if the next activation has yet to be vouched for. Nobody approves a program.
    pub(super) fn is_vouched_for(&mut self) -> bool {
        let id = match self.live.vouch {
            _ if !self.install.is_relayed() || self.install.is_codemode() => return true,
            Vouch::Given => return true,
            Vouch::Asked { again_at, .. } if self.now.uptime < again_at => return false,
            Vouch::Asked { id, .. } => id,
            Vouch::Unasked => {
                *self.activations += 1;
                ActivationId { run: self.id.number, serial: *self.activations }
            }
        };
        self.live.vouch = Vouch::Asked { id, again_at: self.now.uptime + ASK_AGAIN_MS };
        self.out.effects.push(Effect::Vouch(id, self.install.clone()));
        false
    }

    /// Takes a host's word, if it answers the question that is open.
    pub fn vouched(&mut self, answered: ActivationId) {
        if matches!(self.live.vouch, Vouch::Asked { id, .. } if id == answered) {
            self.live.vouch = Vouch::Given;
        }
    }
}
