//! Every allowance for a deliberate difference from RabbitMQ. Nothing else in this test makes one.

use std::time::Duration;

use lapin::BasicProperties;
use lebre_conformance::raw::Content;

use crate::ledger::{Held, Ledger};
use crate::step::{Action, Step};

/// RabbitMQ's counts lag, where lebre's are current. They get this long to catch up.
pub const COUNTS_LAG: Duration = Duration::from_secs(5);

/// RabbitMQ sorts headers, where lebre passes them through. Parsing puts both in order.
pub fn with_sorted_headers(content: &Content) -> BasicProperties {
    content.parsed_properties()
}

/// Whether the brokers are meant to differ on this step.
pub fn differs(ledger: &Ledger, step: &Step) -> bool {
    let requeued = ledger.requeued_by(step);
    uses_a_feature_of_the_other_type(ledger, step)
        || mixes_priorities_and_quorum_queues(ledger, step)
        || requeues_out_of_place(ledger, &requeued)
        || reaches_the_default_delivery_limit(ledger, &requeued)
}

/// RabbitMQ keeps some features to classic queues and some to quorum queues. lebre has all on both.
fn uses_a_feature_of_the_other_type(ledger: &Ledger, step: &Step) -> bool {
    match step.action {
        Action::DeclareQueue(ref queue) if queue.is_quorum() => {
            queue.arguments.has("x-max-priority")
                || queue.arguments.text("x-overflow") == Some("reject-publish-dlx")
        }
        Action::DeclareQueue(ref queue) => queue.arguments.has("x-delivery-limit"),
        Action::DeleteQueue { name, if_unused, if_empty } => {
            ledger.is_quorum(name) && (if_unused || if_empty)
        }
        Action::Get { queue, .. } => {
            ledger.is_quorum(queue)
                && ledger.queues[queue].spec.arguments.has("x-single-active-consumer")
        }
        _ => false,
    }
}

/// RabbitMQ's quorum queues have two levels of priority, where lebre's are strict. Dead-lettering
/// can take a message anywhere, so a case has one or the other.
fn mixes_priorities_and_quorum_queues(ledger: &Ledger, step: &Step) -> bool {
    match &step.action {
        Action::DeclareQueue(queue) => queue.is_quorum() && ledger.has_used_priorities,
        Action::Publish(message) => message.priority.is_some() && ledger.has_used_quorum_queues,
        _ => false,
    }
}

/// In lebre a requeued message regains its place. RabbitMQ's quorum queues put it at the back if
/// they have no delivery limit, and otherwise behind those that were requeued before it.
fn requeues_out_of_place(ledger: &Ledger, requeued: &[(usize, &Held)]) -> bool {
    ledger.queues.iter().filter(|(_, queue)| queue.spec.is_quorum()).any(|(&name, queue)| {
        let batch: Vec<_> = requeued.iter().filter(|(_, held)| held.queue == Some(name)).collect();
        let is_in_order = batch.len() == 1
            || batch.iter().all(|(channel, held)| {
                *channel == batch[0].0 && !held.redelivered && held.uncommitted.is_none()
            });
        let is_unlimited = queue.spec.arguments.integer("x-delivery-limit").is_some_and(|n| n < 0);
        !batch.is_empty() && (is_unlimited || queue.requeued > 0 || !is_in_order)
    })
}

/// RabbitMQ's quorum queues drop a message after 20 returns; lebre's only if they dead-letter.
fn reaches_the_default_delivery_limit(ledger: &Ledger, requeued: &[(usize, &Held)]) -> bool {
    requeued.iter().any(|(_, held)| {
        let queue = held.queue.and_then(|name| ledger.queues.get(name));
        held.delivery_count >= 20
            && queue.is_some_and(|queue| !queue.spec.arguments.has("x-dead-letter-exchange"))
    })
}
