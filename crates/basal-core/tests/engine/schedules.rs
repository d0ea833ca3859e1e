//! When schedules are due, and that each due time starts one run.

use basal_core::journal::Record;
use basal_core::schedule::{Calendar, Missed, Schedule, Timing, iso, parse_time};
use basal_core::*;
use serde_json::{Value, json};

use crate::rig::*;

fn cron(text: &str, zone: &str) -> Timing {
    Timing::Cron(Box::new(Calendar::new(text, Calendar::zone(zone).unwrap()).unwrap()))
}

fn due_times(timing: &Timing, after: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(timing.after(after), |due| timing.after(*due))
}

#[test]
fn cron_follows_debian_s_rules() {
    for (text, zone, after, expected) in [
        ("30 2 * * *", "Europe/Zurich", "2022-03-27T00:00", &["03-27T01:00", "03-28T00:30"][..]),
        ("15,30 2 * * *", "Europe/Zurich", "2022-03-27T00:00", &["03-27T01:00", "03-28T00:15"]),
        ("*/30 2 * * *", "Europe/Zurich", "2022-03-27T00:00", &["03-28T00:00"]),
        ("30 1 * * *", "America/New_York", "2026-11-01T00:00", &["11-01T05:30", "11-02T06:30"]),
        ("30 1 * * *", "America/New_York", "2026-11-01T06:10", &["11-02T06:30"]),
        ("0 0-23/1 * * *", "America/New_York", "2026-11-01T04:30", &["11-01T05:00", "11-01T07:00"]),
        ("0 * * * *", "America/New_York", "2026-11-01T04:30", &["11-01T05:00", "11-01T06:00"]),
        ("30 0 1 * 1", "UTC", "2025-01-01T00:00", &["01-01T00:30", "01-06T00:30", "01-13T00:30"]),
        ("0 0 */2 * 1", "UTC", "2025-01-01T00:00", &["01-13T00:00", "01-27T00:00"]),
        ("0 0 1 * */2", "UTC", "2025-01-01T00:00", &["02-01T00:00", "03-01T00:00"]),
        ("0 7 * * 1-5", "Asia/Taipei", "2026-05-09T00:00", &["05-10T23:00"]),
        ("0 0 * Jan 7", "UTC", "2025-01-01T00:00", &["01-05T00:00"]),
        ("0 0 * * sUn", "UTC", "2025-01-01T00:00", &["01-05T00:00"]),
    ] {
        let (timing, after) = (cron(text, zone), parse_time(&format!("{after}Z")).unwrap());
        let found: Vec<_> = due_times(&timing, after)
            .take(expected.len())
            .map(|it| iso(it)[5..16].to_owned())
            .collect();
        assert_eq!(found, expected, "{text}");
    }
    let (from, until) =
        ["2025-10-25T23:59:59.999Z", "2025-10-26T01:59Z"].map(|it| parse_time(it).unwrap()).into();
    assert_eq!(
        due_times(&cron("*/15 * * * *", "Europe/London"), from)
            .take_while(|it| *it <= until)
            .count(),
        8
    );
}

#[test]
fn a_long_absence_is_counted_as_if_one_due_time_at_a_time() {
    let from = parse_time("2026-03-20T10:07Z").unwrap();
    for text in ["*/20 * * * *", "0,30 1-9 * * 1-5", "0 2 * * *", "*/5 3 1 * *"] {
        for days in [1, 3, 40, 230] {
            let (timing, now) = (cron(text, "Europe/Zurich"), from + days * 86_400_000);
            let missed: Vec<i64> =
                due_times(&timing, from).take_while(|due| *due < now - 60_000).collect();
            let fires = Schedule { timing, missed: Missed::Each { cap: 10 }, immediate: false }
                .owed(from, now)
                .fires;
            assert_eq!(
                fires.iter().map(|it| it.0).collect::<Vec<_>>(),
                missed[missed.len().saturating_sub(10)..],
                "{text} {days}"
            );
            for (_, trigger) in fires {
                assert_eq!(
                    trigger.read::<Value>().unwrap()["catch_up"]["missed_count"],
                    missed.len(),
                    "{text} {days}"
                );
            }
        }
    }
}

fn scheduled(schedule: Value) -> Rig {
    Rig::with(json!({"trigger": {"schedule": schedule}, "deadline": "30d"}))
}

fn triggers(rig: &Rig) -> Vec<Value> {
    let trigger = |change: &Change| match change {
        Change::Journaled { entry, .. } => match &entry.record {
            Record::Admitted { trigger, .. } => trigger.read().ok(),
            _ => None,
        },
        _ => None,
    };
    rig.changes.iter().filter_map(trigger).collect()
}

/// In seconds from the start.
fn fired(rig: &Rig) -> Vec<i64> {
    triggers(rig)
        .iter()
        .map(|it| (parse_time(it["due"].as_str().unwrap()).unwrap() - START.wall) / 1000)
        .collect()
}

#[test]
fn a_suspended_process_catches_up_as_its_policy_says_and_never_in_a_burst() {
    let minutes = |all: &[i64]| all.iter().map(|it| it * 60).collect::<Vec<_>>();
    for timing in [json!({"cron": "* * * * *"}), json!({"interval": "1m"})] {
        for (missed, expected) in
            [("once", &[77, 78][..]), ("skip", &[78]), ("each", &[75, 76, 77, 78])]
        {
            let mut schedule = timing.clone();
            schedule["missed"] = missed.into();
            let mut rig = scheduled(schedule);
            rig.pass(78 * 60_000 + 1);
            assert_eq!(fired(&rig), minutes(expected));
            let (first, last) = (iso(START.wall + 60_000), iso(START.wall + 77 * 60_000));
            let catch_up = json!({"policy": missed, "missed_count": 77, "missed_window": {"first": first, "last": last}});
            let (late, on_time) = (triggers(&rig).remove(0), triggers(&rig).pop().unwrap());
            assert_eq!(late["catch_up"] == catch_up, missed != "skip");
            assert_eq!(on_time, json!({"kind": "schedule", "due": iso(START.wall + 78 * 60_000)}));
        }
    }
}

#[test]
fn a_due_time_is_missed_once_the_next_has_come() {
    for (missed, expected) in
        [("skip", &[200][..]), ("once", &[195, 200]), ("each", &[185, 190, 195, 200])]
    {
        let mut rig = scheduled(json!({"interval": "5s", "missed": missed}));
        rig.pass(204_999);
        assert_eq!(fired(&rig), expected, "{missed}");
    }
}

#[test]
fn a_due_time_is_missed_when_it_is_over_a_minute_old() {
    for (late, expected) in [(60_000, vec![3_600]), (60_001, vec![])] {
        let mut rig = scheduled(json!({"interval": "1h", "missed": "skip"}));
        rig.pass(3_600_000 + late);
        assert_eq!(
            (fired(&rig), rig.core.flow("f").unwrap().next_due()),
            (expected, Some(START.wall + 7_200_000))
        );
    }
}

#[test]
fn a_due_time_starts_one_run_through_restarts_clock_steps_and_a_trigger_by_hand() {
    let mut rig = scheduled(json!({"interval": "10s"}));
    rig.pass(9_999);
    assert_eq!(fired(&rig), [0; 0]);
    rig.pass(1);
    rig.now.wall -= 5_000;
    rig.restart();
    rig.pass(5_000);
    let due = START.wall + 20_000;
    let by_hand =
        Admission { key: Some(due_key(due)), trigger: schedule::trigger(due), ..rig.admission() };
    rig.input(|core, now| core.admit(now, by_hand)).unwrap();
    rig.pass(20_000);
    assert_eq!(fired(&rig), [10, 20, 30]);
}

#[test]
fn only_a_daemon_fires_a_schedule_and_not_for_the_time_it_was_disabled() {
    let mut rig = scheduled(json!({"interval": "10s"}));
    rig.restart_with(Awake { flows: [1].into(), ..Awake::default() }, []);
    assert_eq!(rig.core.next_alarm(), Alarm::default());
    rig.restart();
    rig.input(|core, now| core.disable(now, 1, Disabler::Operator, None));
    assert_eq!(rig.core.next_alarm(), Alarm::default());
    rig.pass(25_000);
    rig.input(|core, now| core.enable(now, 1, Disabler::Operator)).unwrap();
    rig.pass(5_000);
    assert_eq!(fired(&rig), [30]);
    rig.input(Core::drain);
    assert_eq!(rig.core.next_alarm().wall, None);
}

#[test]
fn a_new_version_keeps_the_position_unless_it_changes_the_times() {
    for (interval, next) in [("10s", 10_000), ("20s", 24_000)] {
        let mut rig = scheduled(json!({"interval": "10s"}));
        rig.pass(4_000);
        rig.deploy(json!({"version": 2, "trigger": {"schedule": {"interval": interval, "missed": "skip"}}}));
        assert_eq!(rig.core.next_alarm().wall, Some(START.wall + next));
    }
}
