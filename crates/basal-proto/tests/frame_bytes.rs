//! The decoder on bytes that nobody vouches for: it never panics, and holds memory only in
//! proportion to what it was given.

use basal_proto::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Serde reserves up to 1 MiB on a list's word, and a function's list is inside another.
const RESERVED: u64 = 2 << 20;
/// An empty function is two bytes of a frame and 48 of a list that may have doubled.
const PER_BYTE: u64 = 64;

/// The body of a frame of each shape, from either side.
fn bodies() -> Vec<Vec<u8>> {
    fn body(frame: &impl serde::Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(frame, &mut bytes);
        bytes.split_off(4)
    }
    let function = Function { path: "kv.get".into(), params: vec!["key".into()] };
    let rejection = Rejection { code: "denied", message: "é", data: Some("{}") };
    let confinement = Layer::REQUIRED.to_vec();
    vec![
        body(&ToWorker::Api { functions: vec![function; 2] }),
        body(&ToWorker::Load { code: 1, name: "flow.js", source: "return 1" }),
        body(&ToWorker::Deliver { activation: 1, position: 2, at: -3, outcome: Err(rejection) }),
        body(&FromWorker::Hello {
            protocol: PROTOCOL,
            build: "1",
            confinement,
            failure: Some("no"),
        }),
        body(&FromWorker::Call { activation: u64::MAX, op: "kv.get", args: r#"{"key":"é"}"# }),
        body(&FromWorker::Note { activation: 1, kind: NoteKind::Warn, text: "text" }),
        body(&FromWorker::Ended { activation: 1, end: End::Threw { code: "a", message: "b" } }),
    ]
}

fn mutated_body() -> impl Strategy<Value = Vec<u8>> {
    // The second is a length of four thousand million.
    let patch = prop_oneof![vec(any::<u8>(), 0..4), Just(vec![0xff, 0xff, 0xff, 0xff, 0x0f])];
    (select(bodies()), vec((any::<Index>(), 0..3usize, patch), 0..3)).prop_map(
        |(mut body, edits)| {
            for (at, removed, patch) in edits {
                let at = at.index(body.len() + 1);
                body.splice(at..body.len().min(at + removed), patch);
            }
            body
        },
    )
}

/// Most noise fails at its header, so most streams get true headers.
fn stream() -> impl Strategy<Value = Vec<u8>> {
    let noise = || vec(any::<u8>(), 0..64);
    let headed = |length: usize, body| [(length as u32).to_le_bytes().to_vec(), body].concat();
    let piece = prop_oneof![
        1 => noise(),
        1 => (0..=MAX_FRAME_BYTES + 1, noise()).prop_map(move |(claim, it)| headed(claim, it)),
        2 => noise().prop_map(move |body| headed(body.len(), body)),
        8 => mutated_body().prop_map(move |body| headed(body.len(), body)),
    ];
    vec(piece, 1..4).prop_map(|pieces| pieces.concat())
}

type Next = fn(&mut Decoder) -> Result<bool, FrameError>;

const SIDES: [Next; 2] = [
    |decoder| Ok(decoder.next_frame::<ToWorker>()?.is_some()),
    |decoder| Ok(decoder.next_frame::<FromWorker>()?.is_some()),
];

/// How many frames came, and the error that ended them.
fn decode(stream: &[u8], chunk: usize, next: Next) -> (usize, Option<String>) {
    let (mut decoder, mut frames) = (Decoder::default(), 0);
    for bytes in stream.chunks(chunk) {
        decoder.push(bytes);
        loop {
            match next(&mut decoder) {
                Ok(true) => frames += 1,
                Ok(false) => break,
                Err(error) => return (frames, Some(error.to_string())),
            }
        }
    }
    (frames, None)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_stream_decodes_in_bounded_memory_however_it_is_split(
        stream in stream(),
        chunk in 1..40usize,
    ) {
        for next in SIDES {
            let mut split = None;
            let used = allocation_counter::measure(|| split = Some(decode(&stream, chunk, next)));
            prop_assert!(used.bytes_max <= RESERVED + PER_BYTE * (stream.len() as u64 + 16), "{used:?}");
            prop_assert_eq!(split, Some(decode(&stream, usize::MAX, next)));
        }
    }
}
