//! The settings of a policy that would not do what they say.

use lebre_engine::catalog::{AppliedPolicies, ApplyTo, Policy, PolicyKind, Vhost};
use lebre_engine::workflows;
use serde_json::Value;

use crate::json::tables;

const ALTERNATE: &str = "alternate-exchange";
const DEAD_LETTER: &str = "dead-letter-exchange";

/// Each of these settings has no effect unless one of the settings beside it is given too.
const NEEDS: [(&str, &[&str]); 7] = [
    ("dead-letter-routing-key", &[DEAD_LETTER]),
    ("dead-letter-strategy", &[DEAD_LETTER]),
    ("overflow", &["max-length", "max-length-bytes"]),
    ("delayed-retry-type", &["delayed-retry-min"]),
    ("delayed-retry-min", &["delayed-retry-type"]),
    ("delayed-retry-max", &["delayed-retry-min"]),
    ("cache-ttl", &["message-deduplication"]),
];

/// Returns a sentence for each warning about a policy. `vhost` must already have the policy.
pub fn on_policy(vhost: &Vhost, policy: &Policy) -> Vec<String> {
    let definition = tables::to_json(&policy.definition);
    let is_user_policy = policy.kind == PolicyKind::User;
    let applies = |applied: &AppliedPolicies| applied.includes(policy.kind, &policy.name);
    // These are the policy's queues, each with the merger of its arguments and its policies.
    let queues = vhost.queues().filter(|queue| applies(&queue.applied)).map(|queue| {
        let merged = queue.applied.merge_arguments(&queue.record).into_bytes();
        (&queue.record, tables::to_json(&merged))
    });
    let queues: Vec<_> = queues.collect();
    let mut remarks = Vec::new();
    for (key, value) in definition.as_object().into_iter().flatten() {
        let argument = format!("x-{key}");
        if policy.apply_to == ApplyTo::Exchanges
            && key != ALTERNATE
            && !key.starts_with("federation")
        {
            remarks.push(format!("{key} has no effect on exchanges."));
            continue;
        }
        if key == ALTERNATE && ![ApplyTo::Exchanges, ApplyTo::All].contains(&policy.apply_to) {
            remarks.push(format!("{key} has no effect on queues."));
            continue;
        }
        let is_given = |name: &&str| {
            definition.get(name).is_some()
                || queues.iter().any(|(_, settings)| settings.get(format!("x-{name}")).is_some())
        };
        if let Some((_, needed)) = NEEDS.iter().find(|(name, _)| name == key)
            && !needed.iter().any(is_given)
        {
            remarks.push(format!("{key} has no effect without {}.", needed.join(" or ")));
        }
        if let Some(name) = value.as_str().filter(|_| key == DEAD_LETTER || key == ALTERNATE)
            && !name.is_empty()
            && vhost.exchange(name).is_none()
        {
            remarks
                .push(format!("There is no exchange '{name}', so what {key} sends there is lost."));
        }
        let kept = queues.iter().filter_map(|(queue, settings)| {
            let holds = settings.get(&argument).filter(|holds| *holds != value)?;
            let is_argument = tables::to_json(&queue.arguments).get(&argument) == Some(holds);
            Some(("queue", &*queue.name, holds.clone(), is_argument))
        });
        let exchanges =
            vhost.exchanges().filter(|exchange| key == ALTERNATE && applies(&exchange.applied));
        let kept_by_exchanges = exchanges.filter_map(|exchange| {
            let holds = Value::from(&**exchange.alternate.as_ref()?);
            (holds != *value).then_some(("exchange", &*exchange.record.name, holds, true))
        });
        let mut kept = kept.chain(kept_by_exchanges).filter(|_| is_user_policy);
        if let Some((kind, name, holds, is_argument)) = kept.next() {
            let source = if is_argument { "its argument" } else { "an operator policy" };
            let others = and_others(kept.count());
            remarks.push(format!(
                "{key} stays {holds} in {kind} '{name}', where {source} wins{others}."
            ));
        }
    }
    remarks.extend(skipping(vhost, policy));
    remarks
}

fn skipping(vhost: &Vhost, policy: &Policy) -> Option<String> {
    let queues =
        vhost.queues().filter(|queue| !workflows::skips_policy(&queue.record, &policy.pattern));
    let mut reasons = queues.filter_map(|queue| {
        let skipped = vhost.skipped_policies(queue).find(|skipped| skipped.policy == policy)?;
        Some((&queue.record.name, skipped.reason()))
    });
    let (name, reason) = reasons.next()?;
    Some(format!("Queue '{name}' skips the policy, since {reason}{}.", and_others(reasons.count())))
}

fn and_others(count: usize) -> String {
    if count == 0 { String::new() } else { format!("; likewise {count} more") }
}
