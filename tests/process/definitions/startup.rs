//! An import at start-up, over data that is there already.

use std::fs;

use lebre_conformance::raw::method::get;
use lebre_conformance::{Http, Lebre};
use serde_json::json;
use tempfile::TempDir;

use super::{Fresh, assert_holds, names};
use crate::{BINARY, connect};

#[test]
fn what_exists_with_other_settings_is_kept_and_named() {
    let mut broker = Fresh::new();
    broker.http.write("queues/%2F/old", &json!({"durable": true}));
    broker.http.write("exchanges/%2F/x", &json!({"type": "fanout", "durable": true}));
    let message = json!({
        "routing_key": "old",
        "payload": "kept",
        "payload_encoding": "string",
        "properties": {"delivery_mode": 2},
    });
    assert_eq!(broker.http.post("exchanges/%2F/amq.default/publish", &message).status, 200);
    broker.lebre.kill();

    let file = json!({
        "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
        "exchanges": [{"name": "x", "vhost": "/", "type": "topic"}],
        "queues": [{"name": "old", "vhost": "/"}, {"name": "new", "vhost": "/"}],
        "bindings": [{"vhost": "/", "source": "x", "destination": "old", "destination_type": "queue"}],
    });
    let settings = TempDir::new().unwrap();
    let [definitions, config] = ["d.json", "rabbitmq.conf"].map(|name| settings.path().join(name));
    fs::write(&definitions, file.to_string()).unwrap();
    fs::write(&config, format!("load_definitions = {}", definitions.display())).unwrap();
    let lebre = Lebre::start(BINARY, broker.folder.path(), &["--config", config.to_str().unwrap()]);

    assert_holds(&lebre.logged("queue 'old' in vhost '/' is kept"), &["x-queue-type"]);
    assert_holds(&lebre.logged("exchange 'x' in vhost '/' is kept"), &["topic", "fanout"]);
    let export = Http::new(lebre.http_address()).read("definitions");
    assert_eq!(names(&export["queues"]), ["new", "old"]);
    let kinds = [0, 1].map(|index| &export["queues"][index]["arguments"]["x-queue-type"]);
    assert_eq!(kinds, ["quorum", "classic"]);
    assert_eq!(export["exchanges"][0]["type"], "fanout");
    assert_eq!(export["bindings"][0]["destination"], "old");
    assert_eq!(connect(&lebre).call(get("old")).content.body, b"kept");
}
