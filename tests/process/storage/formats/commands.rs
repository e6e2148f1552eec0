//! Catalog commands of every kind, with and without a user. They come last before a kill, so a
//! cluster has them only as entries of its log, which a later release must apply alike.

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{bind, unbind};
use lebre_conformance::{Lebre, queue};
use serde_json::{Value, json};

use crate::{connect, http};

/// The paths of what is created and then deleted, each after what it depends on.
fn deleted() -> [(&'static str, Value); 13] {
    let policy = json!({ "pattern": "^x", "definition": { "max-length": 1 } });
    let limit = json!({ "value": 5 });
    [
        ("users/temp", json!({ "password": "secret", "tags": "" })),
        ("user-limits/temp/max-connections", limit.clone()),
        ("vhosts/temp", json!({})),
        ("vhost-limits/temp/max-connections", limit),
        ("permissions/shop/temp", json!({ "configure": "", "write": "", "read": "" })),
        ("topic-permissions/shop/temp", json!({ "exchange": "e", "write": "", "read": "" })),
        ("global-parameters/temp", json!({ "value": 1 })),
        (
            "parameters/federation-upstream/shop/temp",
            json!({ "value": { "uri": "amqp://localhost" } }),
        ),
        ("policies/shop/temp", policy.clone()),
        ("operator-policies/shop/temp", policy),
        ("exchanges/%2F/temp", json!({ "type": "direct", "durable": true })),
        ("queues/%2F/temp", json!({ "durable": true })),
        ("queues/%2F/plain/pause", json!({})),
    ]
}

/// Returns the connection of an exclusive queue, which must be open at the kill.
pub fn write(lebre: &Lebre) -> Raw {
    let http = http(lebre);
    for (path, body) in deleted() {
        http.write(path, &body);
    }
    for (path, _) in deleted().into_iter().rev() {
        http.remove(path);
    }
    // The API checks tags itself, so this command names no user.
    let policy = json!({ "pattern": "^a", "definition": { "max-length": 7 } });
    http.write("policies/shop/late", &policy);
    let import = json!({ "queues": [{ "vhost": "/", "name": "imported" }] });
    assert_eq!(http.post("definitions", &import).status, 204);

    // A cluster logs the refused command too. Without its user, it would succeed.
    let mut clerk = Raw::open_as(lebre.amqp_address(), "shop", "clerk", "secret").unwrap();
    clerk.call(queue("allowed").durable());
    assert!(clerk.try_call(queue("forbidden").durable()).is_err());

    let mut owner = connect(lebre);
    for key in ["bound", "unbound"] {
        owner.call(bind("imported", "amq.direct", key));
    }
    owner.call(unbind("imported", "amq.direct", "unbound"));
    owner.call(queue("exclusive").exclusive());
    owner
}

pub fn assert_applied(lebre: &Lebre) {
    let http = http(lebre);
    let definitions = http.read("definitions").to_string();
    assert!(!definitions.contains("\"temp\""), "{definitions}");
    assert_eq!(http.read("queues/shop/allowed")["policy"], "late");
    for path in ["queues/shop/forbidden", "queues/%2F/exclusive"] {
        assert_eq!(http.get(path).status, 404, "{path}");
    }
    let bindings = http.read("bindings/%2F/e/amq.direct/q/imported");
    let keys: Vec<_> = bindings.as_array().unwrap().iter().map(|one| &one["routing_key"]).collect();
    assert_eq!(keys, ["bound"]);
}
