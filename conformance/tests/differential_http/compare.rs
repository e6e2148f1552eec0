//! Two JSON answers side by side.

use std::collections::BTreeSet;
use std::mem::discriminant;

use serde_json::{Value, json};

use crate::allowances::{ONE_SIDED_ITEMS, Tolerance, tolerances};

/// The fields that tell the items of a list apart, where they have no name.
const IDENTITY: [&str; 8] = [
    "user",
    "exchange",
    "source",
    "destination",
    "routing_key",
    "consumer_tag",
    "protocol",
    "queue",
];

/// Lists the differences between two answers to a request for `path`.
pub fn differences(path: &str, reference: &Value, subject: &Value) -> Vec<String> {
    let root = Place { context: format!("/{path}"), field: String::new(), shown: String::new() };
    root.compare(Some(reference), Some(subject))
}

#[derive(Clone)]
struct Place {
    /// The request, and the types of the objects around.
    context: String,
    /// Such as `.message_stats.ack`. Lists add nothing to it.
    field: String,
    /// The same with the items named, for the reader of a failure.
    shown: String,
}

impl Place {
    fn compare(&self, reference: Option<&Value>, subject: Option<&Value>) -> Vec<String> {
        let tolerances = tolerances(&self.context, &self.field);
        if reference == subject
            || tolerances.iter().any(|tolerance| excuses(*tolerance, reference, subject))
        {
            return Vec::new();
        }
        match (reference, subject) {
            (Some(Value::Object(left)), Some(Value::Object(right))) => {
                let kind = left.get("type").and_then(Value::as_str).unwrap_or_default();
                let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
                let compare = |key| self.key(kind, key).compare(left.get(key), right.get(key));
                keys.into_iter().map(String::as_str).flat_map(compare).collect()
            }
            (Some(Value::Array(left)), Some(Value::Array(right))) => {
                self.compare_items(&self.items(left, &tolerances), &self.items(right, &tolerances))
            }
            _ => self.report(reference, subject),
        }
    }

    fn items<'a>(&self, list: &'a [Value], tolerances: &[Tolerance]) -> Vec<(String, &'a Value)> {
        let mut items: Vec<_> = list.iter().map(|item| (identity(item), item)).collect();
        items.retain(|(name, _)| {
            !ONE_SIDED_ITEMS.iter().any(|(list, item)| self.field.ends_with(list) && name == item)
        });
        if tolerances.contains(&Tolerance::Unordered) {
            items.sort_by(|left, right| left.0.cmp(&right.0));
        }
        if tolerances.contains(&Tolerance::Newest) {
            items.truncate(1);
        }
        items
    }

    fn compare_items(&self, left: &[(String, &Value)], right: &[(String, &Value)]) -> Vec<String> {
        let names: [Value; 2] =
            [left, right].map(|items| items.iter().map(|item| &*item.0).collect());
        if names[0] != names[1] {
            return self.report(Some(&names[0]), Some(&names[1]));
        }
        let compare = |((name, left), (_, right)): (&(String, &Value), &(String, &Value))| {
            let place = Self { shown: format!("{}[{name}]", self.shown), ..self.clone() };
            place.compare(Some(left), Some(right))
        };
        left.iter().zip(right).flat_map(compare).collect()
    }

    fn key(&self, kind: &str, key: &str) -> Self {
        let [field, shown] = [&self.field, &self.shown].map(|parent| format!("{parent}.{key}"));
        Self { context: format!("{} :{kind}", self.context), field, shown }
    }

    fn report(&self, reference: Option<&Value>, subject: Option<&Value>) -> Vec<String> {
        let [reference, subject] =
            [reference, subject].map(|value| value.map_or("nothing".to_owned(), Value::to_string));
        vec![format!("{}: RabbitMQ has {reference}, lebre {subject}", self.shown)]
    }
}

fn excuses(tolerance: Tolerance, reference: Option<&Value>, subject: Option<&Value>) -> bool {
    match (tolerance, reference, subject) {
        (Tolerance::Absent | Tolerance::Fleeting, _, None)
        | (Tolerance::Added | Tolerance::Fleeting, None, _) => true,
        (Tolerance::Volatile | Tolerance::Fleeting, Some(left), Some(right)) => {
            is_same_shape(left, right)
        }
        (Tolerance::Blank, ..) => reference.is_none_or(is_blank) && subject.is_none_or(is_blank),
        _ => false,
    }
}

/// Tools decode counters as integers, so a fraction is another type.
fn is_same_shape(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, value)| right.get(key).is_some_and(|r| is_same_shape(value, r)))
        }
        _ => discriminant(left) == discriminant(right) && left.is_f64() == right.is_f64(),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.iter().all(|sample| sample["sample"] == 0),
        other => [json!(null), json!(false), json!(""), json!(0), json!(0.0)].contains(other),
    }
}

fn identity(item: &Value) -> String {
    if !item.is_object() {
        return item.as_str().map_or_else(|| item.to_string(), str::to_owned);
    }
    let keys = if item["name"].is_string() { &["component", "name"][..] } else { &IDENTITY };
    let text = |key: &&str| item[key].as_str().or(item[key]["name"].as_str());
    let mut parts: Vec<_> = ["vhost"].iter().chain(keys).filter_map(text).collect();
    // Only bindings can be alike in all other fields, so their arguments count too.
    let arguments = item.get("source").map(|_| item["arguments"].to_string());
    parts.extend(arguments.as_deref());
    parts.join("|")
}

#[test]
fn an_allowance_excuses_no_more_than_it_says() {
    for (path, reference, subject) in [
        ("queues", json!([{"name": "a"}, {"name": "b"}]), json!([{"name": "b"}, {"name": "a"}])),
        ("queues", json!([{"name": "a", "messages": 1}]), json!([{"name": "a", "messages": 2}])),
        ("queues", json!({"memory": 1}), json!({"memory": 1.5})),
        ("queues", json!({"memory": 1}), json!({})),
        ("queues", json!({}), json!({"ack": 1})),
        ("queues", json!({"type": "classic"}), json!({"type": "classic", "message_bytes": 1})),
        ("users", json!({"publishers": 1}), json!({})),
        ("consumers", json!([{"consumer_tag": "a"}]), json!([])),
    ] {
        assert_eq!(differences(path, &reference, &subject).len(), 1, "{reference} {subject}");
    }
}
