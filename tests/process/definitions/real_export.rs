//! What RabbitMQ 4.2 exported of a whole node.

use lebre_conformance::samples::{EXPORT, LOGINS, VHOST_EXPORT, sample};
use serde_json::{Value, json};

use super::{Fresh, notice};

fn parsed(name: &str) -> Value {
    serde_json::from_slice(&sample(name)).unwrap()
}

/// Without the product and its versions, and with each section in one order.
fn comparable(mut export: Value) -> Value {
    let fields = export.as_object_mut().unwrap();
    fields.retain(|key, _| !key.ends_with("_version") && key != "product_name");
    for section in fields.values_mut().filter_map(Value::as_array_mut) {
        section.iter_mut().for_each(Value::sort_all_objects);
        section.sort_by_key(Value::to_string);
    }
    export
}

fn imported() -> Fresh {
    let broker = Fresh::new();
    broker.import(sample(EXPORT));
    broker
}

#[track_caller]
fn assert_old_passwords_work(broker: &Fresh) {
    for (user, password, vhost) in LOGINS {
        assert!(broker.admits(vhost, user, password), "{user}");
        assert!(!broker.admits(vhost, user, "wrong"), "{user}");
    }
    assert!(!broker.admits("shop/prod", "cert-only", ""));
}

#[test]
fn it_comes_out_as_it_went_in() {
    let broker = imported();
    assert_eq!(comparable(broker.export()), comparable(parsed(EXPORT)));
    let one_vhost = broker.http.read("definitions/shop%2Fprod");
    assert_eq!(comparable(one_vhost), comparable(parsed(VHOST_EXPORT)));
    assert_old_passwords_work(&broker);
}

#[test]
fn all_that_is_durable_survives_a_crash() {
    let mut broker = imported();
    broker.crash_and_restart();
    let mut expected = parsed(EXPORT);
    let is_transient = |object: &Value| {
        object["durable"] == false
            || object["source"] == "scratch"
            || object["destination"] == "transient"
    };
    for section in ["queues", "exchanges", "bindings"] {
        expected[section].as_array_mut().unwrap().retain(|object| !is_transient(object));
    }
    assert_eq!(comparable(broker.export()), comparable(expected));
    assert_old_passwords_work(&broker);
}

#[test]
fn deletions_survive_a_crash() {
    let mut broker = imported();
    for path in [
        "queues/%2F/transient",
        "exchanges/%2F/scratch",
        "users/jo%C3%A3o",
        "vhosts/log%C3%ADstica%20S%C3%A3o%20Paulo",
        "vhosts/shop%2Fprod/deletion/protection",
        "permissions/%2F/legacy",
        "topic-permissions/shop%2Fprod/billing",
        "policies/shop%2Fprod/retention",
        "operator-policies/shop%2Fprod/ceiling",
        "vhost-limits/shop%2Fprod/max-queues",
        "user-limits/orders%2Fapi/max-channels",
        "parameters/shovel/%2F/outbox%20to%20inbox",
        "global-parameters/cluster_tags",
    ] {
        let before = broker.export_text();
        broker.http.remove(path);
        assert_ne!(broker.export_text(), before, "{path}");
    }
    let before = broker.export_text();
    broker.crash_and_restart();
    assert_eq!(broker.export_text(), before);
}

#[test]
fn an_export_is_the_same_text_after_a_round_trip_or_a_second_import() {
    let first = imported();
    let second = Fresh::new();
    let text = first.export_text();
    second.import(text.clone());
    assert_eq!(second.export_text(), text);
    first.import(sample(EXPORT));
    assert_eq!(first.export_text(), text);
    assert_eq!(text.lines().filter(|line| line.contains("destination_type")).count(), 21);
}

#[test]
fn the_shovel_is_kept_and_said_not_to_run() {
    let broker = Fresh::new();
    let said = "shovels are kept but not run: shovel 'outbox to inbox' in vhost '/'";
    assert_eq!(notice(&broker.import(sample(EXPORT))), said);
    broker.lebre.logged(said);
    let shovels = broker.http.read("shovels?columns=name,state");
    assert_eq!(shovels, json!([{"name": "outbox to inbox", "state": "terminated"}]));
}

#[test]
fn another_vhost_takes_the_limits_but_not_the_metadata() {
    let broker = Fresh::new();
    broker.http.put_vhost("copy");
    let metadata = broker.http.read("vhosts/copy")["metadata"].take();
    assert_eq!(broker.http.request("POST", "definitions/copy", sample(VHOST_EXPORT)).status, 204);
    let copy = comparable(broker.http.read("definitions/copy"));
    let original = comparable(parsed(VHOST_EXPORT));
    for key in ["limits", "parameters", "policies", "queues", "exchanges", "bindings"] {
        assert_eq!(copy[key], original[key], "{key}");
    }
    assert_eq!(copy["metadata"], metadata);
}
