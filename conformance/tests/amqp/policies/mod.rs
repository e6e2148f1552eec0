//! Policies and operator policies, set on queues and exchanges that are already there.

mod changes;
mod precedence;
mod selection;

use lebre_conformance::{Broker, Session, pause, wait_until};
use serde_json::{Value, json};

/// Changes a policy, or with `null` deletes it.
fn put(broker: &Broker, collection: &str, name: &str, policy: &Value) {
    let path = format!("{collection}/{}/{name}", broker.vhost());
    if policy.is_null() {
        broker.http().remove(&path);
    } else {
        broker.http().write(&path, policy);
    }
    // RabbitMQ answers before its queues have heard, and shows no sign of when they have.
    if broker.lacks("policies that are in force when the answer comes") {
        pause(300);
    }
}

/// Sets the one policy on the queue or exchange `q`.
fn set_policy(broker: &Broker, definition: Value) {
    put(broker, "policies", "p", &on_q(definition));
}

fn set_operator_policy(broker: &Broker, definition: Value) {
    put(broker, "operator-policies", "p", &on_q(definition));
}

fn clear_policy(broker: &Broker) {
    put(broker, "policies", "p", &Value::Null);
}

fn on_q(definition: Value) -> Value {
    let mut policy = json!({"pattern": "^q$"});
    policy["definition"] = definition;
    policy
}

/// Overfills `queue`, and asserts how many messages its length limit keeps.
#[track_caller]
fn assert_keeps(session: &mut Session, queue: &str, count: usize) {
    let bodies = ["1", "2", "3", "4", "5", "6"];
    session.fill(queue, &bodies);
    session.expect_queued(queue, &bodies[bodies.len() - count..]);
}

/// Looks over HTTP, which does not count as a use.
fn wait_until_gone(broker: &Broker) {
    let path = format!("queues/{}/q", broker.vhost());
    wait_until("q expires", || broker.http().get(&path).status == 404);
}
