//! Judging an envelope against caps and the baseline, and moving the baseline.

use std::collections::BTreeMap;

use crate::contract::{Envelope, Metric, Mode};

pub const BASELINE: &str = "harness/baseline.json";

/// The best value so far of each of one gate's ratchets.
pub type Best = BTreeMap<String, u64>;

/// By target, then by gate.
pub type Baseline = BTreeMap<String, BTreeMap<String, Best>>;

pub fn failures(metrics: &[Metric], envelope: &Envelope, best: &Best) -> Vec<String> {
    let failure = |Metric { name, direction, mode, .. }: &Metric| {
        let (bound, what) = match mode {
            Mode::Cap(cap) => (*cap, "cap"),
            Mode::Ratchet => (*best.get(*name)?, "baseline"),
            Mode::Report => return None,
        };
        let value = envelope.count(name).filter(|value| direction.is_worse(*value, bound))?;
        Some(format!("{name} is {value}, and its {what} is {bound}"))
    };
    metrics.iter().filter_map(failure).collect()
}

/// The ratchets that may move: a first value or a better one, from a complete run that passes.
pub fn gains(metrics: &[Metric], envelope: &Envelope, best: &Best) -> Best {
    if envelope.incomplete_reason.is_some() || !failures(metrics, envelope, best).is_empty() {
        return Best::new();
    }
    let ratchets = metrics.iter().filter(|metric| metric.mode == Mode::Ratchet);
    ratchets
        .filter_map(|metric| Some((metric.name.to_owned(), envelope.count(metric.name)?)))
        .filter(|(name, value)| best.get(name) != Some(value))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::Direction::{Higher, Lower};

    const METRICS: &[Metric] = &[
        Metric::none("failed"),
        Metric::count("passed", Higher, Mode::Ratchet),
        Metric::count("ignored", Lower, Mode::Ratchet),
        Metric::count("noise", Lower, Mode::Report),
    ];

    fn measured(values: [u64; 4]) -> Envelope {
        let mut envelope = Envelope::new();
        METRICS.iter().zip(values).for_each(|(metric, value)| envelope.set(metric.name, value));
        envelope
    }

    fn best(passed: u64, ignored: u64) -> Best {
        Best::from([("passed".into(), passed), ("ignored".into(), ignored)])
    }

    #[test]
    fn only_a_number_worse_than_its_cap_or_baseline_fails() {
        let judge = |values| failures(METRICS, &measured(values), &best(10, 2));
        assert_eq!(judge([0, 10, 2, 99]), [""; 0]);
        assert_eq!(judge([0, 11, 1, 0]), [""; 0]);
        assert_eq!(judge([1, 10, 2, 0]), ["failed is 1, and its cap is 0"]);
        assert_eq!(judge([0, 9, 2, 0]), ["passed is 9, and its baseline is 10"]);
        assert_eq!(judge([0, 10, 3, 0]), ["ignored is 3, and its baseline is 2"]);
    }

    #[test]
    fn only_a_complete_passing_run_moves_the_baseline() {
        let gained = |envelope: &Envelope| gains(METRICS, envelope, &best(10, 2));
        let mut better = measured([0, 11, 1, 0]);
        assert_eq!(gained(&better), best(11, 1));
        assert_eq!(gains(METRICS, &better, &Best::new()), best(11, 1));
        better.incomplete_reason = Some("a subset".into());
        for not in
            [better, measured([1, 11, 1, 0]), measured([0, 11, 3, 0]), measured([0, 10, 2, 0])]
        {
            assert_eq!(gained(&not), Best::new(), "{not:?}");
        }
    }
}
