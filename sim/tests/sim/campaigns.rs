//! The engine under the corpus, the single cuts and a fixed range of seeds.

use std::fs;

use basal_sim::campaign::{Campaign, Summary};
use basal_sim::cuts::Cuts;
use basal_sim::report::Report;
use basal_sim::{Plan, generate};

fn clean(count: u64, plan: impl Fn(u64) -> Plan + Sync) -> Summary {
    let summary = Campaign::of(0..count).run(&plan, |_| {});
    if let Some((&number, _)) = summary.failures.first_key_value() {
        let replay = "cargo sim --plan FILE, with the plan above in FILE".to_owned();
        panic!("plan {number}: {}", Report::new(plan(number), None, replay));
    }
    summary
}

#[test]
fn the_bugs_in_the_corpus_stay_fixed() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus")).unwrap();
    let read =
        |file: fs::DirEntry| serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
    let plans: Vec<Plan> = files.map(Result::unwrap).map(read).collect();

    let summary = clean(plans.len() as u64, |number| plans[number as usize].clone());

    assert!(plans.iter().all(|plan| !plan.about.is_empty()), "a plan must say what it shows");
    assert_eq!(summary.unstruck, 0, "a plan's fault no longer strikes; aim it again");
}

#[test]
fn every_single_cut_lands_and_breaks_nothing() {
    let cuts = Cuts::singles();

    let summary = clean(cuts.count(), |number| cuts.plan(number));

    assert_eq!(summary.unstruck, 0);
    assert!(summary.recoveries > 1_000, "{summary}");
    assert!(summary.marks["crash_in_migration"] > 0 && summary.marks["crash_in_upgrade"] > 0);
}

#[test]
fn the_first_seeds_break_nothing() {
    let summary = clean(200, generate);

    assert!(summary.recoveries > 1_000 && summary.runs_finished > 500, "{summary}");
}

#[test]
fn a_plan_reads_back_from_its_text() {
    for plan in (0..100).map(generate) {
        assert_eq!(serde_json::from_str::<Plan>(&plan.to_text()).unwrap(), plan);
    }
}

#[test]
fn a_large_campaign_fails_if_it_misses_a_mark_or_does_little() {
    let marks = [("reached", 3), ("missed", 0)].into();
    let (recoveries, effects, runs_finished) = (5_000, 5_000, 10);
    let summary =
        Summary { seeds: 1_000, recoveries, effects, runs_finished, marks, ..Summary::default() };

    assert_eq!(
        summary.shortfalls(),
        ["no seed reached missed", "there were fewer finished runs than seeds"]
    );
}
