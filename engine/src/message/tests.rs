//! Whatever the broker makes of a valid publish can be read back from a disk or another node.

use bytes::Bytes;
use lebre_codec::content::Address;
use lebre_codec::table::MAX_DEPTH;
use lebre_codec::{Properties, SyntaxError, Table, TableBuilder, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::death::{self, Death, Reason};
use super::{Annotations, mark_delayed, properties};
use crate::catalog::settings::DeadLetter;
use crate::data::{Chunk, Message};

/// The headers that the broker reads or writes, which an application can set as well, and one other.
const NAMES: [&str; 7] = [
    "x-death",
    "x-death-before-move",
    "x-first-death-queue",
    "x-last-death-reason",
    "x-delay",
    "CC",
    "own",
];

#[derive(Clone, Debug)]
enum Step {
    Die { queue: String, reason: Reason },
    Delay,
    Move,
}

/// A table with `depth` levels, of which the second may be an array, as in `x-death`.
fn nested(name: &str, depth: usize, has_array: bool) -> TableBuilder {
    let wrap = |inner: TableBuilder, _| TableBuilder::default().table(name, inner.as_table());
    let innermost = TableBuilder::default().integer(name, 5);
    if has_array && depth > 2 {
        let entry = (3..depth).fold(innermost, wrap).into_bytes();
        TableBuilder::default().array(name, [Value { kind: b'F', bytes: &entry }])
    } else {
        (1..depth).fold(innermost, wrap)
    }
}

fn headers() -> impl Strategy<Value = Vec<u8>> {
    let depth = prop_oneof![1..=4_usize, Just(MAX_DEPTH)];
    let header = (select(&NAMES), depth, any::<bool>())
        .prop_map(|(name, depth, has_array)| nested(name, depth, has_array).into_bytes());
    vec(header, 0..5).prop_map(|headers| headers.concat())
}

fn step() -> impl Strategy<Value = Step> {
    let reason =
        select(&[Reason::Rejected, Reason::Expired, Reason::TooLong, Reason::DeliveryLimit]);
    let death = ("[ab]|c{255}", reason).prop_map(|(queue, reason)| Step::Die { queue, reason });
    prop_oneof![3 => death, 1 => Just(Step::Delay), 1 => Just(Step::Move)]
}

/// Rewrites the chunk's one message, and reads the result as a store or another node would.
fn take(step: &Step, chunk: &Chunk) -> Chunk {
    let message = chunk.messages().next().unwrap();
    let mut stored = Bytes::new();
    let mut store = |message: &Message<'_>| stored = Chunk::of(message).into();
    match step {
        Step::Die { queue, reason } => {
            let target =
                &DeadLetter { exchange: "dlx".into(), routing_key: None, is_at_least_once: false };
            Death { queue, reason: *reason, time: 1000, target }.rewrite(&message, store);
        }
        Step::Delay => mark_delayed(&message, |delayed, _| store(delayed)),
        Step::Move => death::start_afresh(&message, store),
    }
    Chunk::try_from(stored).unwrap()
}

fn published(headers: &[u8], annotations: &Annotations<'_>) -> Chunk {
    let headers = Some(Table::parse(headers).unwrap());
    let properties = Properties { headers, expiration: Some(b"5"), ..Properties::default() };
    Chunk::of(&Message {
        address: &Address::join(b"exchange", b"key"),
        annotations: &annotations.to_bytes(),
        properties: &properties.to_bytes(),
        body: b"body",
        ..Message::default()
    })
}

proptest! {
    #[test]
    fn rewritten_properties_still_parse(
        headers in headers(),
        keys in vec((vec(any::<u8>(), 0..=255), any::<bool>()), 0..3),
        steps in vec(step(), 1..12),
    ) {
        let keys = keys.iter().map(|(key, is_blind)| (&key[..], *is_blind)).collect();
        let chunk = published(&headers, &Annotations { keys, ..Annotations::default() });
        let chunk = steps.iter().fold(chunk, |chunk, step| take(step, &chunk));
        let message = chunk.messages().next().unwrap();
        let own = properties(&message).headers.unwrap().get("own");
        prop_assert_eq!(own, Table::trusted(&headers).get("own"));
    }
}

#[test]
fn the_generated_headers_reach_the_nesting_limit() {
    for has_array in [false, true] {
        let deeper = nested("own", MAX_DEPTH + 1, has_array).into_bytes();
        assert_eq!(Table::parse(&deeper), Err(SyntaxError::TooDeep));
    }
}

#[test]
fn a_gap_has_no_properties() {
    assert_eq!(properties(&Message::GAP), Properties::default());
}
