//! The same for a store whose files are damaged or copied.

use basal_sim::history::{File, Stop};

use super::*;

/// A run sleeps while the log is lost and put back, and then while the store is moved.
const PLAN: &str = r#"{
  "flows": [{"id": "a", "version": 1, "on": {"every": [60, "once"]}, "script": [
    {"fetch": "post"}, {"sleep": 9000}
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"after_ms": 3601000, "do": {"inject": {"fault": "log_lost", "at": "now"}}},
    {"after_ms": 1000, "do": {"move": 1000}}
  ]
}"#;

impl History {
    /// The index of the first observation that passes `test`.
    fn find(&self, test: impl Fn(&Observation) -> bool) -> usize {
        self.0.iter().position(|event| test(&event.what)).unwrap()
    }

    /// Says again, just after the first that passes `earlier`, the first that passes `said`.
    fn say_after(&mut self, earlier: fn(&Observation) -> bool, said: fn(&Observation) -> bool) {
        let (at, what) = (self.find(earlier), self.0[self.find(said)].what.clone());
        self.0.insert(at + 1, Event { at_ms: self.0[at].at_ms, what });
    }
}

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::*;
    use Observation::*;
    &[
        (Integrity, "lost commits", |it| it.0.retain(|it| !matches!(it.what, Replaced(_)))),
        (Integrity, "lost commits", |it| it.repeat(|it| matches!(it, Damaged { .. }))),
        (Integrity, "lost commits", |it| it.say_after(|it| matches!(it, Replaced(_)), |it| matches!(it, Disk { .. }))),
        (Integrity, "went on after", |it| {
            let opening = it.find(|it| *it == Opening);
            it.0[opening].what = FlipRead { file: File::Database, is_page: true };
        }),

        (Copies, "took up", |it| it.say_after(|it| matches!(it, Copied { .. }), |it| matches!(it, Frame { .. }))),
        (Copies, "the copy sent", |it| it.say_after(|it| matches!(it, Copied { .. }), |it| matches!(it, Sent { .. }))),
        (Copies, "the copy fired", |it| it.run().admitted_at += 2_500),
        (Copies, "is no copy", |it| it.add(Stopped(Stop::Asks))),
        (Copies, "is no copy", |it| it.add(Retried { request: 1, code: "moved_or_copied".into() })),
    ]
};

#[test]
fn the_invariants_of_the_files_object_to_each_history_that_breaks_them() {
    objects_to_each(&History::of(PLAN), LIES);
}
