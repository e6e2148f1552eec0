//! Every allowance for a deliberate difference from RabbitMQ. Nothing else in this test makes one.

use std::time::Duration;

use lapin::BasicProperties;
use lebre_conformance::raw::{Content, Incoming, method};

use crate::model::{Held, Model};
use crate::observation::deaths;
use crate::step::{Action, Name, Step, connection_of};

/// RabbitMQ's counts lag, where lebre's are current. They get this long to catch up.
pub const COUNTS_LAG: Duration = Duration::from_secs(5);

/// RabbitMQ sorts headers, where lebre passes them through. Parsing puts both in order.
pub fn with_sorted_headers(content: &Content) -> BasicProperties {
    content.parsed_properties()
}

/// RabbitMQ's quorum queues count as a consumer whoever holds a message, by a get or after a cancel.
pub fn miscounts_consumers(model: &Model, queue: Name) -> bool {
    let mut held = model.channels.iter().flat_map(|channel| &channel.held);
    model.is_quorum(queue) && held.any(|held| held.queue == Some(queue) && !held.has_consumer)
}

/// The fields and headers that are meant to differ in what a queue sends.
pub fn ignored_fields(model: &Model, queue: Name, incoming: &Incoming) -> Vec<&'static str> {
    let mut fields = Vec::new();
    if incoming.id == method::QUEUE_DECLARE_OK && miscounts_consumers(model, queue) {
        fields.push("consumer_count");
    }
    let is_got = incoming.id == method::BASIC_GET_OK;
    // RabbitMQ's quorum queues count what is left before they expire the new head.
    if is_got && model.is_quorum(queue) && model.queues[queue].may_hold_expired {
        fields.push("message_count");
    }
    if (is_got || incoming.id == method::BASIC_DELIVER)
        && inherits_returns(model, queue, &deaths(incoming))
    {
        fields.extend(["redelivered", "x-delivery-count"]);
    }
    fields
}

/// In RabbitMQ a dead letter takes its delivery count from one quorum queue to the next. In lebre
/// it starts afresh.
fn inherits_returns(model: &Model, queue: Name, deaths: &[String]) -> bool {
    model.is_quorum(queue) && deaths.iter().any(|name| model.quorum_names.contains(name.as_str()))
}

/// Whether the brokers are meant to differ on this step.
pub fn differs(model: &Model, step: &Step) -> bool {
    let requeued = model.requeued_by(step);
    uses_a_feature_of_the_other_type(model, step)
        || mixes_priorities_and_quorum_queues(model, step)
        || requeues_out_of_place(model, &requeued)
        || reaches_the_default_delivery_limit(model, &requeued)
        || requeues_past_the_limit_to_a_consumer(model, step, &requeued)
        || requeues_piecemeal(model, step, &requeued)
        || requeues_with_inherited_returns(model, &requeued)
        || expires_in_a_priority_backlog(model, step)
        || requeues_expired_into_a_priority_backlog(model, &requeued)
        || publishes_to_a_quorum_queue_that_was_full(model, step)
        || commits_to_a_consumer_of_priorities(model, step)
        || commits_to_a_deleted_queue(model, step)
}

/// When a commit fails, RabbitMQ still applies its acks and rejects. lebre requeues those messages.
pub fn differs_if_refused(model: &Model, step: &Step) -> bool {
    let held = &model.channels[step.channel].held;
    matches!(step.action, Action::Commit) && held.iter().any(|held| held.uncommitted.is_some())
}

/// RabbitMQ keeps some features to classic queues and some to quorum queues. lebre has all on both.
fn uses_a_feature_of_the_other_type(model: &Model, step: &Step) -> bool {
    match step.action {
        Action::DeclareQueue(ref queue) if queue.is_quorum() => {
            queue.arguments.has("x-max-priority")
                || queue.arguments.text("x-overflow") == Some("reject-publish-dlx")
        }
        Action::DeclareQueue(ref queue) => queue.arguments.has("x-delivery-limit"),
        Action::DeleteQueue { name, if_unused, if_empty } => {
            model.is_quorum(name) && (if_unused || if_empty)
        }
        Action::Get { queue, .. } => {
            model.is_quorum(queue) && model.queues[queue].spec.has_single_active_consumer()
        }
        Action::Consume { queue, exclusive: true, .. } => {
            model.is_quorum(queue) && !model.queues[queue].spec.has_single_active_consumer()
        }
        _ => false,
    }
}

/// RabbitMQ's quorum queues have two levels of priority, where lebre's are strict. Dead-lettering
/// can take a message anywhere, so a case has one or the other.
fn mixes_priorities_and_quorum_queues(model: &Model, step: &Step) -> bool {
    match &step.action {
        Action::DeclareQueue(queue) => queue.is_quorum() && model.has_used_priorities,
        Action::Publish(message) => message.priority.is_some() && !model.quorum_names.is_empty(),
        _ => false,
    }
}

/// In lebre a requeued message regains its place. RabbitMQ's quorum queues put it at the back if
/// they have no delivery limit, and otherwise behind those that were requeued before it.
fn requeues_out_of_place(model: &Model, requeued: &[(usize, &Held)]) -> bool {
    model.queues.iter().filter(|(_, queue)| queue.spec.is_quorum()).any(|(&name, queue)| {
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
fn reaches_the_default_delivery_limit(model: &Model, requeued: &[(usize, &Held)]) -> bool {
    requeued.iter().any(|(_, held)| {
        let queue = held.queue.and_then(|name| model.queues.get(name));
        held.delivery_count >= 20
            && queue.is_some_and(|queue| !queue.spec.arguments.has("x-dead-letter-exchange"))
    })
}

/// RabbitMQ requeues each get and each step of a transaction alone, and serves consumers in
/// between. lebre requeues all of them, and then serves them in the queue's order.
fn requeues_piecemeal(model: &Model, step: &Step, requeued: &[(usize, &Held)]) -> bool {
    let mut consumers = model.channels.iter().filter_map(|channel| channel.consumer);
    consumers.any(|consumer| {
        let Some(queue) = model.queues.get(consumer.queue) else { return false };
        let batch: Vec<_> = requeued
            .iter()
            .map(|(_, held)| held)
            .filter(|held| held.queue == Some(consumer.queue))
            .collect();
        let may_be_out_of_order = queue.spec.arguments.has("x-max-priority")
            || batch.iter().any(|held| held.redelivered || held.has_consumer);
        batch.len() > 1
            && match step.action {
                Action::Commit => true,
                Action::CloseChannel | Action::CloseConnection => false,
                _ => may_be_out_of_order && batch.iter().any(|held| !held.has_consumer),
            }
    })
}

/// An inherited count reaches a delivery limit sooner.
fn requeues_with_inherited_returns(model: &Model, requeued: &[(usize, &Held)]) -> bool {
    requeued.iter().any(|(_, held)| {
        held.queue.is_some_and(|queue| {
            inherits_returns(model, queue, &held.deaths)
                && model.queues[queue].spec.arguments.has("x-delivery-limit")
        })
    })
}

/// RabbitMQ's classic queues drop what a requeue puts over the limit, even if a consumer has room
/// for it. lebre feeds the consumer first.
fn requeues_past_the_limit_to_a_consumer(
    model: &Model,
    step: &Step,
    requeued: &[(usize, &Held)],
) -> bool {
    let stays = |index| match step.action {
        Action::CloseChannel => index != step.channel,
        Action::CloseConnection => connection_of(index) != connection_of(step.channel),
        _ => true,
    };
    let channels = model.channels.iter().enumerate().filter(|(index, _)| stays(*index));
    channels.filter_map(|(_, channel)| channel.consumer).any(|consumer| {
        let Some(queue) = model.queues.get(consumer.queue) else { return false };
        let arguments = &queue.spec.arguments;
        let count = requeued.iter().filter(|(_, held)| held.queue == Some(consumer.queue)).count();
        let length = i64::from(queue.ready) + i64::try_from(count).expect("a case is short");
        count > 0
            && !queue.spec.is_quorum()
            && arguments.text("x-overflow").is_none_or(|mode| mode == "drop-head")
            && (arguments.has("x-max-length-bytes")
                || arguments.integer("x-max-length").is_some_and(|max| length > max))
    })
}

/// RabbitMQ goes on counting an expired message that heads its priority, until it next serves the
/// queue and finds it first. lebre expires each priority on time.
fn expires_in_a_priority_backlog(model: &Model, step: &Step) -> bool {
    let Action::Publish(message) = &step.action else { return false };
    let is_deferred = model.channels[step.channel].transaction.is_some();
    let reach = model.reach(message.exchange, Some(&message.keys()));
    message.expiration == Some("0")
        && reach.iter().filter_map(|name| model.queues.get(name)).any(|queue| {
            queue.spec.arguments.has("x-max-priority") && (queue.ready > 0 || is_deferred)
        })
}

/// The same, for a message that expires when it comes back.
fn requeues_expired_into_a_priority_backlog(model: &Model, requeued: &[(usize, &Held)]) -> bool {
    requeued.iter().filter_map(|(_, held)| model.queues.get(held.queue?)).any(|queue| {
        queue.may_hold_expired
            && queue.spec.arguments.has("x-max-priority")
            && (queue.ready > 0 || requeued.len() > 1)
    })
}

/// Once full, RabbitMQ's quorum queues refuse until they are down to four fifths of the limit, and
/// drop a transaction's publish in silence. lebre's accept whenever there is room, and fail the
/// commit when there is not.
fn publishes_to_a_quorum_queue_that_was_full(model: &Model, step: &Step) -> bool {
    let (reach, is_commit) = match (&step.action, &model.channels[step.channel].transaction) {
        (Action::Publish(message), None) => {
            (model.reach(message.exchange, Some(&message.keys())), false)
        }
        (Action::Commit, Some(published)) => (published.clone(), true),
        _ => return false,
    };
    reach.iter().filter_map(|name| model.queues.get(name)).any(|queue| {
        let arguments = &queue.spec.arguments;
        let ready = i64::from(queue.ready);
        let peak = i64::from(queue.peak);
        let by_count = |max| is_commit || peak > max && (max * 4 / 5 + 1..=max).contains(&ready);
        queue.spec.is_quorum()
            && arguments.text("x-overflow") == Some("reject-publish")
            && (arguments.integer("x-max-length").is_some_and(by_count)
                || arguments.has("x-max-length-bytes") && (is_commit || ready < peak))
    })
}

/// RabbitMQ serves consumers after each of a transaction's publishes. In lebre they arrive together,
/// and so leave by priority.
fn commits_to_a_consumer_of_priorities(model: &Model, step: &Step) -> bool {
    let published = &model.channels[step.channel].transaction;
    let consumers = model.channels.iter().filter_map(|channel| channel.consumer);
    matches!(step.action, Action::Commit)
        && consumers
            .filter(|consumer| {
                published.as_ref().is_some_and(|queues| queues.contains(consumer.queue))
            })
            .filter_map(|consumer| model.queues.get(consumer.queue))
            .any(|queue| queue.spec.arguments.has("x-max-priority"))
}

/// RabbitMQ closes the connection with 506. lebre commits to the queues that are left.
fn commits_to_a_deleted_queue(model: &Model, step: &Step) -> bool {
    matches!(step.action, Action::Commit) && model.channels[step.channel].has_lost_target
}
