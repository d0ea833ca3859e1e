//! The manifest parser on text that nobody vouches for: it never panics, and holds memory only in
//! proportion to the text.

use basal_core::manifest::Manifest;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestCaseResult};

const FIXED_BYTES: u64 = 16 << 10;
const PER_BYTE: u64 = 64;

const VALID: &str = r#"{
  "format": 1, "id": "a", "version": 1, "purpose": "é", "title": "t", "trigger": {"manual": {}},
  "sinks": [{"agent": "me", "digest_max": "wake"}], "status": ["me"],
  "fs": {"read": ["~/a"], "write": ["./b"]}, "git": {"read": ["./"]},
  "net": {"fetch": [{"host": "a.example", "methods": ["POST"], "idempotency_header": "Key"}]},
  "concurrency": 2, "deadline": "10m", "limits": {"calls_per_run": 5, "memory_mb": 64}
}"#;

/// What random bytes would seldom spell.
const TOKENS: &[&str] = &[
    "[",
    "{\"a\":",
    "\"",
    ",",
    "0,",
    "\"a\",",
    "\"a\":0,",
    "null",
    "-",
    "1e999",
    "99999999999999999999",
    "\\ud800",
    "\\u0000",
    "\u{feff}",
    "😀",
    "\r\n",
];

fn mutated() -> impl Strategy<Value = Vec<u8>> {
    let times = prop_oneof![9 => Just(1usize), 1 => 1..12_000usize];
    let tokens =
        (select(TOKENS), times).prop_map(|(token, times)| token.repeat(times).into_bytes());
    let patch = prop_oneof![vec(any::<u8>(), 0..3), vec(b' '..=b'~', 0..3), tokens];
    vec((any::<Index>(), 0..4usize, patch), 1..3).prop_map(|edits| {
        let mut bytes = VALID.as_bytes().to_vec();
        for (at, removed, patch) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), patch);
        }
        bytes
    })
}

fn check(bytes: &[u8]) -> TestCaseResult {
    let text = String::from_utf8_lossy(bytes);
    let mut parsed = None;
    let used = allocation_counter::measure(|| {
        // An error quotes the text, so showing it is part of the test.
        parsed = Manifest::parse(&text).map_err(|error| error.to_string()).ok();
    });
    let bound = FIXED_BYTES + PER_BYTE * text.len().min(Manifest::MAX_BYTES) as u64;
    prop_assert!(used.bytes_max <= bound, "{used:?} for {} bytes", text.len());

    let renumbered = Manifest::with_version(&text, 7);
    if let Some(manifest) = parsed {
        prop_assert_eq!(
            Manifest::parse(&renumbered).ok(),
            Some(Manifest { version: 7, ..manifest })
        );
    }
    Ok(())
}

#[test]
fn the_text_that_is_mutated_is_a_manifest() {
    Manifest::parse(VALID).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_bytes_are_parsed_in_bounded_memory(bytes in vec(any::<u8>(), 0..128)) {
        check(&bytes)?;
    }

    #[test]
    fn a_mutated_manifest_is_parsed_in_bounded_memory(bytes in mutated()) {
        check(&bytes)?;
    }
}
