//! Rate limits, disabling, revocation, restores, and telling people.

use basal_core::RunState::*;
use basal_core::journal::End;
use basal_core::reply::Reply;
use basal_core::*;
use serde_json::{Value, json};

use crate::rig::*;

fn admit(rig: &mut Rig, source: Source) -> Result<RunId, String> {
    let admission = Admission { source, ..rig.admission() };
    rig.input(|core, now| core.admit(now, admission)).map_err(|error| error.code)
}

const WORLD: Source = Source::World { expires_at: None };

fn limits() -> Value {
    json!({"limits": {"runs_per_minute": 2}, "concurrency": 100, "deadline": "1d"})
}

fn limited() -> Rig {
    Rig::with(limits())
}

fn disabled_by(rig: &Rig) -> Option<Disabler> {
    rig.core.flow("f").unwrap().row.disabled.as_ref().map(|it| it.by)
}

#[test]
fn past_the_rate_limit_a_caller_is_refused_and_an_event_waits_its_turn() {
    let mut rig = limited();
    let runs =
        [Source::Hand, Source::Hand, WORLD, WORLD, WORLD].map(|it| admit(&mut rig, it).unwrap());
    assert_eq!(admit(&mut rig, Source::Hand), Err("rate_limited".into()));
    let started = |rig: &Rig| runs.iter().filter(|run| rig.state(**run) == Running).count();
    let counts = [59_999, 1, 60_000].map(|ms| {
        rig.pass(ms);
        started(&rig)
    });
    assert_eq!(
        (counts, rig.core.flow("f").unwrap().row.refused, disabled_by(&rig)),
        ([2, 4, 5], 1, None)
    );
}

#[test]
fn the_operators_flow_queues_for_as_long_as_it_is_over_its_limit_and_says_so_once() {
    let mut rig = limited();
    for _ in 0..5 {
        (0..3).for_each(|_| _ = admit(&mut rig, WORLD).unwrap());
        assert!(rig.core.flow("f").unwrap().is_throttled(rig.now));
        rig.pass(60_000);
    }
    let told = vec![(Topic::Notice, "f is over its limit of 2 runs a minute".to_owned())];
    assert_eq!((disabled_by(&rig), rig.announced()), (None, told));
    assert_eq!(rig.effects.iter().filter(|it| matches!(it, Effect::Warn(_))).count(), 1);
}

#[test]
fn three_windows_in_a_row_over_the_limit_disable_an_agents_flow_with_a_card() {
    for (counts, gap, expected) in [
        (&[3, 3, 3][..], 60_000, true),
        (&[3, 3, 3], 119_999, true),
        (&[3, 3, 3], 120_000, false),
        (&[3, 3, 2, 3, 3], 60_000, false),
    ] {
        let mut rig = Rig::empty();
        let submission = rig.submission(limits(), "");
        let hash = submission.code.hash.clone();
        rig.install(Submission { author: Some("ada".into()), ..submission }).unwrap();
        rig.approve(&hash).unwrap();
        for &count in counts {
            (0..count).for_each(|_| drop(admit(&mut rig, Source::Hand)));
            rig.pass(gap);
        }
        assert_eq!(disabled_by(&rig) == Some(Disabler::RateLimit), expected, "{counts:?} {gap}");
        if expected {
            let kinds: Vec<_> = rig.announced().into_iter().map(|it| it.0).collect();
            assert_eq!((kinds, rig.cards().len()), (vec![Topic::Disabled, Topic::Card], 1));
            let kept = admit(&mut rig, WORLD).unwrap();
            assert_eq!(admit(&mut rig, Source::Hand), Err("flow_disabled".into()));
            assert!(rig.state(kept) == Queued && rig.core.is_at_rest(kept.number));
            assert_eq!(rig.input(|core, now| core.enable(now, 1, Disabler::Operator)), Ok(true));
            assert_eq!((rig.state(kept), rig.cards()), (Running, vec![]));
        }
    }
}

#[test]
fn an_owner_may_undo_only_its_own_disable() {
    let mut rig = Rig::with(json!({}));
    let mut switch = |on: bool, by| {
        rig.restart();
        rig.input(|core, now| {
            if on { core.enable(now, 1, by).ok() } else { Some(core.disable(now, 1, by, None)) }
        })
    };
    let (owner, operator) = (Disabler::Owner, Disabler::Operator);
    let steps = [
        (true, owner),
        (false, owner),
        (true, owner),
        (false, owner),
        (false, operator),
        (false, owner),
        (true, owner),
        (true, operator),
    ];
    let (yes, no) = (Some(true), Some(false));
    assert_eq!(steps.map(|(on, by)| switch(on, by)), [no, yes, yes, yes, no, no, None, yes]);
    switch(false, operator);
    assert_eq!(admit(&mut rig, WORLD), Err("flow_disabled".into()));
}

#[test]
fn a_revocation_stops_every_run_and_nothing_is_sent_after_it() {
    let mut rig = Rig::with(json!({"concurrency": 2}));
    let (asleep, activation) = (rig.admit(), rig.activation().id);
    rig.turn(activation, [sleep(100_000)]);
    rig.orders.clear();
    let (busy, activation) = (rig.admit(), rig.activation().id);
    rig.turn(activation, [mutation(), mutation()]);
    rig.reply(busy, 1, Reply::NeverSent(broken()));
    let queued = rig.admit();
    rig.sent();

    assert_eq!([(); 2].map(|()| rig.input(|core, now| core.revoke(now, 1))), [true, false]);
    rig.turn(activation, [mutation()]);
    rig.pass(1_000);
    assert_eq!([asleep, busy, queued].map(|run| rig.state(run)), [Cancelled, Running, Cancelled]);
    assert_eq!(admit(&mut rig, Source::Hand), Err("not_approved".into()));
    assert_eq!(rig.input(|core, _| core.uninstall(1)).unwrap_err().code, "unsettled");
    rig.reply(busy, 0, done(json!(1)));
    assert_eq!((rig.code(busy).as_str(), rig.sent()), ("revoked", vec![]));

    assert!(rig.install(rig.submission(json!({"concurrency": 2}), "")).unwrap().new);
    rig.input(|core, _| core.uninstall(1)).unwrap();
    assert!(rig.changes.contains(&Change::KvDropped { space: KvSpace { flow: 1, epoch: 1 } }));
    rig.restart();
    assert!(rig.core.flow("f").is_err() && rig.cards().is_empty());
}

#[test]
fn a_restored_store_sends_nothing_and_fails_what_was_unfinished() {
    let (mut rig, run, _) = Rig::after([mutation(), keyed(), query(), write(), sleep(5)]);
    rig.reply(run, 3, staged());
    let queued = rig.admit();
    rig.restart_with(Awake::default(), []);
    rig.input(Core::restored);
    assert_eq!((rig.code(run), rig.code(queued)), ("restored".into(), "restored".into()));
    assert_eq!(
        (rig.sent(), rig.cards(), disabled_by(&rig)),
        (vec![], vec![], Some(Disabler::Restore))
    );
}

#[test]
fn a_flow_that_keeps_failing_tells_its_owner_once_and_again_when_it_recovers() {
    let mut rig = Rig::empty();
    let submission = Submission { author: Some("ann".into()), ..rig.submission(json!({}), "") };
    let hash = submission.code.hash.clone();
    rig.install(submission).unwrap();
    rig.approve(&hash).unwrap();
    for end in "x.xx.xxcxx.".chars() {
        let (run, activation) = (rig.admit(), rig.activation().id);
        match end {
            'x' => rig.report(activation, Report::Ended(End::Threw(broken()))),
            'c' => rig.input(|core, now| core.cancel(now, run.number)),
            _ => rig.finish(activation),
        }
        rig.orders.clear();
    }
    let told: Vec<_> =
        rig.announced().into_iter().filter(|it| it.0 == Topic::Failed).map(|it| it.1).collect();
    assert_eq!(told, ["f failed", "f works again"].repeat(3));
    let items = rig.changes.iter().filter_map(|change| match change {
        Change::ItemPosted { agent, item, .. } if agent == "ann" => {
            Some(item.item.read::<Value>().unwrap()["title"].clone())
        }
        _ => None,
    });
    assert_eq!(items.collect::<Vec<_>>(), ["f keeps failing", "f works again"]);
}

#[test]
fn the_values_of_an_old_epoch_go_when_its_last_run_ends() {
    let dropped = |rig: &Rig, epoch| {
        rig.changes.contains(&Change::KvDropped { space: KvSpace { flow: 1, epoch } })
    };
    let (mut rig, _, activation) = Rig::running();
    rig.deploy(json!({"version": 2, "state_epoch": 2}));
    rig.deploy(json!({"version": 3, "state_epoch": 3}));
    assert_eq!([1, 2, 3].map(|it| dropped(&rig, it)), [false, true, false]);
    rig.finish(activation);
    assert_eq!([1, 3].map(|it| dropped(&rig, it)), [true, false]);
}

#[test]
fn a_person_hears_of_a_notice_when_it_changes_and_an_agent_is_woken_only_for_a_wake() {
    let sinks =
        json!([{"kind": "notice", "severity_max": "info"}, {"agent": "me", "digest_max": "wake"}]);
    let mut rig = Rig::with(json!({ "sinks": sinks }));
    rig.admit();
    let activation = rig.activation().id;
    let send = |title| {
        call(
            "sink.notice.send",
            json!({"notice": {"key": "k", "severity": "info", "title": title}}),
        )
    };
    let resolve = || call("sink.notice.resolve", json!({"notice": {"key": "k"}}));
    let digest = |action| {
        call(
            "sink.digest",
            json!({"agent": "me", "item": {"title": "", "body": ""}, "action": action}),
        )
    };
    rig.turn(
        activation,
        [
            send("a"),
            send("a"),
            send("b"),
            resolve(),
            resolve(),
            call("kv.list", json!({})),
            digest("piggyback"),
            digest("wake"),
        ],
    );
    let titles: Vec<_> = rig.announced().into_iter().map(|it| it.1).collect();
    assert_eq!(titles, ["a", "b", "Resolved: b", "An item for me"]);
    assert!(rig.effects.contains(&Effect::News));
}

#[test]
fn facts_give_the_groups_asked_for_and_text_only_if_it_was_granted() {
    for text in [false, true] {
        let mut rig = Rig::with(json!({"facts": {"targets": ["me"], "text": text}}));
        rig.admit();
        let activation = rig.activation().id;
        let only = json!({"agent": "me", "options": {"fields": ["attention"]}});
        rig.turn(activation, [call("facts", json!({"agent": "me"})), call("facts", only)]);
        let facts: Vec<Value> =
            rig.delivered().iter().map(|it| serde_json::from_str(&it.1).unwrap()).collect();
        assert_eq!(facts[0]["identity"]["name"]["value"], "me");
        assert_eq!(facts[0]["activity"]["status_lines"].is_object(), text);
        assert!(
            facts[1]["identity"].is_null() && facts[1]["attention"]["unread_items"]["value"] == 2
        );
    }
}
