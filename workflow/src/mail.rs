//! What peers, workers and publishers send to each other's inboxes. `docs/flow-protocol.md` has it
//! for other languages.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZero;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Millis, Object, Pins, Setback};

const SHOWN_OUTPUT_BYTES: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Mail {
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
    /// Comes back if the inbox is gone.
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
    /// In the later rounds of an open auction, by service.
    pub best: BTreeMap<String, Standing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub cost: f64,
    pub inbox: String,
}

/// Every peer answers an ask, if only with no offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bid {
    pub id: String,
    #[serde(flatten)]
    pub address: Address,
    /// If not, it is a worker, which only answers calls.
    #[serde(default)]
    pub hosts_agents: bool,
    /// Its calls, running and waiting, over the number that it runs at once.
    #[serde(default)]
    pub load: f64,
    /// The number of calls that it runs at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<NonZero<u32>>,
    pub offers: Vec<Description>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub name: String,
    pub text: String,
    /// Absent if they can be anything.
    pub inputs: Option<Pins>,
    pub outputs: Option<Pins>,
    pub cost: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub service: String,
    pub input: Object,
    /// The same for every attempt at one run of a task, on any peer.
    pub key: String,
    pub instance: String,
    pub task: String,
    /// From 1.
    pub attempt: u32,
    pub timeout_ms: Option<Millis>,
    /// Present if the task is a compensation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<Undoes>,
}

/// The run that a compensation undoes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoes {
    /// Its idempotency key.
    pub key: String,
    /// It gave no result, and may or may not have had its effect. Inputs that would have come from
    /// that result are left out.
    pub is_outcome_unknown: bool,
}

impl Undoes {
    /// As a command or an endpoint is told it.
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
    /// This stands for an answer that could not be parsed.
    #[serde(skip)]
    pub is_unreadable: bool,
}

/// Why a service gave no output.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) error: String,
    pub(crate) setback: Setback,
    pub(crate) is_outcome_unknown: bool,
    pub(crate) retry_after_ms: Option<Millis>,
}

impl Failure {
    fn new(error: impl Display, setback: Setback) -> Self {
        Self { error: error.to_string(), setback, is_outcome_unknown: false, retry_after_ms: None }
    }

    /// The task is tried again, if it has retries left.
    pub fn passing(error: impl Display) -> Self {
        Self::new(error, Setback::Error)
    }

    /// Trying again would not help, so the instance fails.
    pub fn for_good(error: impl Display) -> Self {
        Self::new(error, Setback::Final)
    }

    /// The call may have had its effect all the same, so its compensation runs if the instance fails.
    #[must_use]
    pub fn with_unknown_outcome(self) -> Self {
        Self { is_outcome_unknown: true, ..self }
    }

    /// The next attempt waits at least this long.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after_ms: Some(crate::millis(wait)).filter(|ms| *ms > 0), ..self }
    }

    pub(crate) fn withdrawn() -> Self {
        Self::for_good("it had not begun")
    }

    pub(crate) fn overrun(timeout_ms: Millis) -> Self {
        let limit = humantime::format_duration(Duration::from_millis(timeout_ms));
        Self::new(format_args!("it took longer than {limit}"), Setback::Overrun)
            .with_unknown_outcome()
    }

    /// The service has run to its end, and what it gave is of no use.
    pub(crate) fn bad_output(fault: impl Display, output: &str) -> Self {
        let shown = &output[..output.floor_char_boundary(SHOWN_OUTPUT_BYTES)];
        let rest = if shown.len() < output.len() { "…" } else { "" };
        Self::for_good(format_args!("{fault}. It gave: {}{rest}", shown.trim()))
            .with_unknown_outcome()
    }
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

    /// How many of the query's words begin a word of its name, text or pins.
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
