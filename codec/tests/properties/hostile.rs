//! No bytes cause a panic, and whatever is accepted can be written and read back the same.

use lebre_codec::content::Address;
use lebre_codec::{ContentHeader, Frame, Method, MethodId, Properties, Table, TableBuilder, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::content::{their_header, their_properties};
use crate::methods::each_method;
use crate::reference::{build, bytes, encode, fields, only_frame, table};
use crate::seeded;

#[derive(Clone, Copy, Debug)]
enum Edit {
    Replace(u8),
    Flip(u8),
    Insert(u8),
    Remove,
}

fn edits() -> impl Strategy<Value = Vec<(Index, Edit)>> {
    let edit = prop_oneof![
        any::<u8>().prop_map(Edit::Replace),
        (0..8_u8).prop_map(Edit::Flip),
        any::<u8>().prop_map(Edit::Insert),
        Just(Edit::Remove),
    ];
    vec((any::<Index>(), edit), 1..4)
}

fn mutated(bytes: &[u8], edits: &[(Index, Edit)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(place, edit) in edits {
        if bytes.is_empty() {
            break;
        }
        let place = place.index(bytes.len());
        match edit {
            Edit::Replace(byte) => bytes[place] = byte,
            Edit::Flip(bit) => bytes[place] ^= 1 << bit,
            Edit::Insert(byte) => bytes.insert(place, byte),
            Edit::Remove => drop(bytes.remove(place)),
        }
    }
    bytes
}

fn try_every_parser(bytes: &[u8]) {
    if let Ok(Some(frame)) = Frame::parse(bytes, 4096) {
        let mut out = Vec::new();
        frame.write(&mut out);
        assert_eq!(out, bytes[..frame.wire_len()]);
        try_every_parser(frame.payload);
    }
    if let Ok(method) = Method::parse(bytes) {
        let mut out = Vec::new();
        method.write(&mut out, 1);
        assert_eq!(Method::parse(only_frame(&out).payload), Ok(method));
        assert_eq!(MethodId::of(bytes), method.id());
    }
    let header_properties = ContentHeader::parse(bytes).map(|header| header.properties);
    for bytes in header_properties.into_iter().chain([bytes]) {
        if let Ok(properties) = Properties::parse(bytes) {
            assert_eq!(properties.to_bytes(), bytes);
        }
    }
    let (exchange, routing_key) = Address::of_publish(bytes).split();
    assert!(exchange.len() + routing_key.len() <= bytes.len());
    let rebuilt = rebuild(Table::trusted(bytes));
    assert!(bytes.starts_with(&rebuilt));
    assert!(Table::parse(bytes).is_err() || rebuilt == bytes);
}

fn rebuild(table: Table<'_>) -> Vec<u8> {
    let add = |builder: TableBuilder, (key, value): (&[u8], Value<'_>)| {
        let mut comparable = Vec::new();
        value.write_comparable(&mut comparable);
        assert!(!comparable.is_empty());
        if let Some(inner) = value.as_table() {
            assert!(value.bytes.starts_with(&rebuild(inner)));
        }
        builder.value(key, value)
    };
    table.entries().fold(TableBuilder::default(), add).into_bytes()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn arbitrary_bytes(bytes in bytes(64)) {
        (0..=bytes.len()).for_each(|start| try_every_parser(&bytes[start..]));
    }

    #[test]
    fn mutated_methods(fields in fields(), edits in edits()) {
        each_method(&fields, |method, _| {
            let mut frame = Vec::new();
            method.write(&mut frame, 1);
            try_every_parser(&mutated(&frame, &edits));
            try_every_parser(&mutated(only_frame(&frame).payload, &edits));
        });
    }

    #[test]
    fn mutated_headers(fields in fields(), present: u16, edits in edits()) {
        let frame = encode(&their_header(1, their_properties(&fields, present), 9));
        try_every_parser(&mutated(only_frame(&frame).payload, &edits));
    }

    #[test]
    fn mutated_tables(table in table(), edits in edits()) {
        try_every_parser(&mutated(&build(&table).into_bytes(), &edits));
    }
}
