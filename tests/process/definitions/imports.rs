//! What an import does to a broker that is in use, and what an export leaves out.

use lebre_conformance::queue;
use lebre_conformance::raw::method::{bind, get, publish};
use lebre_conformance::samples::{EXPORT, sample};
use serde_json::{Value, json};

use super::{Fresh, assert_holds, names, notice};
use crate::connect;

fn binding(source: &str, queue: &str) -> Value {
    json!({"vhost": "/", "source": source, "destination": queue, "destination_type": "queue"})
}

#[test]
fn a_fault_in_the_last_object_leaves_nothing_even_after_a_crash() {
    let mut broker = Fresh::new();
    let before = broker.export_text();
    let mut file: Value = serde_json::from_slice(&sample(EXPORT)).unwrap();
    file["bindings"].as_array_mut().unwrap().push(binding("amq.topik", "inbox"));
    let reason = broker.refusal(file.to_string());
    assert_holds(&reason, &["binding from 'amq.topik' to queue 'inbox'", "no exchange"]);
    assert!(!broker.admits("/", "admin", "admin-pass-1"));
    broker.lebre.logged("refused the definitions");
    assert!(!broker.lebre.log().concat().contains("shovel"));
    broker.crash_and_restart();
    assert_eq!(broker.export_text(), before);
}

#[test]
fn what_exists_with_other_settings_is_an_error_and_keeps_its_messages() {
    let broker = Fresh::new();
    let file = |queue_is_durable: bool, exchange_type: &str, user: &str| {
        json!({
            "users": [{"name": user, "password": "p", "tags": ""}],
            "exchanges": [{"name": "x", "vhost": "/", "type": exchange_type}],
            "queues": [{"name": "q", "vhost": "/", "durable": queue_is_durable}],
        })
        .to_string()
    };
    broker.import(file(true, "topic", "first"));
    let mut raw = connect(&broker.lebre);
    raw.send(publish("", "q").body("kept"));
    assert_holds(&broker.refusal(file(false, "topic", "second")), &["queue 'q'", "'durable'"]);
    assert_holds(&broker.refusal(file(true, "direct", "second")), &["exchange 'x'", "'type'"]);
    broker.import(file(true, "topic", "second"));
    assert_eq!(raw.call(get("q")).content.body, b"kept");
}

#[test]
fn a_limit_in_the_file_does_not_refuse_the_files_own_queues() {
    let broker = Fresh::new();
    let queues = |names: &[&str]| -> Value {
        names.iter().map(|name| json!({"name": name, "vhost": "/"})).collect()
    };
    let limit = |most: i64| json!([{"component": "vhost-limits", "name": "limits", "vhost": "/", "value": {"max-queues": most}}]);
    broker.import(json!({"parameters": limit(1), "queues": queues(&["a", "b"])}).to_string());
    assert_holds(&broker.refusal(json!({"queues": queues(&["c"])}).to_string()), &["queue limit"]);
    broker.import(json!({"parameters": limit(3), "queues": queues(&["c"])}).to_string());
    assert_eq!(broker.http.read("vhost-limits/%2F")[0]["value"], json!({"max-queues": 3}));
}

#[test]
fn what_no_import_could_declare_is_not_exported() {
    let broker = Fresh::new();
    let mut raw = connect(&broker.lebre);
    for spec in [queue("shared"), queue("own").exclusive(), queue("")] {
        raw.call(spec);
        raw.call(bind("", "amq.fanout", "key"));
    }
    let export = broker.export();
    assert_eq!(names(&export["queues"]), ["shared"]);
    assert_eq!(export["bindings"].as_array().unwrap().len(), 1);
}

#[test]
fn bindings_of_what_is_the_brokers_own_are_skipped() {
    let broker = Fresh::new();
    let file = json!({
        "queues": [{"name": "amq.gen-1", "vhost": "/"}, {"name": "q", "vhost": "/"}],
        "bindings": [binding("amq.topic", "amq.gen-1"), binding("", "q"), binding("amq.rabbitmq.log", "q")],
    });
    let answer = broker.import(file.to_string());
    assert_holds(notice(&answer), &["skipped: queue 'amq.gen-1' in vhost '/', and 3 more"]);
    broker.lebre.logged("binding from 'amq.rabbitmq.log' to queue 'q'");
    assert_eq!(broker.export()["bindings"], json!([]));
}

#[test]
fn an_import_into_one_vhost_touches_nothing_else() {
    let broker = Fresh::new();
    broker.http.put_vhost("v");
    let file = json!({
        "users": [{"name": "u", "password": "p", "tags": ""}],
        "queues": [{"name": "q", "vhost": "/"}],
    });
    let answer = broker.http.post("definitions/v", &file);
    assert_holds(notice(&answer), &["belongs to the node: users"]);
    let export = broker.export();
    assert_eq!(names(&export["users"]), ["guest"]);
    assert_eq!(export["queues"][0]["vhost"], "v");
}

#[test]
fn notices_hold_no_password_and_names_stay_text() {
    let broker = Fresh::new();
    let uri = "amqp://user:hunter2@far";
    let parameter = |component: &str, name: &str, value: Value| json!({"component": component, "name": name, "vhost": "/", "value": value});
    let file = json!({"parameters": [
        parameter("shovel", "pá\r\nERROR 100%", json!({"src-uri": uri, "dest-uri": uri})),
        parameter("federation-upstream", "up", json!({"uri": uri})),
    ]});
    assert_eq!(
        notice(&broker.import(file.to_string())),
        "shovels are kept but not run: shovel 'p%C3%A1\\r\\nERROR 100%25' in vhost '/'; \
         federation settings are kept but not run: federation-upstream 'up' in vhost '/'"
    );
    let halved = json!({"parameters": [parameter("shovel", "s", json!({"src-uri": uri}))]});
    let reason = broker.refusal(halved.to_string());
    assert_holds(&reason, &["shovel 's'", "dest-uri"]);
    broker.lebre.logged("imported definitions");
    broker.lebre.logged("shovel 'pá\\r\\nERROR 100%' in vhost '/'");
    assert!(!(broker.lebre.log().concat() + &reason).contains("hunter2"));
    assert_eq!(broker.export()["parameters"][1]["value"]["src-uri"], uri);
}

#[test]
fn settings_that_would_fail_in_silence_are_pointed_out() {
    let file = json!({
        "users": [{"name": "u", "password_hash": "password", "tags": ""}],
        "vhosts": [{"name": "v", "default_queue_type": "quorum"}],
    });
    let answer = Fresh::new().import(file.to_string());
    assert_holds(notice(&answer), &["hashing_algorithm: user 'u'", "within metadata: vhost 'v'"]);
}

#[test]
fn a_file_larger_than_other_bodies_is_taken_and_comes_out_sorted() {
    let all: Vec<_> = (0..5000).map(|number| format!("{number:0>200}")).collect();
    let queues: Value = all.iter().rev().map(|name| json!({"name": name, "vhost": "/"})).collect();
    let broker = Fresh::new();
    broker.import(json!({"queues": queues}).to_string());
    assert_eq!(names(&broker.export()["queues"]), all);
}
