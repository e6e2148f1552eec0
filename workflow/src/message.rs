//! What peers, workers and publishers send to each other's inboxes. `docs/flow-protocol.md`
//! describes it for other languages.

use std::collections::BTreeMap;
use std::num::NonZero;

use serde::{Deserialize, Serialize};

use crate::{Millis, Object, Pins};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Ask(Ask),
    Bid(Bid),
    Call {
        id: String,
        reply_to: String,
        #[serde(flatten)]
        call: Call,
    },
    Answer(Answer),
    /// The instance has agents for this peer to run.
    Place {
        instance: String,
    },
    /// The broker returns a ping if its inbox is gone.
    Ping,
}

/// A peer for as long as one connection lasts. Its inbox goes with that connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub peer: String,
    pub inbox: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ask {
    pub id: String,
    pub reply_to: String,
    pub services: Vec<String>,
    pub queries: Vec<String>,
    /// The best offer for each service, in the later rounds of an open auction.
    pub best: BTreeMap<String, BestOffer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BestOffer {
    pub cost: f64,
    pub inbox: String,
}

/// Every peer answers an ask, if only with no offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bid {
    pub id: String,
    #[serde(flatten)]
    pub address: Address,
    /// A bidder that hosts no agents is a worker, which only answers calls.
    #[serde(default)]
    pub hosts_agents: bool,
    /// The bidder's calls, running and waiting, over the number that it runs at once.
    #[serde(default)]
    pub load: f64,
    /// The number of calls that the bidder runs at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<NonZero<u32>>,
    pub offers: Vec<Description>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub name: String,
    pub text: String,
    /// Inputs and outputs are absent if they can be anything.
    pub inputs: Option<Pins>,
    pub outputs: Option<Pins>,
    pub cost: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub service: String,
    pub input: Object,
    /// The idempotency key, which is the same for every attempt at one run of a task, on any peer.
    pub key: String,
    pub instance: String,
    pub task: String,
    /// Attempts count from 1.
    pub attempt: u32,
    pub timeout_ms: Option<Millis>,
    /// Present if the task is a compensation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<Undoes>,
}

/// The run that a compensation undoes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoes {
    /// The idempotency key of that run.
    pub key: String,
    /// That run gave no result, and may or may not have had its effect. Inputs that would have come
    /// from that result are left out.
    pub is_outcome_unknown: bool,
}

impl Undoes {
    /// The outcome in the word that a command or an endpoint is told.
    pub(crate) fn outcome(&self) -> &'static str {
        if self.is_outcome_unknown { "unknown" } else { "done" }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub output: Option<serde_json::Value>,
    pub error: Option<String>,
    #[serde(default, rename = "final")]
    pub is_final: bool,
    /// This answer was made up in place of one that could not be parsed.
    #[serde(skip)]
    pub is_unreadable: bool,
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

impl Description {
    /// Case and punctuation do not count, so a diagram's "Read meter" finds `read-meter`.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name == name || words(&self.name).eq(words(name))
    }

    /// How many of the query's words begin a word of the service's name, text or pins.
    pub(crate) fn score(&self, query: &str) -> usize {
        let pins = [&self.inputs, &self.outputs].into_iter().flatten().flat_map(Pins::keys);
        let own: Vec<_> =
            [&self.name, &self.text].into_iter().chain(pins).flat_map(|text| words(text)).collect();
        words(query).filter(|word| own.iter().any(|own| own.starts_with(word))).count()
    }

    pub(crate) fn has_every_word(&self, query: &str) -> bool {
        self.score(query) == words(query).count()
    }

    pub(crate) fn is_asked_for(&self, ask: &Ask) -> bool {
        ask.services.iter().any(|service| self.is_named(service))
            || ask.queries.iter().any(|query| self.score(query) > 0 || self.has_every_word(query))
    }
}
