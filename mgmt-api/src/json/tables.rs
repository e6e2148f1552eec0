//! AMQP tables as JSON, and back, by RabbitMQ's rules.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use lebre_codec::table::MAX_DEPTH;
use lebre_codec::{Table, TableBuilder, Value as Field};
use serde_json::{Map, Value};

/// Encodes a JSON object as the entries of a table. An error is worded to follow the name of the
/// value at fault.
pub fn from_json(value: &Value) -> Result<Bytes, String> {
    match value {
        Value::Object(object) => entries(object, 1).map(Bytes::from),
        // Old versions of RabbitMQ, and PHP, write an empty object as `[]`.
        Value::Array(items) if items.is_empty() => Ok(Bytes::new()),
        _ => Err("must be an object".into()),
    }
}

fn entries(object: &Map<String, Value>, depth: usize) -> Result<Vec<u8>, String> {
    let mut table = TableBuilder::default();
    for (key, value) in object {
        if key.len() > usize::from(u8::MAX) {
            return Err("has a key that is longer than 255 bytes".into());
        }
        let (kind, bytes) = encode(value, depth)?;
        table = table.value(key, Field { kind, bytes: &bytes });
    }
    Ok(table.into_bytes())
}

/// Returns the type letter and the bytes of a value that lies within `depth` tables and arrays.
fn encode(value: &Value, depth: usize) -> Result<(u8, Vec<u8>), String> {
    Ok(match value {
        Value::Null => (b'V', Vec::new()),
        Value::Bool(flag) => (b't', vec![u8::from(*flag)]),
        Value::String(text) => (b'S', text.clone().into()),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => (b'l', integer.to_be_bytes().into()),
            (_, Some(float)) if number.is_f64() => (b'd', float.to_be_bytes().into()),
            _ => return Err(format!("has an integer that is too large: {number}")),
        },
        _ if depth >= MAX_DEPTH => return Err(format!("is nested more than {MAX_DEPTH} deep")),
        Value::Object(object) => (b'F', entries(object, depth + 1)?),
        Value::Array(items) => {
            let items = items.iter().map(|item| encode(item, depth + 1));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            let items = items.iter().map(|(kind, bytes)| Field { kind: *kind, bytes });
            let holder = TableBuilder::default().array("", items);
            (b'A', holder.as_table().get("").map(|array| array.bytes.into()).unwrap_or_default())
        }
    })
}

/// `entries` must come from a table that the broker has validated.
pub fn to_json(entries: &[u8]) -> Value {
    let entries = Table::trusted(entries).sorted().into_iter();
    Value::Object(entries.map(|(key, value)| (text(key), decode(value))).collect())
}

pub fn decode(field: Field<'_>) -> Value {
    match (field.kind, field.bytes) {
        (b'F', entries) => to_json(entries),
        (b'A', _) => field.as_array().into_iter().flatten().map(decode).collect(),
        (b'S' | b'x', bytes) => text(bytes).into(),
        (b't', _) => field.as_bool().into(),
        (b'T', _) => field.as_timestamp().into(),
        (b'f' | b'd', _) => field.as_float().into(),
        (b'D', &[scale, a, b, c, d]) => {
            (f64::from(u32::from_be_bytes([a, b, c, d])) / 10_f64.powi(scale.into())).into()
        }
        _ => field.as_integer().into(),
    }
}

/// Shows bytes that are usually text, such as a routing key.
pub fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(
        |_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)),
        str::to_owned,
    )
}
