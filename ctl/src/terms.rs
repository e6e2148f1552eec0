//! The API's values as rabbitmqctl writes them, which is often as Erlang terms.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub enum Form {
    /// A list is `[a, b]`, and what is absent is empty.
    Plain,
    /// JSON, which the JSON formatter puts in a string.
    Encoded,
    /// An AMQP table: `[{"key",1}]`.
    Arguments,
    /// A policy's definition: `[{<<"key">>, 1}]`.
    Definition,
    /// `[{key, value}]`
    Pairs,
    Address,
    Protocol,
    /// lebre has no Erlang processes, so the object's name, without spaces, stands in for a pid.
    Pid,
    Always(&'static str),
}

impl Form {
    pub fn text(self, value: &Value) -> String {
        match (self, value) {
            (Self::Encoded, _) => value.to_string(),
            (Self::Arguments, _) => argument_text(value),
            (Self::Definition, Value::Object(fields)) => {
                let pair = |(key, value)| format!("{{<<\"{key}\">>, {}}}", plain(value));
                list(fields.iter().map(pair), ", ")
            }
            (Self::Pairs, Value::Object(fields)) => {
                list(fields.iter().map(|(key, value)| format!("{{{key}, {}}}", plain(value))), ", ")
            }
            (Self::Protocol, _) => "{0,9,1}".to_owned(),
            (Self::Pid, Value::String(name)) => pid(name),
            (Self::Always(text), _) => text.to_owned(),
            _ => plain(value),
        }
    }

    pub fn json(self, value: &Value) -> Value {
        match (self, value) {
            (Self::Encoded | Self::Pid | Self::Always(_), _) | (_, Value::Null) => {
                self.text(value).into()
            }
            (Self::Arguments, Value::Object(fields)) => typed_fields(fields),
            (Self::Definition, Value::Object(fields)) => {
                fields.iter().map(|pair| json!(pair)).collect()
            }
            (Self::Address, Value::String(address)) => match address.parse() {
                Ok(IpAddr::V4(address)) => json!(address.octets()),
                Ok(IpAddr::V6(address)) => json!(address.segments()),
                Err(_) => value.clone(),
            },
            (Self::Protocol, _) => json!([0, 9, 1]),
            _ => value.clone(),
        }
    }
}

fn pid(name: &str) -> String {
    format!("<{}>", name.replace(' ', ""))
}

/// Returns the name of the connection that a pid stands for. A name is returned unchanged.
pub fn connection_name(pid: &str) -> String {
    let name = pid.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    name.map_or_else(|| pid.to_owned(), |name| name.replace("->", " -> "))
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(separator))
}

pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => list(items.iter().map(plain), ", "),
        _ => value.to_string(),
    }
}

fn argument_text(value: &Value) -> String {
    let pair = |(key, value)| format!("{{{},{}}}", json!(key), argument_text(value));
    match value {
        Value::Object(fields) => list(fields.iter().map(pair), ","),
        Value::Array(items) => list(items.iter().map(argument_text), ","),
        Value::Null => "undefined".to_owned(),
        _ => value.to_string(),
    }
}

/// The API does not tell a field's AMQP type, so this shows the type that most clients would send.
fn typed_fields(fields: &Map<String, Value>) -> Value {
    let typed = |(key, value): (_, &Value)| match value {
        Value::Object(fields) => json!([key, "table", typed_fields(fields)]),
        Value::Array(_) => json!([key, "array", value]),
        Value::String(_) => json!([key, "longstr", value]),
        Value::Bool(_) => json!([key, "bool", value]),
        Value::Null => json!([key, "void", "undefined"]),
        Value::Number(number) => match number.as_i64().map(i32::try_from) {
            Some(Ok(_)) => json!([key, "signedint", value]),
            Some(Err(_)) => json!([key, "long", value]),
            None => json!([key, "double", value]),
        },
    };
    fields.iter().map(typed).collect()
}
