//! The questions that marks ask of a history.

use std::collections::BTreeMap;

use crate::history::{Call, Observation, Prompt, Reply, Request, Run, Stop};
use crate::oracle::facts::{Class, Facts};
use crate::{Fault, Point};

pub(super) fn any<'a>(facts: &Facts<'a>, test: impl FnMut(&'a Observation) -> bool) -> bool {
    facts.events().map(|(_, what)| what).any(test)
}

/// Whether `test` holds within a span. `edge` says whether an observation begins one or ends one.
pub(super) fn during(
    facts: &Facts,
    edge: impl Fn(&Observation) -> Option<bool>,
    test: impl Fn(&Observation) -> bool,
) -> bool {
    let mut within = false;
    any(facts, |what| {
        let hit = within && test(what);
        within = edge(what).unwrap_or(within);
        hit
    })
}

/// Whether basal refused its store for this cause, before it next wrote anything.
pub(super) fn refused(facts: &Facts, cause: Observation) -> bool {
    let edge = |it: &Observation| match it {
        Observation::Disk { .. } => Some(false),
        _ => (*it == cause).then_some(true),
    };
    during(facts, edge, |it| matches!(it, Observation::Damaged { .. }))
}

/// Whether two observations have the same name, with a crash between them.
pub(super) fn again_after_a_crash<'a>(
    facts: &Facts<'a>,
    name: impl Fn(&'a Observation) -> Option<&'a String>,
) -> bool {
    let (mut crashes, mut firsts) = (0, BTreeMap::new());
    any(facts, |what| {
        crashes += u32::from(is_crash(what));
        name(what).is_some_and(|name| *firsts.entry(name).or_insert(crashes) < crashes)
    })
}

pub(super) fn is_ready(what: &Observation) -> Option<bool> {
    match what {
        Observation::Ready => Some(true),
        Observation::Stopped(_) => Some(false),
        _ => None,
    }
}

pub(crate) fn is_crash(what: &Observation) -> bool {
    matches!(what, Observation::Stopped(Stop::Killed | Stop::PowerCut))
}

pub(super) fn is_crash_at(what: &Observation, point: Point) -> bool {
    use Fault::{Kill, PowerCut, TornPowerCut};
    matches!(what, Observation::Fault { fault: Kill | PowerCut | TornPowerCut, at, .. } if *at == point)
}

pub(super) fn loses_writes(what: &Observation) -> bool {
    matches!(what, Observation::PowerLost { blocks: 1.. })
}

pub(super) fn sends<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Request> {
    facts.events().filter_map(|(_, what)| match what {
        Observation::Sent { request, .. } => Some(request),
        _ => None,
    })
}

pub(super) fn repeats(facts: &Facts, class: Class) -> bool {
    let mut requests = facts.all_receipts().map(|receipt| receipt.request);
    requests.any(|it| facts.receipts(&it.target).len() > 1 && facts.class(it) == Some(class))
}

pub(super) fn verdict(facts: &Facts, outcome: &str) -> bool {
    facts.asks.values().any(|ask| ask.params["outcome"] == outcome && !ask.results.is_empty())
}

pub(super) fn run(facts: &Facts, test: impl Fn(&Run) -> bool) -> bool {
    facts.views.iter().any(|(_, run)| test(run))
}

pub(super) fn call(facts: &Facts, test: impl Fn(&Call) -> bool) -> bool {
    run(facts, |run| run.calls.iter().any(&test))
}

pub(super) fn emitted(facts: &Facts, test: impl Fn(&serde_json::Value) -> bool) -> bool {
    facts.asks_of("event.emit").flat_map(|ask| &ask.results).any(|(_, told)| test(told))
}

pub(super) fn program(facts: &Facts, test: impl Fn(&serde_json::Value) -> bool) -> bool {
    facts.asks_of("codemode.run").flat_map(|ask| &ask.results).any(|(_, told)| test(told))
}

pub(super) fn prompted(facts: &Facts, test: impl Fn(&Prompt) -> bool) -> bool {
    any(facts, |it| matches!(it, Observation::Prompted(prompt) if test(prompt)))
}

pub(super) fn permit(facts: &Facts, option: &str) -> bool {
    facts.asks_of("card.answer").any(|ask| ask.params["option"] == option && ask.told().is_some())
}

pub(super) fn caught_up(facts: &Facts, policy: &str) -> bool {
    run(facts, |run| {
        let catch_up = &run.trigger["catch_up"];
        catch_up["policy"] == policy && catch_up["missed_count"].as_u64() > Some(1)
    })
}

pub(super) fn says(call: &Call, words: &str) -> bool {
    call.error.as_ref().is_some_and(|error| error.message.contains(words))
}

pub(super) fn ended_saying(facts: &Facts, words: &str) -> bool {
    run(facts, |run| run.error.as_ref().is_some_and(|error| error.message.contains(words)))
}

/// `test` also hears whether the run's flow is endless.
pub(super) fn at_quiet(facts: &Facts, test: impl Fn(&Run, bool) -> bool) -> bool {
    any(facts, |what| match what {
        Observation::Quiet { runs, endless } => {
            runs.iter().any(|run| test(run, endless.contains(&run.flow_id)))
        }
        _ => false,
    })
}

pub(super) fn replies(facts: &Facts, target: &str, kind: Reply) -> usize {
    let is_it =
        |it: &Observation| matches!(it, Observation::Replied { reply, .. } if *reply == kind);
    facts.tries(target).iter().filter(|(_, it)| is_it(it)).count()
}
