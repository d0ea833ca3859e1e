//! Approval binds exact bytes and roots.

use basal_core::InstallState::*;
use basal_core::*;
use serde_json::json;

use crate::rig::*;

fn install(rig: &mut Rig, version: u32, script: &str) -> Result<(InstallState, bool), String> {
    let installed = rig.install(rig.submission(json!({ "version": version }), script));
    installed.map(|installed| (installed.state, installed.new)).map_err(|error| error.code)
}

fn hash(rig: &Rig, version: u32, script: &str) -> String {
    rig.submission(json!({ "version": version }), script).code.hash
}

#[test]
fn a_version_has_one_card_and_one_set_of_bytes() {
    let mut rig = Rig::empty();
    assert_eq!(install(&mut rig, 1, "a"), Ok((Pending, true)));
    assert_eq!(install(&mut rig, 1, "a"), Ok((Pending, false)));
    assert_eq!(install(&mut rig, 1, "b"), Err("version_conflict".into()));
    assert_eq!(rig.cards().len(), 1);

    assert_eq!(rig.approve(&hash(&rig, 1, "b")).unwrap_err().code, "hash_mismatch");
    assert_eq!([(); 2].map(|()| rig.approve(&hash(&rig, 1, "a"))), [Ok(1), Ok(1)]);
    assert_eq!(rig.approve(&hash(&rig, 1, "b")).unwrap_err().code, "stale");
    assert_eq!((install(&mut rig, 1, "a"), rig.cards()), (Ok((Approved, false)), vec![]));
}

#[test]
fn a_newer_install_takes_the_place_of_the_pending_one_and_versions_only_rise() {
    let mut rig = Rig::with(json!({}));
    install(&mut rig, 3, "").unwrap();
    install(&mut rig, 4, "").unwrap();
    assert_eq!(rig.cards().len(), 1);
    assert_eq!(rig.approve(&hash(&rig, 3, "")).unwrap_err().code, "hash_mismatch");
    assert_eq!(install(&mut rig, 3, ""), Ok((Pending, true)));

    rig.restart();
    assert_eq!(rig.approve(&hash(&rig, 3, "")), Ok(4));
    assert_eq!(install(&mut rig, 1, ""), Err("version_conflict".into()));
    assert_eq!(install(&mut rig, 2, ""), Err("version_conflict".into()));
}

#[test]
fn another_binding_needs_its_own_card() {
    let mut rig = Rig::with(json!({}));
    let mut moved = rig.submission(json!({}), "");
    moved.grants.binding.fs_write[0].real = "/elsewhere".into();
    let card = rig.install(moved).unwrap();
    assert_eq!((card.state, card.new), (Pending, true));

    let hash = hash(&rig, 1, "");
    let mut approve = |card| rig.input(|core, now| core.approve(now, "f", &hash, Some(card)));
    assert_eq!(approve("c0-0").unwrap_err().code, "hash_mismatch");
    assert_eq!(approve(&card.card_id).unwrap().number, 2);
}

#[test]
fn a_rejection_stands_until_the_operator_asks_again() {
    let mut rig = Rig::empty();
    install(&mut rig, 1, "").unwrap();
    rig.input(|core, _| core.reject("f")).unwrap();
    rig.restart();
    assert_eq!((install(&mut rig, 1, ""), rig.cards()), (Ok((Rejected, false)), vec![]));
    assert_eq!(rig.approve(&hash(&rig, 1, "")).unwrap_err().code, "stale");
    let again = Submission { ask_again: true, ..rig.submission(json!({}), "") };
    assert_eq!(rig.install(again).unwrap().state, Pending);
}

#[test]
fn a_flow_id_belongs_to_whoever_installed_it_first() {
    let mut rig = Rig::empty();
    let mut submit = |id: &str, version: u32, author: Option<&str>| {
        let submission = rig.submission(json!({"id": id, "version": version}), "");
        let submission =
            Submission { author: author.map(Into::into), earlier: vec![], ..submission };
        rig.install(submission).map(drop).map_err(|error| error.code)
    };
    assert_eq!(
        [submit("f", 1, Some("ann")), submit("f", 2, Some("ann")), submit("f", 3, None)],
        [Ok(()), Ok(()), Ok(())]
    );
    assert_eq!(submit("f", 4, Some("bob")), Err("flow_id_taken".into()));
    assert_eq!(
        [submit("g", 1, None), submit("g", 2, Some("ann"))],
        [Ok(()), Err("flow_id_taken".into())]
    );
    assert_eq!(rig.core.flow("g").unwrap().row.number, 2);
}

#[test]
fn a_started_run_keeps_its_version_and_a_queued_one_takes_the_new_one() {
    let (mut rig, started, _) = Rig::running();
    let queued = rig.admit();
    let submission = rig.submission(json!({"version": 2, "concurrency": 2}), "");
    let hash = submission.code.hash.clone();
    rig.install(submission).unwrap();
    rig.approve(&hash).unwrap();
    let activation = rig.activation();
    assert_eq!((activation.id.run, activation.install.number), (queued.number, 2));
    rig.restart();
    let versions = rig.orders.iter().filter_map(|order| match order {
        Order::Activate(it) => Some((it.id.run, it.install.number)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(versions), [(started.number, 1), (queued.number, 2)]);
}
