//! From a seed to a plan.
//!
//! Each seed is a swarm of its own: it draws a few kinds of statement and of fault, and uses only
//! those. What is drawn then happens often enough to meet itself.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use proptest::{bool, option};
use serde_json::json;
use strum::VariantArray;

use crate::flow::{AGENT, Budget, Flow, Method, Statement};
use crate::plan::{Action, Injection, Settings, Step, Trigger};
use crate::witness::Policy;
use crate::{Fault, Plan, Point, daemon, fleet, instance, program};

const METHODS: &[Method] = &[Method::Get, Method::Post, Method::Put, Method::Patch];
pub(crate) const CRASHES: &[Fault] = &[Fault::Kill, Fault::PowerCut, Fault::TornPowerCut];
const DAMAGE: &[Fault] =
    &[Fault::FlipByte, Fault::LogLost, Fault::DatabaseReplaced, Fault::HomeRolledBack];
pub(crate) const FLOW_IDS: &[&str] = &["a", "b", "c"];

pub fn generate(seed: u64) -> Plan {
    let key = blake3::hash(&seed.to_le_bytes());
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, key.as_bytes());
    let mut runner = TestRunner::new_with_rng(Config::default(), random);
    let by_hand = (
        settings(seed),
        prop_oneof![11 => swarm(statement_kinds()), 3 => swarm(model_kinds()), 4 => aimed(), 3 => program::plan(), 3 => instance::plan(), 1 => unstructured()],
    )
        .prop_map(|(settings, (flows, steps))| Plan {
            settings,
            flows,
            steps,
            ..Plan::default()
        });
    let plans = prop_oneof![
        15 => by_hand,
        10 => settings(seed).prop_flat_map(daemon::plan),
        3 => settings(seed).prop_flat_map(among_quirks),
        1 => settings(seed).prop_flat_map(polling),
    ];
    let plan = plans.new_tree(&mut runner).expect("no strategy here rejects a value").current();
    fleet::join(plan, runner.rng().next_u64())
}

fn settings(seed: u64) -> impl Strategy<Value = Settings> {
    let delays = (select(&[0, 0, 1, 12][..]), select(&[0, 1, 4][..]), select(&[0, 3, 30][..]));
    let upkeep = (option::weighted(0.4, 4..60), option::weighted(0.4, 1..20u64));
    let verdicts =
        select(&[Policy::Truthful, Policy::Truthful, Policy::Hasty, Policy::Failing][..]);
    let switches = (bool::weighted(0.3), bool::weighted(0.3), bool::ANY);
    let parts = (delays, upkeep, verdicts, switches, select(&[0, 0, 0, 0, 0, 10][..]));
    parts.prop_map(move |(delays, upkeep, verdicts, switches, quirks)| {
        let (sync_ms, worker_ms, host_ms) = delays;
        let (checkpoint_pages, scan_rows) = upkeep;
        let (on_demand, split_frames, dead_host_hangs) = switches;
        Settings {
            seed,
            on_demand,
            sync_ms,
            worker_ms,
            host_ms,
            split_frames,
            dead_host_hangs,
            checkpoint_pages,
            scan_rows,
            verdicts,
            quirks,
            ..Settings::default()
        }
    })
}

/// Flows are deployed first, and then triggered among faults.
fn swarm(
    kinds: impl Strategy<Value = Vec<Statement>>,
) -> impl Strategy<Value = (Vec<Flow>, Vec<Step>)> {
    let features = (kinds, fault_kinds(), 1..=FLOW_IDS.len(), 1..=6u32, 4..32usize);
    features.prop_flat_map(|(kinds, faults, count, fault_weight, length)| {
        let ids = &FLOW_IDS[..count];
        let fault_weight = if faults.is_empty() { 0 } else { fault_weight };
        let early = if faults.is_empty() { 0 } else { 1 };
        let inject = injection(faults).prop_map(Action::Inject).boxed();
        let action = prop_oneof![
            fault_weight * 2 => inject.clone(),
            3 => trigger(ids),
            1 => operation(ids),
        ];
        let parts = (
            flows(ids, kinds),
            bool::weighted(0.08),
            vec(inject, 0..=early),
            vec(step(action), length),
        );
        parts.prop_map(move |(mut flows, has_endless, early, later)| {
            let mut actions = early;
            if has_endless {
                flows.push(Flow::new("endless", vec![Statement::Endless]));
            }
            let first = flows.iter().filter(|flow| flow.version == 1);
            actions.extend(first.map(|flow| Action::Deploy(flow.name())));
            let flow = if has_endless { "endless" } else { ids[0] }.to_owned();
            actions.push(Action::Trigger(Trigger { flow, ..Trigger::default() }));
            (flows, actions.into_iter().map(Step::from).chain(later).collect())
        })
    })
}

/// Writes of every kind, to receivers that often misbehave.
fn among_quirks(settings: Settings) -> impl Strategy<Value = Plan> {
    use Method::{Get, Post, Put};
    use Statement::*;
    let watch = Loop(3, vec![Tool(Get), Sleep(1_500)]);
    let kinds = vec![Fetch(Put), Fetch(Put), Tool(Post), Tool(Post), watch, WriteFile];
    let parts = (swarm(Just(kinds)), (bool::weighted(0.2), bool::weighted(0.4)), bool::ANY);
    parts.prop_map(move |((mut flows, mut steps), habits, has_faults)| {
        flows.iter_mut().for_each(|flow| (flow.own_keys, flow.is_impatient) = habits);
        // A crash is a cause for an unknown outcome, and would hide one that had none.
        steps.retain(|step| has_faults || !matches!(step.action, Action::Inject(_)));
        let settings = Settings { quirks: 40, ..settings.clone() };
        Plan { settings, flows, steps, ..Plan::default() }
    })
}

/// Scripts race waits against sleeps, while events come every few seconds.
fn polling(settings: Settings) -> impl Strategy<Value = Plan> {
    let ids = &FLOW_IDS[..2];
    fault_kinds().prop_flat_map(move |faults| {
        let flows = [(ids[0], false), (ids[1], true)].map(|(id, keeps)| Flow {
            concurrency: Some(4),
            ..Flow::new(id, vec![Statement::Poll { keeps }])
        });
        let action = prop_oneof![
            u32::from(!faults.is_empty()) => injection(faults).prop_map(Action::Inject),
            4 => trigger(ids),
            4 => (0..40u32).prop_map(Action::Emit),
        ];
        let step = (0..5_000u64, action).prop_map(|(after_ms, action)| Step { after_ms, action });
        let settings = Settings { on_demand: false, ..settings.clone() };
        vec(step, 12..30).prop_map(move |later| {
            let deploys = flows.iter().map(|flow| Action::Deploy(flow.name()).into());
            let (flows, steps) = (flows.to_vec(), deploys.chain(later).collect());
            Plan { settings: settings.clone(), flows, steps, ..Plan::default() }
        })
    })
}

/// One request at a time, each with a fault at one of its syncs and perhaps a crash in the recovery
/// from that. In a busy parent the next sync would cover for a missing one.
fn aimed() -> impl Strategy<Value = (Vec<Flow>, Vec<Step>)> {
    const FAULTS: &[Fault] = &[Fault::Kill, Fault::SyncFails, Fault::SyncFailsYetLands];
    let ids = &FLOW_IDS[..1];
    (statement_kinds(), select(FAULTS), bool::ANY).prop_flat_map(move |(kinds, fault, stacks)| {
        let second = option::of((select(CRASHES), 0..20u32));
        let rounds =
            vec((0..3u32, second, prop_oneof![3 => trigger(ids), 1 => operation(ids)]), 2..10);
        (flows(ids, kinds), rounds).prop_map(move |(flows, rounds)| {
            let mut steps = vec![Action::Deploy(flows[0].name()).into()];
            for (skip, second, request) in rounds {
                let first = Injection { at: Some(Point::Sync), ..Injection::new(fault, skip) };
                steps.push(Step { after_ms: 100_000, action: Action::Inject(first) });
                steps.extend(second.filter(|_| stacks).map(|(crash, skip)| {
                    Action::Inject(Injection { stacked: true, ..Injection::new(crash, skip) })
                        .into()
                }));
                steps.push(request.into());
            }
            (flows, steps)
        })
    })
}

/// Anything in any order, in case the structure above keeps some state out of reach.
fn unstructured() -> impl Strategy<Value = (Vec<Flow>, Vec<Step>)> {
    let kinds = [common_statements(), rare_statements()].concat();
    let injection = (injection(Fault::VARIANTS.to_vec()), 0..40u32, 0..70_000u64)
        .prop_map(|(injection, skip, ms)| Action::Inject(Injection { skip, ms, ..injection }));
    let deploy = select(FLOW_IDS).prop_map(|id| Action::Deploy(format!("{id}@1")));
    let action = prop_oneof![injection, deploy, trigger(FLOW_IDS), operation(FLOW_IDS)];
    (flows(FLOW_IDS, kinds), vec(step(action), 0..50))
}

pub(crate) fn step(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Step> {
    let after_ms =
        prop_oneof![8 => Just(0), 12 => 1..30u64, 2 => 30..2_000u64, 1 => 2_000..60_000u64];
    (after_ms, action).prop_map(|(after_ms, action)| Step { after_ms, action })
}

/// Some seeds have no fault, and some have no crash to hide what another fault does.
pub(crate) fn fault_kinds() -> impl Strategy<Value = Vec<Fault>> {
    let others = Fault::VARIANTS.iter().filter(|it| !CRASHES.contains(it) && !DAMAGE.contains(it));
    let others: Vec<Fault> = others.copied().collect();
    let disk = vec![
        Fault::SyncFails,
        Fault::SyncFailsAndForgets,
        Fault::SyncFailsYetLands,
        Fault::WriteFails,
    ];
    let crashes = || vec(select(CRASHES), 2..8);
    let mixed = |others| (crashes(), others).prop_map(|(one, other)| [one, other].concat());
    prop_oneof![
        1 => Just(Vec::new()),
        4 => subsequence(others.clone(), 1..8),
        1 => subsequence(disk.clone(), 1..4),
        4 => crashes(),
        8 => mixed(subsequence(others, 1..6).boxed()),
        2 => mixed(subsequence(disk.clone(), 1..4).boxed()),
        1 => subsequence(DAMAGE, 1..4),
        2 => mixed(subsequence([DAMAGE, DAMAGE, &disk].concat(), 2..7).boxed()),
    ]
}

pub(crate) fn injection(faults: Vec<Fault>) -> impl Strategy<Value = Injection> {
    (0..faults.len().max(1)).prop_flat_map(move |index| {
        let fault = faults[index];
        let at = option::weighted(0.6, select(fault.points()));
        let skip = prop_oneof![3 => 0..3u32, 1 => 0..12u32, 1 => 0..60u32];
        let storms = if CRASHES.contains(&fault) || DAMAGE.contains(&fault) { 4 } else { 0 };
        let again = prop_oneof![4 => Just(0), 2 => 1..6u32, storms => 6..30u32];
        (at, skip, again, bool::weighted(0.2), select(fault.durations())).prop_map(
            move |(at, skip, again, stacked, ms)| Injection { fault, at, skip, again, stacked, ms },
        )
    })
}

pub(crate) fn trigger(ids: &'static [&str]) -> impl Strategy<Value = Action> {
    let key = option::weighted(0.25, (0..3).prop_map(|number| format!("k{number}")));
    (select(ids), key, bool::weighted(0.3), bool::weighted(0.15)).prop_map(
        |(flow, key, follow, repeat)| {
            Action::Trigger(Trigger { flow: flow.into(), key, follow, repeat })
        },
    )
}

/// What an operator does besides triggering.
fn operation(ids: &'static [&str]) -> impl Strategy<Value = Action> {
    let op = |name: &str, params| Action::Op { name: name.to_owned(), params };
    prop_oneof![
        3 => Just(Action::Reconcile),
        2 => select(ids).prop_map(|id| Action::Deploy(format!("{id}@2"))),
        1 => select(ids).prop_map(|id| Action::Install(format!("{id}@2"))),
        1 => select(ids).prop_map(move |id| op("flow.reject", json!({ "flow_id": id }))),
        2 => select(&[0, 20, 60_000][..]).prop_map(|within_ms| Action::Drain { within_ms }),
        2 => bool::weighted(0.7).prop_map(move |ack| op("inbox.read", json!({ "agent": AGENT, "ack": ack }))),
        1 => Just(op("run.list", json!({}))),
        1 => Just(op("flow.list", json!({}))),
        1 => rehouse(),
    ]
}

/// What an operator does to the store's files.
pub(crate) fn rehouse() -> impl Strategy<Value = Action> {
    prop_oneof![select(&[0, 30, 2_000][..]).prop_map(Action::Move), Just(Action::Upgrade)]
}

/// Two versions of each.
pub(crate) fn flows(
    ids: &'static [&str],
    kinds: Vec<Statement>,
) -> impl Strategy<Value = Vec<Flow>> + use<> {
    use Budget::{Dollars, DollarsPerRun, Tokens};
    let spends = kinds.contains(&Statement::Prompt);
    let limits = (
        option::weighted(0.5, 2..6u32),
        option::weighted(0.15, select(&[1, 2, 40][..])),
        option::weighted(0.05, 1..8u32),
        option::weighted(0.1, select(METHODS)),
        option::weighted(0.6, (select(&[Tokens, DollarsPerRun, Dollars][..]), 2_000..16_000u32)),
    );
    let retries = option::weighted(0.6, select(&[0, 0, 1, 3][..]));
    vec((script(kinds), limits, retries), ids.len() * 2).prop_map(move |drawn| {
        let flows = drawn.into_iter().enumerate().map(|(index, (script, limits, retries))| {
            let (concurrency, deadline_s, calls_per_run, withheld, budget) = limits;
            let budget = budget.filter(|_| spends).map(|(kind, tokens)| kind(tokens));
            let (id, version) = (ids[index / 2].to_owned(), index as u32 % 2 + 1);
            Flow {
                id,
                version,
                on: None,
                concurrency,
                deadline_s,
                calls_per_run,
                withheld,
                budget,
                retries,
                is_impatient: false,
                own_keys: false,
                is_template: false,
                script,
            }
        });
        flows.collect()
    })
}

fn common_statements() -> Vec<Statement> {
    use Statement::*;
    let sleeps = [Sleep(0), Sleep(8), Sleep(1_000), Sleep(20_000)];
    let others = [ReadFile, WriteFile, Count, Reset, Claim, Digest, Status, Log, Stamp];
    let tools = [Tool(Method::Get), Tool(Method::Post), Tool(Method::Patch)];
    METHODS.iter().copied().map(Fetch).chain(tools).chain(sleeps).chain(others).collect()
}

/// Those that end a run early, or take long.
fn rare_statements() -> Vec<Statement> {
    use Statement::*;
    METHODS
        .iter()
        .copied()
        .map(Dead)
        .chain([Forbidden, Tool(Method::Put), Throw, Spin, Hoard])
        .collect()
}

pub(crate) fn statement_kinds() -> impl Strategy<Value = Vec<Statement>> {
    let fetches = vec(select(METHODS).prop_map(Statement::Fetch), 0..3);
    let rare = option::weighted(0.3, select(rare_statements()));
    (subsequence(common_statements(), 2..9), fetches, rare)
        .prop_map(|(common, fetches, rare)| common.into_iter().chain(fetches).chain(rare).collect())
}

fn model_kinds() -> impl Strategy<Value = Vec<Statement>> {
    use Statement::*;
    let wide = Fan(4, vec![Catch(vec![Prompt])]);
    subsequence(vec![Repair, Agent, Agent, wide, Fetch(Method::Post), Sleep(20_000)], 1..5)
        .prop_map(|kinds| [vec![Prompt], kinds].concat())
}

fn script(kinds: Vec<Statement>) -> impl Strategy<Value = Vec<Statement>> {
    let statement = select(kinds).prop_recursive(2, 6, 2, |inner| {
        let body = || vec(inner.clone(), 1..3);
        let branches = || vec(body(), 2..4);
        prop_oneof![
            2 => branches().prop_map(Statement::All),
            2 => branches().prop_map(Statement::Race),
            1 => branches().prop_map(Statement::Any),
            2 => body().prop_map(Statement::Catch),
            1 => body().prop_map(Statement::Detach),
            1 => body().prop_map(Statement::Step),
            1 => (select(&[0, 5, 9_000][..]), body()).prop_map(|(ms, it)| Statement::Timed(ms, it)),
            1 => (2..4u32, body()).prop_map(|(times, it)| Statement::Loop(times, it)),
            1 => (2..4u32, body()).prop_map(|(copies, it)| Statement::Fan(copies, it)),
        ]
    });
    // Wider than the number of calls that may be with hosts at once.
    let flood = select(METHODS).prop_map(|it| vec![Statement::Fan(70, vec![Statement::Fetch(it)])]);
    prop_oneof![300 => vec(statement, 1..5), 1 => flood]
}
