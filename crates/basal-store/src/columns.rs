//! The core's values as columns, and back.

use basal_core::{Deadline, InstallRow, RunId, RunRow, RunState, Status};
use rusqlite::Row;
use serde::de::DeserializeOwned;

use crate::{Result, StoreError};

/// In the order of their stored numbers. Success is 0, which the index of states leaves out.
const STATES: [RunState; 8] = [
    RunState::Succeeded,
    RunState::Failed,
    RunState::Cancelled,
    RunState::Queued,
    RunState::Running,
    RunState::Waiting,
    RunState::NeedsReconcile,
    RunState::NeedsApproval,
];

pub fn state_number(state: RunState) -> usize {
    STATES.iter().position(|known| *known == state).expect("every state has a number")
}

/// The columns `paused` and `deadline`.
pub fn deadline_columns(deadline: Deadline) -> (bool, u64) {
    match deadline {
        Deadline::Paused { left_ms } => (true, left_ms),
        Deadline::At { uptime } => (false, uptime),
    }
}

pub fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str().map_err(StoreError::corrupt)?)?)
}

/// Reads the columns of `runs`, in the table's order.
pub fn run_row(row: &Row) -> Result<RunRow> {
    let state = STATES.get(row.get::<_, usize>(4)?);
    let state = *state.ok_or_else(|| StoreError::corrupt("a run has no known state"))?;
    let deadline = match (row.get(7)?, row.get(8)?) {
        (true, left_ms) => Deadline::Paused { left_ms },
        (false, uptime) => Deadline::At { uptime },
    };
    Ok(RunRow {
        id: RunId { number: row.get(0)?, tag: row.get(1)? },
        flow: row.get(2)?,
        install: row.get(3)?,
        status: Status { state, deadline, wake_at: row.get(9)? },
    })
}

/// Reads the columns of `installs`, in the table's order.
pub fn install_row(row: &Row) -> Result<InstallRow> {
    Ok(InstallRow {
        number: row.get(0)?,
        flow: row.get(1)?,
        version: row.get(2)?,
        code_hash: row.get(3)?,
        binding: json(row, 4)?,
        card_id: row.get(5)?,
        state: json(row, 6)?,
    })
}
