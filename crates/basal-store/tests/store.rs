//! A store on a real disk: what it keeps, and the damage that it notices.

use basal_core::journal::{End, Entry, NoteKind, Record};
use basal_core::*;
use basal_store::{Disk, Durability, FileDisk, RunFilter, Store, StoreError};
use tempfile::TempDir;

struct Place(TempDir);

impl Place {
    /// With two flows, each with one install.
    fn new() -> (Place, Store) {
        let place = Place(tempfile::tempdir().unwrap());
        let mut store = place.open().unwrap();
        for number in [1, 2] {
            let manifest = format!(
                r#"{{"id":"f{number}","version":7,"purpose":"p","trigger":{{"manual":{{}}}}}}"#
            );
            let code = Code::new(String::new(), manifest, Default::default());
            let install = InstallRow {
                number,
                flow: number,
                version: 7,
                code_hash: code.hash.clone(),
                binding: Default::default(),
                card_id: String::new(),
                state: InstallState::Approved,
            };
            commit(&mut store, 0, vec![Change::CodeSaved(code), Change::InstallSaved(install)]);
        }
        (place, store)
    }

    fn open(&self) -> Result<Store, StoreError> {
        Store::open(&mut FileDisk(self.0.path().join("store.db")))
    }

    /// Changes the closed store as a bug would, so that its pages get good checksums.
    fn tamper(&self, sql: &str) {
        let db = FileDisk(self.0.path().join("store.db")).connect().unwrap();
        assert!(db.execute(sql, []).unwrap() > 0);
    }
}

fn commit(store: &mut Store, uptime: u64, mut changes: Vec<Change>) {
    store.stage(uptime, &mut changes);
    store.commit(Durability::Written).unwrap();
}

fn note(text: impl ToString) -> Entry {
    Entry { at: 0, record: Record::Note { kind: NoteKind::Info, text: text.to_string() } }
}

fn journaled(run: RunNumber, text: impl ToString) -> Change {
    Change::Journaled { run, entry: note(text) }
}

fn row(number: RunNumber, flow: FlowNumber, state: RunState) -> RunRow {
    let status = Status { state, deadline: Deadline::At { uptime: 9 }, wake_at: None };
    RunRow { id: RunId { number, tag: 5 }, flow, install: flow, status }
}

fn admitted(number: RunNumber, flow: FlowNumber) -> Vec<Change> {
    let run = row(number, flow, RunState::Running);
    vec![Change::RunAdmitted { run, at: 0 }, journaled(number, 0)]
}

fn is_corrupt<T>(result: Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Corrupt(_)))
}

#[test]
fn interleaved_journals_come_back_whole_across_reopenings_and_written_heads() {
    let (place, mut store) = Place::new();
    commit(&mut store, 0, [admitted(1, 1), admitted(2, 1)].concat());
    for turn in 1..=3_000_u64 {
        let changes = [1, 2].map(|run| [journaled(run, 2 * turn - 1), journaled(run, 2 * turn)]);
        commit(&mut store, turn, changes.concat());
        if turn % 1_400 == 0 {
            drop(store);
            store = place.open().unwrap();
            assert_eq!(store.uptime(), turn);
        }
    }
    let expected: Vec<Entry> = (0..=6_000).map(note).collect();
    assert!([1, 2].into_iter().all(|run| store.journal(run).unwrap() == expected));
    assert_eq!(store.verify(), Ok(2));
}

#[test]
fn a_query_sees_staged_changes_which_only_a_commit_keeps() {
    let (place, mut store) = Place::new();
    store.stage(3, &mut admitted(1, 1));
    assert_eq!(store.journal(1).unwrap(), [note(0)]);
    drop(store);
    assert_eq!(place.open().unwrap().snapshot().unwrap().unfinished, []);
}

#[test]
fn the_uptime_of_a_commit_without_a_journal_row_is_kept() {
    let (place, mut store) = Place::new();
    commit(&mut store, 4, admitted(1, 1));
    let status = Status {
        deadline: Deadline::Paused { left_ms: 3 },
        wake_at: Some(8),
        state: RunState::Waiting,
    };
    commit(&mut store, 6, vec![Change::RunMoved { run: 1, status }]);
    store.close().unwrap();

    let mut store = place.open().unwrap();
    assert_eq!(store.uptime(), 6);
    assert_eq!(
        store.snapshot().unwrap().unfinished,
        [RunRow { status, ..row(1, 1, RunState::Running) }]
    );
}

#[test]
fn a_changed_or_missing_journal_row_is_noticed() {
    for damage in [
        "UPDATE journal SET run = 2 WHERE id = 3",
        "UPDATE journal SET back = 0 WHERE id = 3",
        "UPDATE journal SET uptime = 1 WHERE id = 3",
        "UPDATE journal SET entries = x'' WHERE id = 3",
        "DELETE FROM journal WHERE id = 3",
    ] {
        let (place, mut store) = Place::new();
        commit(&mut store, 0, [admitted(1, 1), admitted(2, 1)].concat());
        [1, 2].into_iter().for_each(|run| commit(&mut store, 0, vec![journaled(run, "next")]));
        store.close().unwrap();
        place.tamper(damage);
        assert!(is_corrupt(place.open()), "{damage}");
    }
}

#[test]
fn a_run_that_points_at_another_journal_stops_the_store() {
    let (place, mut store) = Place::new();
    commit(&mut store, 0, admitted(1, 1));
    // Large enough that the heads are written, and start-up scans nothing.
    commit(&mut store, 0, [admitted(2, 1), vec![journaled(2, "x".repeat(8 << 20))]].concat());
    store.close().unwrap();
    place.tamper("UPDATE runs SET head = 1 WHERE number = 2");

    let mut store = place.open().unwrap();
    assert_eq!(store.journal(1).unwrap(), [note(0)]);
    assert!(is_corrupt(store.verify()) && is_corrupt(store.commit(Durability::Written)));
}

#[test]
fn code_that_is_not_what_was_approved_is_not_loaded() {
    let (place, mut store) = Place::new();
    assert_eq!(store.install(1).unwrap().grants.manifest.id, "f1");
    store.close().unwrap();
    place.tamper("UPDATE code SET script = 'other'");
    assert!(is_corrupt(place.open().unwrap().install(1)));
}

#[test]
fn runs_are_listed_newest_first_by_any_filter() {
    let (_place, mut store) = Place::new();
    for number in 1..=6 {
        commit(&mut store, 0, admitted(number, 1 + number % 2));
    }
    let failed = End::Threw(Failure::new("code", "message"));
    for (run, end) in
        [(1, End::Returned(Json::null())), (2, End::Returned(Json::null())), (3, failed.clone())]
    {
        commit(&mut store, 0, vec![Change::RunEnded { run, end, at: 4 }]);
    }
    let mut list = |flow, state, before, limit| -> Vec<RunNumber> {
        let runs = store.runs(RunFilter { flow, state, before, limit }).unwrap();
        runs.iter().map(|run| run.row.id.number).collect()
    };
    assert_eq!(list(None, None, Some(6), 3), [5, 4, 3]);
    assert_eq!(list(Some(1), None, None, 9), [6, 4, 2]);
    assert_eq!(list(None, Some(RunState::Succeeded), None, 9), [2, 1]);
    assert_eq!(list(Some(2), Some(RunState::Running), None, 9), [5]);

    let run = store.run(RunId { number: 3, tag: 5 }).unwrap().unwrap();
    assert_eq!((run.version, run.ended_at, run.end), (7, Some(4), Some(failed)));
    assert_eq!(store.run(RunId { number: 3, tag: 6 }), Ok(None));
}
