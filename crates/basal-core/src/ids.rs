//! Names for flows, installs, runs, calls and activations.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// A flow's number within one store.
pub type FlowNumber = u64;

/// An install's number within one store.
pub type InstallNumber = u64;

/// A run's number within one store. It rises in the order of admission.
pub type RunNumber = u64;

/// A call's number within its run, from 0 in the order issued.
pub type Position = u32;

/// A run's public name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId {
    pub number: RunNumber,
    /// Drawn when the store opened, since another node or a restored copy counts the same numbers.
    pub tag: u64,
}

impl RunId {
    /// The idempotency key of the call at `position`.
    pub fn key(self, position: Position) -> String {
        format!("{self}-{position}")
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "r{}-{:012x}", self.number, self.tag)
    }
}

impl FromStr for RunId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<RunId, Failure> {
        let parts = text.strip_prefix('r').and_then(|rest| rest.split_once('-'));
        let id = parts.and_then(|(number, tag)| {
            let number = number.parse::<i64>().ok()?.try_into().ok()?;
            Some(RunId { number, tag: u64::from_str_radix(tag, 16).ok()? })
        });
        id.ok_or_else(|| {
            let message = format!("{text:?} is not a run id, such as r12-5f0c9e1d77ab");
            Failure::new("not_found", message)
        })
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for RunId {
    type Error = Failure;

    fn try_from(text: String) -> Result<RunId, Failure> {
        text.parse()
    }
}

/// One attempt at a call. Only the operator's word that a call never arrived starts another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    pub run: RunId,
    pub position: Position,
    pub attempt: u32,
}

impl CallId {
    /// The id of the card that asks the operator about it.
    pub fn card_id(self) -> String {
        format!("{}-{}", self.run.key(self.position), self.attempt)
    }
}

/// One stretch of a run on one worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActivationId {
    pub run: RunNumber,
    /// No two activations of one core share it.
    pub serial: u64,
}
