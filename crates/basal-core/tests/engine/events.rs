//! Events start one run for each flow, and reach each waiting run once.

use std::collections::BTreeSet;

use basal_core::RunState::*;
use basal_core::event::{Event, Filter, fits};
use basal_core::journal::Call;
use basal_core::*;
use serde_json::{Value, json};

use crate::rig::*;

fn event(key: &str, headers: Value) -> Event {
    let headers = serde_json::from_value(headers).unwrap();
    Event {
        readers: None,
        module: "m".into(),
        name: "n".into(),
        version: 1,
        event_key: key.into(),
        headers,
        body: Json::null(),
    }
}

fn on(subscription: Value) -> Value {
    let mut all = json!({"module": "m", "name": "n", "version": 1});
    all.as_object_mut().unwrap().extend(subscription.as_object().unwrap().clone());
    json!({"trigger": {"events": [all]}, "waits": [{"module": "m", "name": "n"}], "ask": true, "concurrency": 2})
}

fn publish_at(rig: &mut Rig, event: Event, published_at: Option<i64>) -> Result<Published, String> {
    let seen = [Seen::Wholly, Seen::InPart]
        .into_iter()
        .find(|it| rig.receipt(Seen::FLOW, &it.key(&event)).is_some());
    let flows = rig.core.subscribers(&event).into_iter();
    let receipts =
        flows.filter_map(|flow| Some((flow, rig.receipt(flow, &event.receipt())?))).collect();
    let mut waits = BTreeSet::new();
    for change in &rig.changes {
        match change {
            Change::WaitOpened { run, position, filter } if filter.matches(&event) => {
                _ = waits.insert((*run, *position))
            }
            Change::WaitClosed { run, position } => _ = waits.remove(&(*run, *position)),
            _ => {}
        }
    }
    let publication = Publication {
        event,
        published_at,
        seen: seen.unwrap_or(Seen::Never),
        receipts,
        waits: waits.into_iter().collect(),
    };
    rig.input(|core, now| core.publish(now, publication)).map_err(|error| error.code)
}

/// Gives the numbers of the runs that it starts.
fn publish(rig: &mut Rig, key: &str) -> Vec<RunNumber> {
    publish_at(rig, event(key, json!({"h": key})), None)
        .unwrap()
        .runs
        .iter()
        .map(|run| run.number)
        .collect()
}

fn wait(options: Value) -> Call {
    let mut all = json!({"module": "m", "name": "n"});
    all.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    call("waitForEvent", json!({ "options": all }))
}

/// The keys of the events that were delivered.
fn keys(rig: &mut Rig) -> Value {
    let key = |(position, text): (Position, String)| {
        json!([position, serde_json::from_str::<Value>(&text).unwrap()["event_key"]])
    };
    rig.delivered().into_iter().map(key).collect()
}

fn waiting(calls: impl IntoIterator<Item = Call>) -> (Rig, RunId, ActivationId) {
    let mut rig = Rig::with(on(json!({"match": {"h": "start*"}})));
    publish(&mut rig, "start");
    let activation = rig.activation().id;
    rig.turn(activation, calls);
    let run = rig.core.run_id(1).unwrap();
    (rig, run, activation)
}

#[test]
fn only_a_star_is_special_and_an_empty_header_never_matches() {
    for (pattern, text, expected) in [
        ("a*b*c", "a-b-c", true),
        ("a*b*c", "abc", true),
        ("a*b*c", "ac", false),
        ("a*a", "a", false),
        ("*b*b*", "abab", true),
        ("*b*b*", "aba", false),
        ("a?[b]", "a?[b]", true),
        ("a.", "ab", false),
    ] {
        assert_eq!(fits(pattern, text), expected, "{pattern} {text}");
    }
    let filter = |patterns| Filter {
        module: "m".into(),
        name: "n".into(),
        versions: vec![1],
        patterns: serde_json::from_value(patterns).unwrap(),
        literal: Default::default(),
    };
    for (patterns, headers, expected) in [
        (json!({"h": "*"}), json!({"h": "x"}), true),
        (json!({"h": "*"}), json!({"h": ""}), false),
        (json!({"h": "*"}), json!({}), false),
        (json!({"h": "A"}), json!({"h": "a"}), false),
        (json!({"repo": "Ab/C", "h": "x"}), json!({"repo": "aB/c", "h": "x"}), true),
        (json!({"repo": "Ab/C", "h": "x"}), json!({"repo": "aB/c", "h": "y"}), false),
    ] {
        let (filter, event) = (filter(patterns), event("k", headers));
        assert_eq!(filter.matches(&event), expected);
        assert!(!expected || event.anchors().any(|anchor| anchor == filter.anchor()));
    }
    for other in [
        Event { version: 2, ..event("k", json!({})) },
        Event { name: "x".into(), ..event("k", json!({})) },
    ] {
        assert!(!filter(json!({})).matches(&other));
    }
}

#[test]
fn an_event_starts_one_run_for_each_flow_that_had_been_approved() {
    let mut rig = Rig::with(on(json!({})));
    assert_eq!(publish(&mut rig, "a"), [1]);
    let mut other = on(json!({}));
    other["id"] = "g".into();
    rig.pass(10);
    rig.deploy(other);
    rig.restart();
    assert!(publish_at(&mut rig, event("a", json!({})), None).unwrap().duplicate);
    assert_eq!((publish(&mut rig, "a"), publish(&mut rig, "b")), (vec![1], vec![2, 3]));
    for (key, at, runs) in [("c", 9, 1), ("d", 10, 2)] {
        assert_eq!(
            publish_at(&mut rig, event(key, json!({})), Some(START.wall + at)).unwrap().runs.len(),
            runs
        );
    }
    rig.now.wall -= 1_000;
    assert_eq!(publish(&mut rig, "e").len(), 2);
}

#[test]
fn an_event_that_comes_late_starts_a_flow_only_if_that_listened_for_it_when_it_was_published() {
    let mut rig = Rig::with(on(json!({"match": {"h": "a"}})));
    let steps: [&dyn Fn(&mut Rig); 6] = [
        &|rig| _ = rig.input(|core, now| core.disable(now, 1, Disabler::Operator, None)),
        &|rig| _ = rig.input(|core, now| core.enable(now, 1, Disabler::Operator)),
        &|rig| _ = rig.input(|core, now| core.revoke(now, 1)),
        &|rig| rig.deploy(json!({"version": 2})),
        &|rig| rig.deploy(json!({"version": 3, "trigger": on(json!({}))["trigger"]})),
        &|rig| rig.restart(),
    ];
    for step in steps {
        rig.pass(10);
        step(&mut rig);
    }
    let starts = |rig: &mut Rig, header: &str| {
        Vec::from_iter((0..6).map(|period| {
            let event = event(&format!("{header}{period}"), json!({ "h": header }));
            publish_at(rig, event, Some(START.wall + 10 * period)).unwrap().runs.len()
        }))
    };
    assert_eq!(starts(&mut rig, "a"), [1, 0, 1, 0, 0, 1]);
    assert_eq!(starts(&mut rig, "b"), [0, 0, 0, 0, 0, 1]);
}

#[test]
fn an_event_that_is_too_old_starts_nothing_also_from_the_backlog() {
    let mut rig = Rig::with(on(json!({"max_age": "1s"})));
    rig.pass(31 * 86_400_000);
    let mut aged = |key, age: i64| {
        let at = rig.now.wall - age;
        publish_at(&mut rig, event(key, json!({})), Some(at)).map(|it| it.runs.len())
    };
    assert_eq!([aged("a", 1_001), aged("b", 30 * 86_400_000)], [Ok(0), Ok(0)]);
    assert_eq!(aged("c", 30 * 86_400_000 + 1), Err("event_too_old".into()));
    assert_eq!(
        [aged("d", 1_000), aged("e", 0), aged("f", 1), aged("g", 0)],
        [Ok(1), Ok(1), Ok(1), Ok(1)]
    );

    let (stale, fresh) = (rig.core.run_id(3).unwrap(), rig.core.run_id(4).unwrap());
    rig.pass(1_000);
    let Order::Activate(first) = rig.orders[0].clone() else { panic!() };
    rig.finish(first.id);
    assert_eq!((rig.code(stale).as_str(), rig.state(fresh)), ("expired", Running));
}

#[test]
fn a_full_backlog_refuses_and_counts_and_the_repeat_reaches_only_those_who_missed_it() {
    let mut fields = on(json!({}));
    fields["limits"] = json!({"runs_per_minute": 100_000});
    let mut rig = Rig::with(fields.clone());
    let runs: Vec<_> = (0..MAX_BACKLOG + 2).map(|_| rig.admit()).collect();
    fields["id"] = "g".into();
    rig.deploy(fields);
    for _ in 0..2 {
        assert_eq!(publish_at(&mut rig, event("k", json!({})), None), Err("backlog_full".into()));
    }
    assert_eq!(rig.core.flow("f").unwrap().row.refused, 2);

    rig.input(|core, now| core.cancel(now, runs[5].number));
    let before = runs.len() as u64;
    assert_eq!(publish(&mut rig, "k"), [before + 2, before + 1]);
    assert_eq!(rig.changes.iter().filter(|it| matches!(it, Change::EventKept { .. })).count(), 1);
}

#[test]
fn a_wait_gets_the_oldest_event_since_admission_once_and_never_its_own_trigger() {
    let (mut rig, run, activation) = waiting([query()]);
    ["a", "b", "c"].into_iter().for_each(|key| drop(publish(&mut rig, key)));
    rig.turn(
        activation,
        [
            wait(json!({"match": {"h": "b"}})),
            wait(json!({})),
            wait(json!({"timeout": 0})),
            wait(json!({})),
            wait(json!({})),
        ],
    );
    // The script sees each event before the next wait is searched for.
    (0..2).for_each(|_| rig.turn(activation, []));
    assert_eq!(keys(&mut rig), json!([[1, "b"], [2, "a"], [3, "c"]]));
    publish(&mut rig, "d");
    assert_eq!(keys(&mut rig), json!([[4, "d"]]));

    rig.reply(run, 0, done(json!({})));
    rig.restart();
    let replay = rig.activation();
    rig.turn(replay.id, rig.calls(run).into_iter().chain([wait(json!({"match": {"h": "a"}}))]));
    assert_eq!(keys(&mut rig), json!([]));
}

#[test]
fn a_wait_takes_no_event_while_it_has_lost_a_race_or_may_be_about_to() {
    let (mut rig, run, activation) = waiting([wait(json!({})), sleep(100)]);
    rig.pass(100);
    assert_eq!(rig.delivered(), outcomes([(1, "null")]));
    publish(&mut rig, "a");
    rig.report(activation, Report::Suspend { position: 0, is_suspended: true });
    rig.turn(activation, [sleep(100)]);
    publish(&mut rig, "b");
    assert_eq!((keys(&mut rig), rig.state(run)), (json!([]), Waiting));

    rig.pass(100);
    rig.delivered();
    rig.report(activation, Report::Suspend { position: 0, is_suspended: false });
    rig.turn(activation, [sleep(0)]);
    assert_eq!(keys(&mut rig), json!([[0, "a"], [3, null]]));
}

#[test]
fn a_wait_that_is_wanted_again_takes_only_an_event_from_before_its_timeout() {
    for (after_ms, expected) in [(200, json!([[0, "a"]])), (201, json!([[0, null], [3, "a"]]))] {
        let (mut rig, _, activation) = waiting([wait(json!({"timeout": 300})), sleep(100)]);
        rig.pass(100);
        rig.report(activation, Report::Suspend { position: 0, is_suspended: true });
        rig.turn(activation, [sleep(1_000)]);
        rig.pass(after_ms);
        publish(&mut rig, "a");
        rig.pass(1_000);
        rig.delivered();
        rig.report(activation, Report::Suspend { position: 0, is_suspended: false });
        rig.turn(activation, []);
        rig.turn(activation, [wait(json!({}))]);
        assert_eq!(keys(&mut rig), expected);
    }
}

#[test]
fn a_run_of_format_1_is_replayed_before_any_of_its_waits_takes_an_event() {
    let (mut rig, run, _) = waiting([wait(json!({})), wait(json!({}))]);
    for change in &mut rig.changes {
        if let Change::Journaled { entry, .. } = change
            && entry.record == journal::Record::Activated
        {
            entry.record = journal::Record::ActivatedInFormat1;
        }
    }
    rig.restart();
    publish(&mut rig, "a");
    let replay = rig.activation().id;
    rig.calls(run).into_iter().for_each(|call| rig.report(replay, Report::Call(call)));
    rig.report(replay, Report::Suspend { position: 0, is_suspended: true });
    rig.turn(replay, []);
    assert_eq!(keys(&mut rig), json!([[1, "a"]]));
}

#[test]
fn a_queued_run_keeps_its_version_if_the_new_one_would_not_take_its_event() {
    let mut rig = Rig::with(on(json!({"match": {"h": "*"}})));
    rig.restart_with(Awake::default(), []);
    for key in ["staging", "prod"] {
        publish_at(&mut rig, event(key, json!({ "h": key })), None).unwrap();
    }
    let mut narrower = on(json!({"match": {"h": "prod"}}));
    narrower["version"] = json!(2);
    rig.deploy(narrower);
    for _ in 0..2 {
        rig.restart();
        let versions = rig.orders.iter().filter_map(|order| match order {
            Order::Activate(it) => Some(it.install.grants.manifest.version),
            _ => None,
        });
        assert_eq!(Vec::from_iter(versions), [1, 2]);
    }
}

#[test]
fn an_event_that_came_while_the_script_was_busy_is_taken_after_a_restart() {
    let (mut rig, run, _) = waiting([wait(json!({"timeout": 200})), sleep(100)]);
    rig.pass(100);
    publish(&mut rig, "a");
    rig.now.wall += 1_000;
    rig.restart();
    let replay = rig.activation().id;
    rig.turn(replay, rig.calls(run));
    rig.turn(replay, []);
    assert_eq!(keys(&mut rig), json!([[0, "a"]]));
}

#[test]
fn a_literal_match_takes_a_star_for_a_star() {
    let (mut rig, _, _) = waiting([wait(json!({"match": {"h": {"equals": "a*"}}}))]);
    publish(&mut rig, "ab");
    publish(&mut rig, "a*");
    assert_eq!(keys(&mut rig), json!([[0, "a*"]]));
}

#[test]
fn every_waiting_run_gets_its_copy_though_it_costs_only_a_row() {
    let (mut rig, run, _) = waiting([wait(json!({"match": {"h": "x"}}))]);
    publish(&mut rig, "start again");
    let second = rig.activation().id;
    rig.turn(second, [wait(json!({"match": {"h": "x"}, "timeout": "9m"}))]);
    assert_eq!((rig.state(run), rig.orders.len()), (Waiting, 0));
    rig.pass(5_100);
    assert_eq!(rig.orders.len(), 2);

    // It finishes on its own version, whatever is approved meanwhile.
    rig.deploy(json!({"version": 2}));
    rig.restart();
    publish(&mut rig, "y");
    assert_eq!(rig.read_at_entry.len(), 0);
    publish(&mut rig, "x");
    assert!(
        rig.orders.iter().all(|it| matches!(it, Order::Activate(it) if it.install.number == 1))
    );
    assert_eq!(keys(&mut rig), json!([[0, "x"], [0, "x"]]));
}

#[test]
fn an_event_or_an_answer_after_the_timeout_is_too_late_though_no_timer_has_fired() {
    for (late, expected) in [(0, ["x", "\"yes\""]), (1, ["null", "null"])] {
        let question =
            call("ask", json!({"question": {"title": "t", "options": ["yes"], "timeout": 10}}));
        let (mut rig, run, _) = waiting([wait(json!({"timeout": 10})), question]);
        assert_eq!(rig.announced(), [(Topic::Card, "t".into())]);
        rig.restart_with(Awake::default(), []);
        rig.pass(10 + late);
        publish(&mut rig, "x");
        rig.input(|core, now| core.answer(now, first(run, 1), "yes"));
        rig.input(|core, now| core.wake(now, 1));
        let mut delivered = rig.delivered();
        delivered.sort();
        assert!(
            delivered.iter().zip(expected).all(|(it, expected)| it.1.contains(expected))
                && delivered.len() == 2
        );
        assert_eq!(rig.cards(), []);
    }
}

#[test]
fn a_run_that_ends_closes_its_waits_and_questions_and_events_are_kept_no_longer() {
    let question = call("ask", json!({"question": {"title": "t", "options": ["yes"]}}));
    let (mut rig, run, activation) = waiting([wait(json!({})), question]);
    assert_eq!((rig.cards().len(), rig.core.oldest_run()), (1, 1));
    rig.finish(activation);
    assert_eq!((rig.state(run), rig.cards(), rig.core.oldest_run()), (Succeeded, vec![], 2));
    assert!(rig.changes.contains(&Change::WaitClosed { run: 1, position: 0 }));
    publish(&mut rig, "x");
    assert!(!rig.changes.iter().any(|it| matches!(it, Change::EventKept { .. })));
}

fn publish_for(rig: &mut Rig, key: &str, readers: &[FlowNumber]) -> Vec<RunId> {
    let readers = Some(readers.iter().copied().collect());
    publish_at(rig, Event { readers, ..event(key, json!({"h": key})) }, None).unwrap().runs
}

#[test]
fn an_event_starts_only_its_readers_and_does_not_name_them() {
    let mut rig = Rig::with(on(json!({})));
    let mut other = on(json!({}));
    other["id"] = "g".into();
    rig.deploy(other);
    assert_eq!(publish_for(&mut rig, "a", &[]), []);
    assert_eq!(publish_for(&mut rig, "b", &[2]).len(), 1);

    let activation = rig.activation();
    assert_eq!(activation.install.grants.manifest.id, "g");
    assert_eq!(json!(activation.trigger), json!({"event": event("b", json!({"h": "b"}))}));
}

/// The only delivery must be this event, without its readers.
#[track_caller]
fn assert_got(rig: &mut Rig, key: &str) {
    let shown = Json::of(&event(key, json!({"h": key}))).to_string();
    assert_eq!(rig.delivered(), [(0, shown)]);
}

#[test]
fn an_open_wait_gets_only_an_event_that_its_flow_may_read() {
    let (mut rig, ..) = waiting([wait(json!({}))]);
    publish_for(&mut rig, "theirs", &[2]);
    assert_eq!(rig.delivered(), []);
    publish_for(&mut rig, "ours", &[1, 2]);
    assert_got(&mut rig, "ours");
}

#[test]
fn a_later_wait_finds_only_an_event_that_its_flow_may_read() {
    let mut rig = Rig::with(on(json!({"match": {"h": "start"}})));
    publish(&mut rig, "start");
    let activation = rig.activation().id;
    publish_for(&mut rig, "theirs", &[2]);
    publish_for(&mut rig, "ours", &[1]);
    rig.turn(activation, [wait(json!({}))]);
    assert_got(&mut rig, "ours");
}
