//! Chooses each step in the light of what exists, so that most succeed and messages get far.

use crate::model::{Channel, Model};
use crate::specs::{Dice, EXCHANGES, QUEUES};
use crate::step::{
    Action, CHANNELS, Destination, Name, Step, Table, Tag, Value, Verb, channels_of,
};

/// A case builds a topology, then does anything, then reads what is left in its queues.
const BUILDING_ENDS: usize = 16;
const DRAINING_STARTS: usize = 130;
const DRAINING_ENDS: usize = 170;

pub struct Generator {
    dice: Dice,
    offered: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { dice: Dice::new(seed), offered: 0 }
    }

    pub fn next(&mut self, model: &Model) -> Option<Step> {
        self.offered += 1;
        let action = match self.offered {
            ..8 => self.create(model),
            8..BUILDING_ENDS => Action::Bind(self.dice.binding(model)),
            BUILDING_ENDS..DRAINING_STARTS => self.anything(model),
            DRAINING_STARTS..DRAINING_ENDS => {
                Action::Get { queue: self.queue_with_messages(model)?, no_ack: true }
            }
            _ => return None,
        };
        Some(Step { channel: self.channel_for(&action, model), action })
    }

    fn anything(&mut self, model: &Model) -> Action {
        let any = |test: fn(&Channel) -> bool| model.channels.iter().any(test);
        match self.dice.below(100) {
            0..5 => self.create(model),
            5..17 => self.change_topology(model),
            17..25 => self.change_channel(),
            76..88 if !any(|channel| channel.confirming) => Action::ConfirmSelect,
            25..32 if any(has_open_work) => {
                if self.dice.percent(80) {
                    Action::Commit
                } else {
                    Action::Rollback
                }
            }
            32..36 => self.consume(model),
            36..56 if any(holds_deliveries) => self.settle(),
            56..76 if model.queues.values().any(|queue| queue.ready > 0) => {
                let queue = self.queue_with_messages(model).filter(|_| self.dice.percent(92));
                let queue = queue.unwrap_or_else(|| self.dice.queue_name(model));
                Action::Get { queue, no_ack: self.dice.percent(12) }
            }
            _ => Action::Publish(self.dice.message(model)),
        }
    }

    /// Declares something that is missing, if anything is.
    fn create(&mut self, model: &Model) -> Action {
        let dice = &mut self.dice;
        let queue = dice.any_of(QUEUES.into_iter().filter(|q| !model.queues.contains_key(q)));
        let exchange =
            dice.any_of(EXCHANGES.into_iter().filter(|x| !model.exchanges.contains_key(x)));
        match (queue, exchange) {
            (Some(name), _) if dice.percent(65) => Action::DeclareQueue(dice.queue(name)),
            (_, Some(name)) => Action::DeclareExchange(dice.exchange(name)),
            (Some(name), None) => Action::DeclareQueue(dice.queue(name)),
            (None, None) => Action::Bind(dice.binding(model)),
        }
    }

    fn change_topology(&mut self, model: &Model) -> Action {
        let dice = &mut self.dice;
        let queue = dice.queue_name(model);
        let exchange = dice.exchange_name(model);
        match dice.below(18) {
            0..3 => Action::DeclareQueue(match model.queues.get(queue) {
                Some(known) => dice.queue_like(&known.spec),
                None => dice.queue(queue),
            }),
            3..5 => Action::DeclareExchange(match model.exchanges.get(exchange) {
                Some(known) => dice.exchange_like(known),
                None => dice.exchange(exchange),
            }),
            5 => Action::FindQueue(dice.pick(QUEUES)),
            6 => Action::FindExchange(dice.pick(EXCHANGES)),
            7..9 => Action::DeleteQueue {
                name: queue,
                if_unused: dice.percent(25),
                if_empty: dice.percent(25),
            },
            9 => Action::DeleteExchange { name: exchange, if_unused: dice.percent(40) },
            10 => Action::Purge(queue),
            11..14 => {
                let known = dice.any_of(&model.bindings).filter(|_| dice.percent(80));
                Action::Unbind(known.cloned().unwrap_or_else(|| dice.binding(model)))
            }
            _ => Action::Bind(dice.binding(model)),
        }
    }

    fn change_channel(&mut self) -> Action {
        match self.dice.below(21) {
            0..3 => Action::ConfirmSelect,
            3..7 => Action::TxSelect,
            7..10 => Action::Prefetch(self.dice.pick([0, 1, 1, 2])),
            10..13 => Action::Cancel,
            13..15 => Action::Recover,
            15..18 => Action::CloseChannel,
            18..20 => Action::CloseConnection,
            _ => self.dice.pick([Action::Commit, Action::Rollback]),
        }
    }

    fn consume(&mut self, model: &Model) -> Action {
        let dice = &mut self.dice;
        // Sharing a queue is what brings turns, priorities and the single active consumer in.
        let shared = dice.any_of(model.channels.iter().filter_map(|channel| channel.consumer));
        let shared = shared.map(|consumer| consumer.queue).filter(|_| dice.percent(55));
        let mut arguments = Table::default();
        if dice.percent(25) {
            arguments.set("x-priority", Value::Int(dice.pick([-1, 0, 5])));
        }
        Action::Consume {
            queue: shared.unwrap_or_else(|| dice.queue_name(model)),
            no_ack: dice.percent(15),
            exclusive: dice.percent(8),
            arguments,
        }
    }

    fn settle(&mut self) -> Action {
        let dice = &mut self.dice;
        let multiple = dice.percent(35);
        let requeue = dice.percent(45);
        let verb = dice.pick([
            Verb::Ack { multiple },
            Verb::Nack { multiple, requeue },
            Verb::Nack { multiple, requeue },
            Verb::Reject { requeue },
            Verb::Reject { requeue },
        ]);
        let tag = match dice.below(25) {
            0 => Tag::Literal(dice.pick([0, 1, 99])),
            1..4 if verb.is_multiple() => Tag::Literal(0),
            _ => Tag::Held(dice.below(3)),
        };
        Action::Settle { verb, tag }
    }

    fn queue_with_messages(&mut self, model: &Model) -> Option<Name> {
        let queues = model.queues.iter().filter(|(_, queue)| queue.ready > 0);
        self.dice.any_of(queues.map(|(&name, _)| name))
    }

    /// Chooses a channel, nearly always one on which the action makes sense.
    fn channel_for(&mut self, action: &Action, model: &Model) -> usize {
        let may_use = |index, queue| {
            let exclusive = model.queues.get(queue).filter(|known| known.spec.exclusive);
            exclusive.is_none_or(|known| channels_of(known.connection).contains(&index))
        };
        let wants_answer = self.dice.percent(65);
        let suits = |&index: &usize| {
            let channel = &model.channels[index];
            match action {
                Action::Settle { .. } | Action::Recover => holds_deliveries(channel),
                Action::Commit | Action::Rollback => has_open_work(channel),
                Action::Publish(_) if wants_answer => {
                    channel.confirming || channel.transaction.is_some()
                }
                Action::Cancel => channel.consumer.is_some(),
                Action::ConfirmSelect => channel.transaction.is_none(),
                Action::TxSelect => !channel.confirming,
                Action::Consume { queue, .. } => {
                    channel.consumer.is_none() && may_use(index, queue)
                }
                Action::Get { queue, .. } | Action::Purge(queue) => may_use(index, queue),
                Action::Bind(binding) | Action::Unbind(binding) => match &binding.destination {
                    Destination::Queue(queue) => may_use(index, queue),
                    Destination::Exchange(_) => true,
                },
                _ => true,
            }
        };
        let suitable = self.dice.any_of((0..CHANNELS).filter(suits));
        suitable.filter(|_| self.dice.percent(96)).unwrap_or_else(|| self.dice.below(CHANNELS))
    }
}

fn holds_deliveries(channel: &Channel) -> bool {
    channel.unsettled().next().is_some()
}

fn has_open_work(channel: &Channel) -> bool {
    channel.transaction.as_ref().is_some_and(|published| !published.is_empty())
        || channel.held.iter().any(|held| held.uncommitted.is_some())
}
