//! Steps that have more than one right outcome, because RabbitMQ runs each queue and each channel
//! as a process of its own. Its answer to them varies from run to run, so they are left out.

use std::collections::BTreeSet;

use crate::model::{Channel, Held, Model};
use crate::step::{Action, Name, Step, Verb, channels_of, connection_of};

pub fn is_racy(model: &Model, step: &Step) -> bool {
    let channel = &model.channels[step.channel];
    match step.action {
        Action::Publish(ref message) => {
            let reach = model.reach(message.exchange, Some(&message.keys()));
            let expiring = if message.expiration == Some("0") { &reach } else { &BTreeSet::new() };
            paths_cross(model, &reach, expiring)
        }
        // Two consumers would race for the channel's delivery tags.
        Action::Consume { .. } if channel.consumer.is_some() => true,
        Action::Get { queue, .. } | Action::Consume { queue, .. } => {
            paths_cross(model, &[queue].into(), &BTreeSet::new())
        }
        Action::Settle { verb, tag } => {
            let queues = queues_of(channel.covered_by(verb, tag));
            let rejecting = if rejects(verb) { &queues } else { &BTreeSet::new() };
            paths_cross(model, &queues, rejecting)
        }
        Action::Commit => commit_is_racy(model, channel),
        Action::Recover | Action::CloseChannel | Action::Cancel => {
            paths_cross(model, &used_by(channel), &BTreeSet::new())
        }
        Action::CloseConnection => close_is_racy(model, connection_of(step.channel)),
        _ => false,
    }
}

fn commit_is_racy(model: &Model, channel: &Channel) -> bool {
    let published = channel.transaction.clone().unwrap_or_default();
    let settled = queues_of(channel.held.iter().filter(|held| held.uncommitted.is_some()));
    let rejecting = queues_of(channel.held.iter().filter(|h| h.uncommitted.is_some_and(rejects)));
    // A quorum queue may let settlements overtake publishes.
    published.intersection(&settled).any(|queue| model.is_quorum(queue))
        || paths_cross(model, &(&published | &settled), &rejecting)
}

/// A connection's channels and exclusive queues end in no fixed order.
fn close_is_racy(model: &Model, connection: usize) -> bool {
    let [first, second] = channels_of(connection).map(|index| used_by(&model.channels[index]));
    let used = &first | &second;
    let dies_while_dead_lettering = used.iter().any(|name| {
        model.queues.get(name).is_some_and(|queue| queue.spec.exclusive)
            && sheds(model, name)
            && !dead_letter_targets(model, name).is_empty()
    });
    !first.is_disjoint(&second)
        || dies_while_dead_lettering
        || paths_cross(model, &used, &BTreeSet::new())
}

fn rejects(verb: Verb) -> bool {
    !verb.requeues() && !matches!(verb, Verb::Ack { .. })
}

fn queues_of<'a>(held: impl Iterator<Item = &'a Held>) -> BTreeSet<Name> {
    held.filter_map(|held| held.queue).collect()
}

fn used_by(channel: &Channel) -> BTreeSet<Name> {
    let mut queues = queues_of(channel.held.iter());
    queues.extend(channel.consumer.map(|consumer| consumer.queue));
    queues
}

/// Whether some queue may hear from two processes at once, when a step touches these queues and
/// makes those in `killing` dead-letter.
fn paths_cross(model: &Model, touched: &BTreeSet<Name>, killing: &BTreeSet<Name>) -> bool {
    let mut walk = Walk { model, entered: touched.clone(), reentered: BTreeSet::new() };
    touched
        .iter()
        .filter(|queue| killing.contains(*queue) || sheds(model, queue))
        .any(|queue| walk.crosses_from(queue, &[]))
}

struct Walk<'a> {
    model: &'a Model,
    entered: BTreeSet<Name>,
    /// The queues that a cycle of dead letters has entered again. A message comes back only after
    /// it has left, so one such entry is no race.
    reentered: BTreeSet<Name>,
}

impl Walk<'_> {
    fn crosses_from(&mut self, queue: Name, path: &[Name]) -> bool {
        let path = [path, &[queue]].concat();
        dead_letter_targets(self.model, queue).into_iter().any(|target| {
            if path.contains(&target) {
                return !self.reentered.insert(target);
            }
            !self.entered.insert(target)
                || sheds(self.model, target) && self.crosses_from(target, &path)
        })
    }
}

/// Whether the queue may drop a message that nobody rejected.
fn sheds(model: &Model, queue: Name) -> bool {
    model.queues.get(queue).is_some_and(|queue| {
        let arguments = &queue.spec.arguments;
        queue.may_hold_expired
            || arguments.integer("x-message-ttl") == Some(0)
            || ["x-max-length", "x-max-length-bytes", "x-delivery-limit"]
                .iter()
                .any(|limit| arguments.has(limit))
    })
}

fn dead_letter_targets(model: &Model, queue: Name) -> BTreeSet<Name> {
    let arguments = model.queues.get(queue).map(|queue| &queue.spec.arguments);
    let targets = arguments.and_then(|arguments| {
        let key = arguments.text("x-dead-letter-routing-key");
        let keys = key.as_ref().map(std::slice::from_ref);
        Some(model.reach(arguments.text("x-dead-letter-exchange")?, keys))
    });
    targets.unwrap_or_default()
}
