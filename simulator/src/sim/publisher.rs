//! A client that publishes with confirms.

use std::collections::VecDeque;

use super::{Event, Extras, Message, Sim};
use crate::requests;

const MAX_UNREAD_BYTES: usize = 20_000;

pub struct Publisher {
    pub client: usize,
    unanswered: VecDeque<Message>,
    answered: u64,
}

impl Publisher {
    pub fn connect(sim: &mut Sim) -> Self {
        let client = sim.connect();
        Self::on(sim, client)
    }

    pub fn on(sim: &mut Sim, client: usize) -> Self {
        sim.call_ok(client, 1, requests::CONFIRM_SELECT);
        Self { client, unanswered: VecDeque::new(), answered: 0 }
    }

    /// `address` is an exchange and a routing key.
    pub fn send(&mut self, sim: &mut Sim, address: (&str, &str), message: Message, extras: Extras) {
        message.write_to(&mut sim.sockets[self.client].sent, 1, address, extras);
        self.unanswered.push_back(message);
    }

    pub fn is_backed_up(&self, sim: &Sim) -> bool {
        sim.sockets[self.client].sent.len() > MAX_UNREAD_BYTES
    }

    /// The messages that have been answered since the last call, and whether each was accepted.
    pub fn answers(&mut self, sim: &mut Sim) -> Vec<(Message, bool)> {
        let mut answers = Vec::new();
        for (_, event) in sim.sockets[self.client].take_events() {
            let (Event::Confirmed { tag, multiple } | Event::Refused { tag, multiple }) = event
            else {
                panic!("{event:?} came to a publisher");
            };
            assert!(tag == self.answered + 1 || (multiple && tag > self.answered), "{event:?}");
            for _ in std::mem::replace(&mut self.answered, tag)..tag {
                let message = self.unanswered.pop_front().expect("a publish to answer");
                answers.push((message, matches!(event, Event::Confirmed { .. })));
            }
        }
        answers
    }

    pub fn assert_is_answered(&self) {
        assert_eq!(self.unanswered, [], "publishes are left unanswered");
    }
}
