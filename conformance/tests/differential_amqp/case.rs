//! One sequence of steps, run on both brokers in lockstep.

use std::env;
use std::fmt;
use std::thread;
use std::time::{Duration, Instant};

use lebre_conformance::raw::Scope;
use lebre_conformance::{Broker, Http};

use crate::driver::Driver;
use crate::model::Model;
use crate::observation::Observation;
use crate::step::{Action, Step};
use crate::{deliberate, races};

/// A queue can answer for its counts ahead of its other work, so one quiet round proves too little.
const QUIET_ROUNDS: usize = 2;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Brokers {
    subject: Broker,
    reference_amqp: String,
    reference_http: Http,
}

pub struct Outcome {
    /// The steps that were performed, up to the first mismatch.
    pub steps: Vec<Step>,
    /// The answers to the last step.
    pub subject: Observation,
    pub reference: Observation,
}

impl Outcome {
    pub fn is_mismatch(&self) -> bool {
        self.subject != self.reference
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for Step { channel, action } in &self.steps {
            writeln!(formatter, "  channel {channel}: {action:?}")?;
        }
        write!(formatter, "  the reference answered the last step:\n{}", self.reference)?;
        write!(formatter, "  the broker under test answered:\n{}", self.subject)
    }
}

impl Brokers {
    pub fn from_environment() -> Self {
        let address =
            |name| env::var(name).unwrap_or_else(|_| panic!("set {name} to RabbitMQ's host:port"));
        Self {
            reference_amqp: address("LEBRE_REFERENCE_AMQP"),
            reference_http: Http::new(&address("LEBRE_REFERENCE_HTTP")),
            subject: Broker::start(),
        }
    }

    pub fn replay(&self, steps: &[Step], timeout: Duration) -> Outcome {
        let mut steps = steps.iter().cloned();
        self.run(|_| steps.next(), timeout)
    }

    /// Performs the comparable steps that `next` offers, each broker in a fresh virtual host.
    pub fn run(&self, mut next: impl FnMut(&Model) -> Option<Step>, timeout: Duration) -> Outcome {
        let subject_vhost = self.subject.other_vhost();
        // Both vhosts have names of one length, because reply texts are cut at a fixed length.
        let vhost = subject_vhost.vhost().replace("test", "peer");
        assert_eq!(self.reference_http.put_vhost(&vhost), 201, "creating {vhost}");
        let mut subject = Driver::new(subject_vhost.amqp_address(), subject_vhost.vhost());
        let mut reference = Driver::new(&self.reference_amqp, &vhost);

        let mut steps = Vec::new();
        while let Some(step) = next(&reference.model) {
            if is_comparable(&reference.model, &step) {
                let goes_on = compare(&mut subject, &mut reference, &step, timeout);
                steps.push(step);
                if !goes_on {
                    break;
                }
            }
        }
        self.reference_http.delete_vhost(&vhost);
        Outcome { steps, subject: subject.observation, reference: reference.observation }
    }
}

fn is_comparable(model: &Model, step: &Step) -> bool {
    !deliberate::differs(model, step) && !races::is_racy(model, step)
}

/// Returns whether the brokers are still in the same state.
fn compare(subject: &mut Driver, reference: &mut Driver, step: &Step, timeout: Duration) -> bool {
    let can_compare = |action| is_comparable(&reference.model, &Step { action, ..*step });
    let after_channel_error = can_compare(Action::CloseChannel)
        && !deliberate::differs_if_refused(&reference.model, step);
    let after_connection_error = can_compare(Action::CloseConnection);
    subject.perform(step);
    reference.perform(step);

    // An error also closes a channel or a connection, and the generator may have avoided that very
    // close as racy or different.
    let goes_on = match reference.closed {
        None => true,
        Some(Scope::Channel) => after_channel_error,
        Some(Scope::Connection) => after_connection_error,
    };
    if !goes_on {
        subject.observation.keep_only_replies();
        reference.observation.keep_only_replies();
        return false;
    }
    settle(subject, reference, timeout);
    subject.finish_step();
    reference.finish_step();
    subject.observation == reference.observation
}

/// Waits until both brokers are at rest and agree, or plainly will not.
fn settle(subject: &mut Driver, reference: &mut Driver, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    let mut quiet_rounds = 0;
    loop {
        let is_quiet = subject.look_around() & reference.look_around();
        quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        let ours = &subject.observation;
        let theirs = &reference.observation;
        if quiet_rounds >= QUIET_ROUNDS {
            if ours == theirs || ours.replies().ne(theirs.replies()) || Instant::now() > deadline {
                return;
            }
            thread::sleep(POLL_INTERVAL);
        }
        assert!(
            Instant::now() < deadline + lebre_conformance::TIMEOUT,
            "never at rest. The reference:\n{theirs}The broker under test:\n{ours}"
        );
    }
}
