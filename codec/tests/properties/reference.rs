//! Generates amq-protocol's values, and converts them to ours without going through its encoder.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, LongString, ShortString};
use lebre_codec::{Frame, Table, TableBuilder, Value};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

pub fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).expect("the reference encodes it").write
}

pub fn decode(bytes: &[u8]) -> AMQPFrame {
    let (rest, frame) = parse_frame(bytes).expect("the reference accepts it");
    assert!(rest.is_empty());
    frame
}

/// Our view of bytes that hold exactly one frame.
pub fn only_frame(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::parse(bytes, usize::MAX).unwrap().unwrap();
    assert_eq!(frame.wire_len(), bytes.len());
    frame
}

pub fn bytes(max_len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=max_len)
}

/// The reference can send only UTF-8 without NUL.
fn short_string() -> impl Strategy<Value = ShortString> {
    let text = prop_oneof![
        9 => vec(proptest::char::range('\u{1}', char::MAX), 0..8).prop_map(String::from_iter),
        1 => Just("x".repeat(255)),
    ];
    text.prop_map(ShortString::from)
}

fn scalar() -> impl Strategy<Value = AMQPValue> {
    prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<(u8, u32)>()
            .prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        bytes(20).prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        bytes(20).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        Just(AMQPValue::Void),
    ]
}

fn table_of(values: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    btree_map(short_string(), values, 0..5).prop_map(FieldTable::from)
}

pub fn table() -> impl Strategy<Value = FieldTable> {
    table_of(scalar().prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| AMQPValue::FieldArray(items.into())),
            table_of(inner).prop_map(AMQPValue::FieldTable),
        ]
    }))
}

/// The type letter and the bytes that RabbitMQ's errata to the specification give a value.
pub fn kind_and_bytes(value: &AMQPValue) -> (u8, Vec<u8>) {
    match value {
        AMQPValue::Boolean(flag) => (b't', vec![u8::from(*flag)]),
        AMQPValue::ShortShortInt(number) => (b'b', number.to_be_bytes().into()),
        AMQPValue::ShortShortUInt(number) => (b'B', number.to_be_bytes().into()),
        AMQPValue::ShortInt(number) => (b's', number.to_be_bytes().into()),
        AMQPValue::ShortUInt(number) => (b'u', number.to_be_bytes().into()),
        AMQPValue::LongInt(number) => (b'I', number.to_be_bytes().into()),
        AMQPValue::LongUInt(number) => (b'i', number.to_be_bytes().into()),
        AMQPValue::LongLongInt(number) => (b'l', number.to_be_bytes().into()),
        AMQPValue::Float(number) => (b'f', number.to_be_bytes().into()),
        AMQPValue::Double(number) => (b'd', number.to_be_bytes().into()),
        AMQPValue::Timestamp(number) => (b'T', number.to_be_bytes().into()),
        AMQPValue::DecimalValue(DecimalValue { scale, value }) => {
            (b'D', [&[*scale][..], &value.to_be_bytes()].concat())
        }
        AMQPValue::LongString(text) => (b'S', text.as_bytes().into()),
        AMQPValue::ByteArray(bytes) => (b'x', bytes.as_slice().into()),
        AMQPValue::FieldTable(table) => (b'F', build(table).into_bytes()),
        AMQPValue::FieldArray(items) => (b'A', items.into_iter().flat_map(array_item).collect()),
        AMQPValue::Void => (b'V', Vec::new()),
        AMQPValue::ShortString(_) => unreachable!("tables have no short strings"),
    }
}

/// An item is an entry without a key, and an empty key takes one byte.
fn array_item(item: &AMQPValue) -> Vec<u8> {
    let (kind, bytes) = kind_and_bytes(item);
    TableBuilder::default().value("", Value { kind, bytes: &bytes }).into_bytes().split_off(1)
}

pub fn build(table: &FieldTable) -> TableBuilder {
    table.into_iter().fold(TableBuilder::default(), |builder, (key, value)| {
        let (kind, bytes) = kind_and_bytes(value);
        builder.value(key.as_str(), Value { kind, bytes: &bytes })
    })
}

/// Random values for the fields of one method or one set of properties.
#[derive(Clone, Debug)]
pub struct Fields {
    numbers: Vec<u64>,
    short_strings: Vec<ShortString>,
    long_strings: Vec<Vec<u8>>,
    table: FieldTable,
    our_table: TableBuilder,
}

pub fn fields() -> impl Strategy<Value = Fields> {
    (vec(any::<u64>(), 16), vec(short_string(), 16), vec(bytes(300), 2), table()).prop_map(
        |(numbers, short_strings, long_strings, table)| {
            let our_table = build(&table);
            Fields { numbers, short_strings, long_strings, table, our_table }
        },
    )
}

/// One of their field types, which takes its value from place `index` of `fields`.
pub trait Field {
    fn pick(fields: &Fields, index: usize) -> Self;
}

macro_rules! number_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn pick(fields: &Fields, index: usize) -> Self {
                Self::from_le_bytes(*fields.numbers[index].to_le_bytes().first_chunk().unwrap())
            }
        }
    )*};
}

number_fields!(u8, u16, u32, u64);

impl Field for bool {
    fn pick(fields: &Fields, index: usize) -> Self {
        fields.numbers[index] % 2 == 1
    }
}

impl Field for FieldTable {
    fn pick(fields: &Fields, _: usize) -> Self {
        fields.table.clone()
    }
}

impl Field for ShortString {
    fn pick(fields: &Fields, index: usize) -> Self {
        fields.short_strings[index].clone()
    }
}

impl Field for LongString {
    fn pick(fields: &Fields, index: usize) -> Self {
        fields.long_strings[index % 2].clone().into()
    }
}

/// One of their fields, as the type that we give it.
pub trait AsOurs<'a> {
    type Ours;

    fn as_ours(&'a self, fields: &'a Fields) -> Self::Ours;
}

macro_rules! same_in_both {
    ($($type:ty),*) => {$(
        impl AsOurs<'_> for $type {
            type Ours = Self;

            fn as_ours(&self, _: &Fields) -> Self {
                *self
            }
        }
    )*};
}

same_in_both!(bool, u8, u16, u32, u64);

impl<'a> AsOurs<'a> for ShortString {
    type Ours = &'a [u8];

    fn as_ours(&'a self, _: &Fields) -> &'a [u8] {
        self.as_str().as_bytes()
    }
}

impl<'a> AsOurs<'a> for LongString {
    type Ours = &'a [u8];

    fn as_ours(&'a self, _: &Fields) -> &'a [u8] {
        self.as_bytes()
    }
}

impl<'a> AsOurs<'a> for FieldTable {
    type Ours = Table<'a>;

    /// Our tables borrow their bytes, which `fields` keeps for its one table.
    fn as_ours(&self, fields: &'a Fields) -> Table<'a> {
        fields.our_table.as_table()
    }
}
