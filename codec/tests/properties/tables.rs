//! Field tables: every type, nesting, and which values count as equal.

use amq_protocol::frame::WriteContext;
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, FieldTable, LongString};
use lebre_codec::table::MAX_DEPTH;
use lebre_codec::{SyntaxError, Table, TableBuilder, Value};
use proptest::prelude::*;

use crate::reference::{build, bytes, kind_and_bytes, table};
use crate::seeded;

fn their_entries(table: &FieldTable) -> Vec<u8> {
    gen_field_table(table)(WriteContext::from(Vec::new())).unwrap().write.split_off(4)
}

fn their_reading(entries: &[u8]) -> Option<FieldTable> {
    let bytes = [&u32::try_from(entries.len()).unwrap().to_be_bytes(), entries].concat();
    parse_field_table(&bytes[..]).ok().map(|(_, table)| table)
}

fn integer_of(value: &AMQPValue) -> Option<i64> {
    match *value {
        AMQPValue::ShortShortInt(number) => Some(number.into()),
        AMQPValue::ShortShortUInt(number) => Some(number.into()),
        AMQPValue::ShortInt(number) => Some(number.into()),
        AMQPValue::ShortUInt(number) => Some(number.into()),
        AMQPValue::LongInt(number) => Some(number.into()),
        AMQPValue::LongUInt(number) => Some(number.into()),
        AMQPValue::LongLongInt(number) => Some(number),
        _ => None,
    }
}

fn float_of(value: &AMQPValue) -> Option<f64> {
    match *value {
        AMQPValue::Float(number) => Some(number.into()),
        AMQPValue::Double(number) => Some(number),
        _ => None,
    }
}

/// `number` in every type that can hold it.
fn widths(number: i64) -> Vec<AMQPValue> {
    let values = [
        number.try_into().ok().map(AMQPValue::ShortShortInt),
        number.try_into().ok().map(AMQPValue::ShortShortUInt),
        number.try_into().ok().map(AMQPValue::ShortInt),
        number.try_into().ok().map(AMQPValue::ShortUInt),
        number.try_into().ok().map(AMQPValue::LongInt),
        number.try_into().ok().map(AMQPValue::LongUInt),
        number.try_into().ok().map(AMQPValue::Timestamp),
        Some(AMQPValue::LongLongInt(number)),
    ];
    values.into_iter().flatten().collect()
}

fn comparable(value: &AMQPValue) -> Vec<u8> {
    let (kind, bytes) = kind_and_bytes(value);
    let mut out = Vec::new();
    Value { kind, bytes: &bytes }.write_comparable(&mut out);
    out
}

/// The entries of a table that holds a container of each of `kinds`, one within the next.
fn nested(kinds: &[u8]) -> Vec<u8> {
    let mut inner = Vec::new();
    for (index, &kind) in kinds.iter().enumerate() {
        inner = TableBuilder::default().value("", Value { kind, bytes: &inner }).into_bytes();
        if kinds.get(index + 1) == Some(&b'A') {
            // An array's items have no keys.
            inner.remove(0);
        }
    }
    inner
}

#[test]
fn the_specifications_own_integer_letters_are_signed() {
    let entries = b"\x01aU\xff\xfe\x01bL\xff\xff\xff\xff\xff\xff\xff\xfd";
    let ours = Table::parse(entries).unwrap().entries().map(|(_, value)| value.as_integer());
    let theirs = their_reading(entries).unwrap();
    assert!(ours.eq([Some(-2), Some(-3)]));
    assert!(theirs.inner().values().map(integer_of).eq([Some(-2), Some(-3)]));
}

#[test]
fn the_type_letters_are_those_of_the_reference() {
    for kind in 0..=u8::MAX {
        let entries = |len| [&[0, kind][..], &vec![0; len]].concat();
        for entries in (0..=8).map(entries) {
            let accepted = Table::parse(&entries).is_ok();
            assert_eq!(accepted, their_reading(&entries).is_some(), "{entries:?}");
        }
    }
    assert_eq!(Table::parse(b"\x01k?"), Err(SyntaxError::UnknownFieldType(b'?')));
}

#[test]
fn the_first_of_two_equal_keys_wins() {
    let builder = TableBuilder::default().integer("b", 1).integer("a", 2).integer("b", 3);
    let table = builder.as_table();
    assert_eq!(table.get("b").and_then(Value::as_integer), Some(1));
    let sorted = table.sorted().into_iter().map(|(key, value)| (key, value.as_integer()));
    assert!(sorted.eq([(&b"a"[..], Some(2)), (b"b", Some(1))]));
}

#[test]
fn nesting_that_would_overflow_the_stack_is_refused() {
    let levels = 200_000_u32;
    let level = |below: u32| [&b"\0F"[..], &(below * 6).to_be_bytes()].concat();
    let entries: Vec<u8> = (0..levels).rev().flat_map(level).collect();
    assert_eq!(Table::parse(&entries), Err(SyntaxError::TooDeep));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_reference_reads_what_we_build(table in table()) {
        prop_assert_eq!(their_reading(&build(&table).into_bytes()), Some(table));
    }

    #[test]
    fn we_read_what_the_reference_writes(table in table()) {
        let entries = their_entries(&table);
        let ours = Table::parse(&entries).unwrap();
        prop_assert_eq!(ours.entries().count(), table.inner().len());
        for (key, theirs) in &table {
            let value = ours.get(key.as_str()).unwrap();
            let (kind, bytes) = kind_and_bytes(theirs);
            prop_assert_eq!(value, Value { kind, bytes: &bytes });
            prop_assert_eq!(value.as_integer(), integer_of(theirs));
            prop_assert_eq!(value.as_float(), float_of(theirs));
            prop_assert_eq!(value.as_bool(), theirs.as_bool());
            prop_assert_eq!(value.as_string(), theirs.as_long_string().map(LongString::as_bytes));
            prop_assert_eq!(value.is_void(), *theirs == AMQPValue::Void);
            let inner = value.as_table().and_then(|inner| their_reading(inner.as_bytes()));
            prop_assert_eq!(inner.as_ref(), theirs.as_field_table());
        }
    }

    #[test]
    fn the_builders_shorthands_write_the_right_types(
        flag: bool, number: i64, text in bytes(300), inner in table(),
    ) {
        let ours = TableBuilder::default()
            .bool("a", flag)
            .integer("b", number)
            .string("c", &text)
            .table("d", build(&inner).as_table());
        let mut theirs = FieldTable::default();
        theirs.insert("a".into(), AMQPValue::Boolean(flag));
        theirs.insert("b".into(), AMQPValue::LongLongInt(number));
        theirs.insert("c".into(), AMQPValue::LongString(text.into()));
        theirs.insert("d".into(), AMQPValue::FieldTable(inner));
        prop_assert_eq!(ours.into_bytes(), their_entries(&theirs));
    }

    #[test]
    fn binary_keys_round_trip(key in bytes(255)) {
        let value = Value { kind: b'V', bytes: &[] };
        let entries = TableBuilder::default().value(&key, value).into_bytes();
        prop_assert!(Table::parse(&entries).unwrap().entries().eq([(&key[..], value)]));
    }

    #[test]
    fn tables_and_arrays_nest_up_to_the_limit(
        kinds in prop::collection::vec(prop::sample::select(&b"FA"[..]), MAX_DEPTH),
    ) {
        prop_assert!(Table::parse(&nested(&kinds[1..])).is_ok());
        let too_deep = nested(&kinds);
        prop_assert_eq!(Table::parse(&too_deep), Err(SyntaxError::TooDeep));
    }

    #[test]
    fn integers_compare_by_value_at_any_width(bits: i64, shift in 0..64_u32) {
        let number = bits >> shift;
        // These have the same low bytes as `number`, which a narrow type could confuse.
        let lookalikes = [8, 16, 32].map(|width| number.wrapping_add(1 << width));
        for other in lookalikes.into_iter().chain([number]) {
            for (left, right) in widths(number).iter().flat_map(|left| {
                widths(other).into_iter().map(move |right| (comparable(left), comparable(&right)))
            }) {
                prop_assert_eq!(left == right, number == other);
            }
        }
    }

    #[test]
    fn floats_and_strings_compare_within_their_class(float: f32, number: i64) {
        let double = AMQPValue::Double(float.into());
        prop_assert_eq!(comparable(&AMQPValue::Float(float)), comparable(&double));
        let text = comparable(&AMQPValue::LongString(number.to_be_bytes().into()));
        prop_assert_eq!(&text, &comparable(&AMQPValue::ByteArray(number.to_be_bytes()[..].into())));
        let integer = comparable(&AMQPValue::LongLongInt(number));
        let same_bits = AMQPValue::Double(f64::from_bits(number.cast_unsigned()));
        prop_assert_ne!(&integer, &text);
        prop_assert_ne!(integer, comparable(&same_bits));
    }
}
