//! Definitions on their way from one broker to the other.

use std::fs;

use lebre_conformance::raw::Raw;
use lebre_conformance::samples::{EXPORT, LOGINS, VHOST_EXPORT, sample, sample_path};
use serde_json::Value;

use crate::assert_none;
use crate::compare;
use crate::fixture::load;
use crate::pair::{Pair, Side};

/// RabbitMQ 4.2 refuses these, for want of a plugin or because it has dropped mirroring.
const ONLY_LEBRE_TAKES: [&str; 4] = [
    "delayed-message-exchange.json",
    "federation-policy.json",
    "ha-mode-mixed-policy.json",
    "ha-mode-policy.json",
];

fn differences(reference: &Value, subject: &Value) -> Vec<String> {
    compare::differences("definitions", reference, subject)
}

fn lets_in(side: &Side, (user, password, vhost): (&str, &str, &str)) -> bool {
    Raw::open_as(&side.amqp, vhost, user, password).is_ok()
}

#[test]
fn the_real_export_goes_through_lebre_and_back_into_rabbitmq() {
    let pair = Pair::start();
    let original: Value = serde_json::from_slice(&sample(EXPORT)).expect("the sample is JSON");
    load(&pair.subject, "definitions", sample(EXPORT));
    load(&pair.reference, "definitions", pair.subject.http.get("definitions").body);
    for side in pair.sides() {
        assert_none(&differences(&original, &side.http.read("definitions")));
        for (user, password, vhost) in LOGINS {
            assert!(lets_in(side, (user, password, vhost)), "{user} at {}", side.amqp);
            assert!(!lets_in(side, (user, "wrong", vhost)), "{user} at {}", side.amqp);
        }
        assert!(!lets_in(side, ("cert-only", "", "shop/prod")));
    }
}

#[test]
fn one_vhost_s_export_goes_into_another_vhost() {
    for file in [VHOST_EXPORT, "forms/single-vhost-export.json"] {
        let pair = Pair::start();
        for side in pair.sides() {
            assert_eq!(side.http.put_vhost("copy"), 201);
            load(side, "definitions/copy", sample(file));
        }
        assert_none(&differences(&pair.reference.export(), &pair.subject.export()));

        let from_lebre = pair.subject.http.get("definitions/copy").body;
        let before = pair.reference.export();
        assert_eq!(pair.reference.http.delete_vhost("copy"), 204);
        assert_eq!(pair.reference.http.put_vhost("copy"), 201);
        load(&pair.reference, "definitions/copy", from_lebre);
        assert_none(&differences(&before, &pair.reference.export()));
    }
}

#[test]
fn every_form_gives_the_same_objects_or_is_refused_whole() {
    let files = fs::read_dir(sample_path("forms")).expect("the samples are there");
    let names: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert!(ONLY_LEBRE_TAKES.iter().all(|name| names.iter().any(|found| found == name)));
    let all = names.iter().flat_map(|name| {
        differences_for(name).into_iter().map(move |difference| format!("{name}: {difference}"))
    });
    assert_none(&all.collect::<Vec<_>>());
}

fn differences_for(form: &str) -> Vec<String> {
    let mut pair = Pair::start();
    let file = sample(&format!("forms/{form}"));
    let before = pair.subject.export();
    let [reference, subject] =
        pair.sides().map(|side| side.http.request("POST", "definitions", file.clone()));
    match (reference.status, subject.status, ONLY_LEBRE_TAKES.contains(&form)) {
        (204, 204, false) => {}
        (400, 204, true) => return Vec::new(),
        (400 | 500, 400, false) => return differences(&before, &pair.subject.export()),
        _ => return vec![format!("RabbitMQ answers {reference:?}, lebre {subject:?}")],
    }
    if form == "plain-password.json" {
        for side in pair.sides_mut() {
            let user = side.http.read("users/app");
            side.alias("freshly_salted", user["password_hash"].as_str().expect("a hash"));
        }
    }
    let mut expected = pair.reference.export();
    if form == "binding-without-routing-key.json" {
        // RabbitMQ binds with an Erlang atom that no client can name, and exports no key.
        expected["bindings"][0]["routing_key"] = "".into();
    }
    let mut found = differences(&expected, &pair.subject.export());
    let logins = pair.sides().map(|side| lets_in(side, ("app", "app-pass", "forms")));
    if logins[0] != logins[1] {
        found.push(format!("RabbitMQ and lebre let the user in: {logins:?}"));
    }
    found
}
