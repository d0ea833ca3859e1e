//! A journal that makes no sense is refused.

use std::collections::BTreeMap;

use basal_core::journal::{Entry, OutOfOrder, Phase, Record};
use basal_core::reply::Reply;
use basal_core::*;

use crate::rig::*;

#[test]
fn an_entry_out_of_turn_is_refused() {
    for record in [
        Record::Cancelled { position: 2 },
        Record::Outcome { position: 2, outcome: Ok(Json::null()) },
        Record::NotApplied { position: 0 },
        Record::Moved { position: 1, phase: Phase::Sent },
    ] {
        let (mut rig, run, _) = Rig::after([mutation(), mutation()]);
        rig.reply(run, 1, Reply::Unanswered(broken()));
        let mut entries = rig.entries(run.number);
        entries.push(Entry { at: START.wall, record });

        let flow = rig.core.flow("f").unwrap();
        let status = Status {
            state: RunState::Running,
            deadline: Deadline::Paused { left_ms: 1 },
            wake_at: None,
        };
        let snapshot = Snapshot {
            flows: vec![flow.row.clone()],
            installs: [(1, flow.approved.clone().unwrap())].into(),
            unfinished: vec![RunRow { id: run, flow: 1, install: 1, status }],
            ..Snapshot::default()
        };
        let mut core = Core::recover(START, snapshot, [0; 32], serving(), BTreeMap::new());
        assert!(matches!(core.journal_read(START, run.number, &entries), Err(OutOfOrder(_))));
        assert_eq!(core.out.effects, []);
    }
}
