//! The `properties_key`, which tells apart the bindings that join the same two ends. Terraform
//! keeps it in its state, so it is the same as RabbitMQ's.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lebre_codec::Table;
use lebre_engine::catalog::{BindingRequest, BindingTarget};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::term_hash;

const IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const IN_PATH: &AsciiSet = &IN_KEY.remove(b'~');

pub fn of(binding: &BindingRequest) -> String {
    let key = percent_encode(&binding.routing_key, IN_KEY).to_string().replace("%20", "+");
    let hash = hash(binding);
    if hash.is_empty() && !key.is_empty() { key } else { format!("{key}~{hash}") }
}

fn hash(binding: &BindingRequest) -> String {
    if binding.arguments.is_empty() {
        return String::new();
    }
    BASE64_URL_SAFE_NO_PAD.encode(term_hash::of(Table::trusted(&binding.arguments)).to_be_bytes())
}

/// Returns the binding's URL, relative to the path that created the binding.
pub fn location(binding: &BindingRequest) -> String {
    let (BindingTarget::Queue(target) | BindingTarget::Exchange(target)) = &binding.target;
    let encoded = |text: &str| percent_encode(text.as_bytes(), IN_PATH).to_string();
    format!("{}/{}", encoded(target), encoded(&of(binding)))
}

/// Finds the binding that `key` names. Some tools give the bare routing key instead of a properties
/// key.
pub fn find(key: &str, mut bindings: Vec<BindingRequest>) -> Option<BindingRequest> {
    let (encoded, wanted_hash) = key.split_once('~').unwrap_or((key, ""));
    let decoded: Vec<_> = percent_decode_str(&encoded.replace('+', " ")).collect();
    let position = |routing_key: &[u8], wanted_hash: &str| {
        bindings
            .iter()
            .position(|binding| binding.routing_key == routing_key && hash(binding) == wanted_hash)
    };
    let index = position(&decoded, wanted_hash).or_else(|| position(key.as_bytes(), ""))?;
    Some(bindings.swap_remove(index))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json::tables;

    fn binding(routing_key: &str, arguments: &Value) -> BindingRequest {
        BindingRequest {
            source: "x".into(),
            target: BindingTarget::Queue("q".into()),
            routing_key: routing_key.to_owned().into(),
            arguments: tables::from_json(arguments).unwrap(),
        }
    }

    #[test]
    fn locations_are_those_that_rabbitmq_gives() {
        for (routing_key, arguments, expected) in [
            ("", json!({}), "q/~"),
            ("a.#", json!({}), "q/a.%2523"),
            ("a b~c/é*+-_%", json!({}), "q/a%2Bb%257Ec%252F%25C3%25A9%252A%252B-_%2525"),
            ("k", json!({"a": 1}), "q/k~Ajat_Q"),
            ("", json!({"a": "b"}), "q/~KCO9yA"),
            ("", json!({"b": true}), "q/~_sQtSA"),
            ("", json!({"b": false}), "q/~QvGL9Q"),
            ("", json!({"c": 1.5}), "q/~hAKgMA"),
            ("", json!({"d": [1, "a"]}), "q/~k2yWxw"),
            ("", json!({"d": []}), "q/~17eZ3Q"),
            ("", json!({"e": {"f": -1}}), "q/~-MS2Wg"),
            ("", json!({"g": 1_i64 << 40}), "q/~Vp59Bg"),
            ("", json!({"g": -1_i64 << 40}), "q/~CZZalA"),
            ("", json!({"g": 1 << 28}), "q/~k3gnJw"),
            ("", json!({"g": -5}), "q/~RS7Gvg"),
            ("", json!({"h": "a long string of more than twelve"}), "q/~BP2keg"),
            ("", json!({"h": ""}), "q/~K9zcnw"),
            ("", json!({"x-match": "all", "a": "b", "z": 0}), "q/~ScvTsw"),
        ] {
            assert_eq!(location(&binding(routing_key, &arguments)), expected, "{arguments}");
        }
    }

    #[test]
    fn a_binding_is_found_by_its_key_or_by_its_bare_routing_key() {
        let plain = ["", "a.#", "a b", "a+b", "a~b", "c+d"].map(|key| binding(key, &json!({})));
        let mut all = plain.to_vec();
        all.extend([binding("", &json!({"a": 1})), binding("a.#", &json!({"a": 1}))]);
        for binding in &all {
            assert_eq!(find(&of(binding), all.clone()).as_ref(), Some(binding));
        }
        for key in ["a.#", "a b", "a~b", "c+d"] {
            assert_eq!(find(key, all.clone()), Some(binding(key, &json!({}))));
        }
        assert_eq!(find("a.#~AAAAAA", all), None);
    }
}
