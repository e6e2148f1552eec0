//! Each check that can fail on one node, failing.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lebre_engine::options::{Caps, Options};
use lebre_engine::status::{Listener, Resources};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::Settings;

#[track_caller]
fn failure(rig: &Rig, path: &str) -> Value {
    let reply = rig.call(&format!("GET /api/{path}"), "");
    assert!(reply.status == 503 && reply.json()["status"] == "failed", "{reply:?}");
    reply.json()
}

#[test]
fn an_alarm_fails_the_checks_and_the_aliveness_test() {
    let rig = Rig::start();
    rig.node.set_resources(Resources { disk_free: 1, disk_free_limit: 2, ..Resources::default() });
    for path in ["health/checks/alarms", "health/checks/local-alarms", "aliveness-test/%2F"] {
        let alarms = json!([{ "node": "lebre@localhost", "resource": "disk" }]);
        assert_eq!(failure(&rig, path)["alarms"], alarms);
    }
    assert_eq!(rig.get("nodes")[0]["disk_free_alarm"], true);
}

#[test]
fn a_missing_listener_is_named() {
    let rig = Rig::start();
    assert_eq!(failure(&rig, "health/checks/port-listener/1")["missing"], 1);
    let protocols = failure(&rig, "health/checks/protocol-listener/AMQP091,mqtt");
    assert_eq!(protocols["missing"], json!(["mqtt"]));
}

#[test]
fn a_full_node_is_not_ready() {
    let caps = Caps { connections: Some(1), ..Caps::default() };
    let rig = Rig::with(Options { caps, ..Options::default() }, &Settings::default());
    rig.get("health/checks/ready-to-serve-clients");
    let _session = rig.session();
    failure(&rig, "health/checks/ready-to-serve-clients");
    failure(&rig, "health/checks/below-node-connection-limit");
}

#[test]
fn a_certificate_that_expires_within_the_period_fails() {
    let expiry = SystemTime::now() + Duration::from_hours(10 * 24);
    let certificate_expiry = Arc::new(move |_: &str| Some(expiry));
    let rig =
        Rig::with(Options::default(), &Settings { certificate_expiry, ..Settings::default() });
    rig.node.add_listener(Listener { protocol: "amqp/ssl".into(), address: rig.amqp });
    rig.get("health/checks/certificate-expiration/1/weeks");
    let expired = &failure(&rig, "health/checks/certificate-expiration/2/weeks")["expired"];
    assert_eq!(expired[0]["protocol"], "amqp/ssl");
}
