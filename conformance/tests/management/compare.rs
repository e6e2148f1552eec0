//! Two JSON answers side by side.

use std::collections::BTreeSet;
use std::mem::discriminant;

use serde_json::Value;

use crate::allowances::{Leeway, leeway_at};

/// The fields that tell the items of a list apart.
const IDENTITY: [&str; 13] = [
    "vhost",
    "component",
    "name",
    "user",
    "exchange",
    "source",
    "destination",
    "routing_key",
    "consumer_tag",
    "protocol",
    "queue",
    "channel_details",
    "arguments",
];

#[derive(Default)]
pub struct Comparison {
    found: Vec<String>,
}

impl Comparison {
    /// `path` is the one that was asked for.
    pub fn differences(&mut self, path: &str, reference: &Value, subject: &Value) -> Vec<String> {
        let route = path.split('?').next().unwrap_or(path);
        let place = Place { route, field: String::new(), shown: String::new() };
        self.field(&place, Some(reference), Some(subject));
        std::mem::take(&mut self.found)
    }

    fn field(&mut self, place: &Place, reference: Option<&Value>, subject: Option<&Value>) {
        let leeway = leeway_at(place.route, &place.field);
        match (leeway, reference, subject) {
            (Some(Leeway::Absent), _, None)
            | (Some(Leeway::Added), None, _)
            | (Some(Leeway::Number), Some(Value::Number(_)), Some(Value::Number(_))) => {}
            (Some(Leeway::Volatile), Some(left), Some(right)) if is_same_type(left, right) => {}
            (_, Some(Value::Object(left)), Some(Value::Object(right))) => {
                for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
                    self.field(&place.key(key), left.get(key), right.get(key));
                }
            }
            (Some(Leeway::Unordered), Some(Value::Array(left)), Some(Value::Array(right))) => {
                self.items(place, &sorted(left), &sorted(right));
            }
            (_, Some(Value::Array(left)), Some(Value::Array(right))) => {
                self.items(place, left, right);
            }
            _ if reference == subject => {}
            _ => self.report(place, reference, subject),
        }
    }

    fn items(&mut self, place: &Place, reference: &[Value], subject: &[Value]) {
        let [left, right] = [reference, subject].map(|items| items.iter().map(identity).collect());
        if left == right {
            for (left, right) in reference.iter().zip(subject) {
                self.field(&place.item(&identity(left)), Some(left), Some(right));
            }
        } else {
            self.report(place, Some(&left), Some(&right));
        }
    }

    fn report(&mut self, place: &Place, reference: Option<&Value>, subject: Option<&Value>) {
        let show = |value: Option<&Value>| value.map_or("nothing".to_owned(), Value::to_string);
        let (reference, subject) = (show(reference), show(subject));
        self.found.push(format!("{}: RabbitMQ has {reference}, lebre {subject}", place.shown));
    }
}

struct Place<'a> {
    route: &'a str,
    /// Such as `.message_stats.ack`. Lists add nothing to it.
    field: String,
    /// The same with the items named, for the reader of a failure.
    shown: String,
}

impl Place<'_> {
    fn key(&self, key: &str) -> Self {
        let [field, shown] = [&self.field, &self.shown].map(|parent| format!("{parent}.{key}"));
        Self { route: self.route, field, shown }
    }

    fn item(&self, identity: &str) -> Self {
        let shown = format!("{}[{identity}]", self.shown);
        Self { route: self.route, field: self.field.clone(), shown }
    }
}

fn identity(item: &Value) -> String {
    if !item.is_object() {
        return item.to_string();
    }
    let parts = IDENTITY.iter().filter_map(|&key| match item.get(key)? {
        Value::String(text) => Some(text.clone()),
        // Only bindings can be alike in all else.
        arguments if key == "arguments" => item.get("source").map(|_| arguments.to_string()),
        nested => nested["name"].as_str().map(str::to_owned),
    });
    parts.collect::<Vec<_>>().join("|")
}

fn sorted(items: &[Value]) -> Vec<Value> {
    let mut items = items.to_vec();
    items.sort_by_cached_key(identity);
    items
}

/// Tools decode counters as integers, so a fraction is another type.
fn is_same_type(left: &Value, right: &Value) -> bool {
    discriminant(left) == discriminant(right) && left.is_f64() == right.is_f64()
}
