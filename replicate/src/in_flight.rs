//! A gateway's requests: those that wait for the log, those that wait for a reply, and what the
//! replies were. This module does no I/O.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use lebre_client_common::Millis;
use serde::Serialize;
use tokio::sync::oneshot;

use crate::limits::MAX_GROUP_REQUESTS;
use crate::votes::{Ballot, Decision, PROMPT_WITHIN, ReplicaSet};
use crate::wire::{Entry, Replies, Verdict};

const ENTRY_BYTES: usize = 256 * 1024;
/// A replica that is more requests behind than this is not compared until it has caught up.
const COMPARED_REQUESTS: usize = 1_000_000;
/// The memory that an entry takes beside its ballots, counted in ballots.
const ENTRY_WEIGHT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    NotLogged,
    Stopping,
    NoReply,
    BrokerLost,
    NoMajority,
}

pub type Outcome = Result<Bytes, RequestError>;

/// Requests of one client, which stay together and in order.
pub struct Submission {
    pub requests: Vec<Bytes>,
    pub deadline: Instant,
    pub answer: oneshot::Sender<Vec<Outcome>>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Divergence {
    pub replica: String,
    /// A replica that replied otherwise.
    pub other: String,
    pub offset: u64,
    pub request: usize,
    /// A majority has replied as `other` did.
    pub is_outvoted: bool,
}

impl Divergence {
    pub fn verdict(&self) -> Option<Verdict> {
        self.is_outvoted.then(|| Verdict { replica: self.replica.clone(), offset: self.offset })
    }
}

struct Waiter {
    from: usize,
    outcomes: Vec<Outcome>,
    missing: usize,
    deadline: Instant,
    answer: Option<oneshot::Sender<Vec<Outcome>>>,
}

struct Sent {
    /// This is emptied once all the waiters are answered.
    waiters: Vec<Waiter>,
    /// There is one ballot for each request.
    ballots: Vec<Ballot>,
    /// When a replica last gave a reply that no other had given yet.
    first_reply_at: Option<Instant>,
}

pub struct InFlight {
    gateway: String,
    waiting: VecDeque<Submission>,
    /// The entries in the order of their ids. The first has the id `oldest`.
    sent: VecDeque<Sent>,
    oldest: u64,
    /// How many entries at the front of `sent` have no waiter left.
    answered: usize,
    weight: usize,
    replica_set: ReplicaSet,
}

impl RequestError {
    /// The code of the error that a Redis client gets.
    pub fn error_code(self) -> &'static str {
        match self {
            Self::NotLogged | Self::Stopping => "TRYAGAIN",
            Self::NoReply | Self::BrokerLost => "TIMEOUT",
            Self::NoMajority => "DIVERGED",
        }
    }

    /// The status that an HTTP client gets.
    pub fn status(self) -> u16 {
        match self {
            Self::NotLogged | Self::Stopping => 503,
            Self::NoReply | Self::BrokerLost => 504,
            Self::NoMajority => 502,
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::NotLogged => "the broker took no request in time; this one is not applied",
            Self::Stopping => "the gateway is stopping; the request is not applied",
            Self::NoReply => "no replica replied in time; the request may still be applied",
            Self::BrokerLost => "the broker was lost; the request may still be applied",
            Self::NoMajority => {
                "replicas differ, and no majority of them gave one reply; the request is applied"
            }
        }
    }
}

impl Waiter {
    /// Answers the client with the replies that have come, and with `rest` for its other requests.
    fn answer(&mut self, rest: RequestError) {
        let mut outcomes = std::mem::take(&mut self.outcomes);
        for unheard in outcomes.iter_mut().filter(|outcome| **outcome == Err(RequestError::NoReply))
        {
            *unheard = Err(rest);
        }
        self.answer.take().map(|answer| answer.send(outcomes));
    }
}

impl Sent {
    /// An outcome that is not final stands only if the client's time runs out.
    fn record(&mut self, request: usize, outcome: Outcome, is_final: bool) {
        let index = self.waiters.partition_point(|waiter| waiter.from <= request).checked_sub(1);
        if let Some(waiter) = index.map(|index| &mut self.waiters[index])
            && let Some(slot) = waiter.outcomes.get_mut(request - waiter.from)
        {
            *slot = outcome;
            waiter.missing -= usize::from(is_final);
        }
    }

    /// Gives clients the replies that were held for replicas which have not confirmed them.
    fn release(&mut self, replica_set: &mut ReplicaSet) {
        for waiter in &mut self.waiters {
            let ballots = &mut self.ballots[waiter.from..];
            for (outcome, ballot) in waiter.outcomes.iter_mut().zip(ballots) {
                match outcome.is_ok().then(|| replica_set.release(ballot)) {
                    Some(Decision::Answer) => waiter.missing -= 1,
                    Some(Decision::Wait) => *outcome = Err(RequestError::NoMajority),
                    _ => {}
                }
            }
        }
    }

    fn give_up(&mut self, error: RequestError, is_meant: impl Fn(&Waiter) -> bool) {
        self.waiters
            .iter_mut()
            .filter(|waiter| is_meant(waiter))
            .for_each(|waiter| waiter.answer(error));
        if self.waiters.iter().all(|waiter| waiter.answer.is_none()) {
            self.waiters = Vec::new();
        }
    }
}

impl InFlight {
    pub fn new(gateway: String, first_id: u64) -> Self {
        let waiting = VecDeque::new();
        let sent = VecDeque::new();
        Self {
            gateway,
            waiting,
            sent,
            oldest: first_id,
            answered: 0,
            weight: 0,
            replica_set: ReplicaSet::default(),
        }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.waiting.push_back(submission);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.answered == self.sent.len()
    }

    /// Gathers waiting requests into an entry for the log. From now on they may be applied.
    pub fn next_entry(&mut self, at: Millis) -> Option<Entry> {
        let mut requests = Vec::new();
        let mut waiters = Vec::new();
        let mut bytes = 0;
        while bytes < ENTRY_BYTES
            && requests.len() < MAX_GROUP_REQUESTS
            && let Some(Submission { requests: new, deadline, answer }) = self.waiting.pop_front()
        {
            bytes += new.iter().map(Bytes::len).sum::<usize>();
            let from = requests.len();
            let missing = new.len();
            let outcomes = vec![Err(RequestError::NoReply); missing];
            waiters.push(Waiter { from, outcomes, missing, deadline, answer: Some(answer) });
            requests.extend(new);
        }
        if waiters.is_empty() {
            return None;
        }
        let id = self.next_id();
        self.weight += requests.len() + ENTRY_WEIGHT;
        let ballots = vec![Ballot::default(); requests.len()];
        self.sent.push_back(Sent { waiters, ballots, first_reply_at: None });
        Some(Entry { id, at, gateway: self.gateway.clone(), requests, is_seed: false })
    }

    fn next_id(&self) -> u64 {
        self.oldest.wrapping_add(self.sent.len() as u64)
    }

    /// Records one replica's replies, and returns how they differ from those of the others. The
    /// verdict on a replica that is outvoted must go into the log before the next entry.
    pub fn record(&mut self, replies: Replies, now: Instant) -> Vec<Divergence> {
        let Replies { entry, offset, replica, from, each } = replies;
        let next_id = self.next_id();
        let index = usize::try_from(entry.wrapping_sub(self.oldest)).ok();
        let Some(sent) = index.and_then(|index| self.sent.get_mut(index)) else {
            return Vec::new();
        };
        let is_first = sent.ballots.get(from).is_some_and(Ballot::is_empty);
        let first_reply_at = sent.first_reply_at.filter(|_| !is_first).unwrap_or(now);
        sent.first_reply_at = Some(first_reply_at);
        let Some(mut count) = self.replica_set.count(replica, entry, next_id, first_reply_at, now)
        else {
            return Vec::new();
        };
        let mut divergences = Vec::<Divergence>::new();
        for (request, reply) in (from..sent.ballots.len()).zip(each) {
            let (decision, dissents) =
                count.cast(&mut sent.ballots[request], request, reply.digest);
            match decision {
                Decision::Answer => sent.record(request, Ok(reply.bytes), true),
                Decision::Hold => sent.record(request, Ok(reply.bytes), false),
                Decision::Refuse => sent.record(request, Err(RequestError::NoMajority), true),
                Decision::Wait => sent.record(request, Err(RequestError::NoMajority), false),
                Decision::Settled => {}
            }
            for (replica, other, is_outvoted) in dissents {
                if is_outvoted || divergences.is_empty() {
                    divergences.push(Divergence { replica, other, offset, request, is_outvoted });
                }
            }
        }
        sent.give_up(RequestError::NoReply, |waiter| waiter.missing == 0);
        divergences
    }

    /// Fails the requests that were sent, since replies to the lost connection will not come.
    pub fn lose_broker(&mut self) {
        self.sent
            .range_mut(self.answered..)
            .for_each(|sent| sent.give_up(RequestError::BrokerLost, |_| true));
    }

    pub fn expire(&mut self, now: Instant) {
        while self.waiting.front().is_some_and(|submission| submission.deadline <= now)
            && let Some(late) = self.waiting.pop_front()
        {
            let _ = late.answer.send(vec![Err(RequestError::NotLogged); late.requests.len()]);
        }
        for sent in self.sent.range_mut(self.answered..) {
            if sent.first_reply_at.is_some_and(|at| now - at >= PROMPT_WITHIN) {
                sent.release(&mut self.replica_set);
            }
            sent.give_up(RequestError::NoReply, |waiter| {
                waiter.missing == 0 || waiter.deadline <= now
            });
        }
        self.answered +=
            self.sent.range(self.answered..).take_while(|sent| sent.waiters.is_empty()).count();
        while self.weight > COMPARED_REQUESTS
            && self.answered > 0
            && let Some(sent) = self.sent.pop_front()
        {
            self.weight -= sent.ballots.len() + ENTRY_WEIGHT;
            self.oldest = self.oldest.wrapping_add(1);
            self.answered -= 1;
        }
        debug_assert!(self.answered <= self.sent.len(), "more entries are answered than sent");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::wire::Reply;

    fn submit(
        in_flight: &mut InFlight,
        count: usize,
        deadline: Instant,
    ) -> oneshot::Receiver<Vec<Outcome>> {
        let (answer, answered) = oneshot::channel();
        in_flight.submit(Submission { requests: vec![Bytes::new(); count], deadline, answer });
        answered
    }

    fn replies(entry: u64, replica: &str, from: usize, values: &[u8]) -> Replies {
        let replies = values
            .iter()
            .map(|value| Reply { digest: (*value).into(), bytes: vec![*value].into() });
        Replies { entry, offset: 7, replica: replica.into(), from, each: replies.collect() }
    }

    /// Makes an `InFlight` whose first request these replicas have answered.
    fn serving(first_id: u64, replicas: &[&str]) -> InFlight {
        let mut in_flight = InFlight::new("g".into(), first_id);
        let votes: Vec<_> = replicas.iter().map(|name| (*name, 1)).collect();
        assert_eq!(vote(&mut in_flight, &votes).0, None, "other replicas may be yet unheard");
        in_flight.expire(Instant::now() + PROMPT_WITHIN);
        in_flight
    }

    #[test]
    fn each_request_gets_its_reply_or_the_truth_about_its_fate() {
        let mut in_flight = serving(u64::MAX - 1, &["a"]);
        let now = Instant::now();
        let [mut one, mut two] = [1, 3].map(|count| submit(&mut in_flight, count, now));
        let id = in_flight.next_entry(0).unwrap().id;
        let mut unsent = submit(&mut in_flight, 1, now);
        assert_eq!(in_flight.record(replies(id, "a", 0, &[1, 2]), now), []);
        assert_eq!(in_flight.record(replies(id, "b", 0, &[1, 2, 3]), now), []);
        for (entry, from) in [(id.wrapping_add(1), 0), (id - 2, 0), (id, usize::MAX)] {
            assert_eq!(in_flight.record(replies(entry, "c", from, &[8, 8]), now), []);
        }
        assert_eq!(one.try_recv().unwrap(), [Ok(vec![1].into())]);
        assert!(two.try_recv().is_err());
        in_flight.expire(now + Duration::from_secs(1));
        assert_eq!(
            two.try_recv().unwrap(),
            [Ok(vec![2].into()), Ok(vec![3].into()), Err(RequestError::NoReply)]
        );
        assert_eq!(unsent.try_recv().unwrap(), [Err(RequestError::NotLogged)]);
        assert!(in_flight.next_entry(0).is_none());
    }

    /// Gives what the client has been told at once, and who has been outvoted.
    fn vote(in_flight: &mut InFlight, votes: &[(&str, u8)]) -> (Option<Outcome>, Vec<String>) {
        let now = Instant::now();
        let mut answered = submit(in_flight, 1, now);
        let id = in_flight.next_entry(0).unwrap().id;
        let heard = votes
            .iter()
            .flat_map(|(name, value)| in_flight.record(replies(id, name, 0, &[*value]), now));
        let outvoted = heard
            .filter(|divergence| divergence.is_outvoted)
            .map(|divergence| divergence.replica)
            .collect();
        (answered.try_recv().ok().map(|mut outcomes| outcomes.remove(0)), outvoted)
    }

    #[test]
    fn replicas_that_are_known_to_differ_need_a_majority() {
        let mut in_flight = InFlight::new("g".into(), 0);
        let told = |value: u8| Some(Ok(vec![value].into()));
        let refused = Some(Err(RequestError::NoMajority));
        assert_eq!(vote(&mut in_flight, &[("a", 9), ("b", 1)]), (refused.clone(), vec![]));
        assert_eq!(vote(&mut in_flight, &[("a", 2), ("b", 2)]), (told(2), vec![]));
        assert_eq!(vote(&mut in_flight, &[("a", 9), ("b", 1)]), (refused, vec![]));
        assert_eq!(vote(&mut in_flight, &[("a", 9)]), (None, vec![]));

        // A third replica replays the log. What `a` has yet to say of entry 4 no longer counts.
        let mut late = submit(&mut in_flight, 1, Instant::now());
        let now = Instant::now();
        in_flight.next_entry(0).unwrap();
        let verdict = in_flight.record(replies(0, "c", 0, &[1]), now)[0].verdict();
        assert_eq!(verdict, Some(Verdict { replica: "a".into(), offset: 7 }));
        in_flight.record(replies(4, "a", 0, &[9]), now);
        in_flight.record(replies(4, "b", 0, &[1]), now);
        in_flight.expire(now + PROMPT_WITHIN);
        assert_eq!(late.try_recv().unwrap(), [Ok(vec![1].into())]);
    }

    #[test]
    fn two_of_five_outvote_nobody_and_a_rebuilt_replica_ends_a_dispute() {
        let mut in_flight = InFlight::new("g".into(), 0);
        vote(&mut in_flight, &["a", "b", "c", "d", "e"].map(|name| (name, 1)));
        let (_, outvoted) =
            vote(&mut in_flight, &[("a", 9), ("b", 9), ("c", 1), ("d", 1), ("e", 1)]);
        assert_eq!(outvoted, ["a", "b"]);

        let mut in_flight = serving(0, &["a", "b"]);
        vote(&mut in_flight, &[("a", 9), ("b", 1)]);
        in_flight.record(replies(1, "a", 0, &[1]), Instant::now());
        assert_eq!(held(&mut in_flight, "a", 3), Some(Ok(vec![3].into())));
    }

    /// Gives what the client is told when only one replica is prompt with its reply.
    fn held(in_flight: &mut InFlight, replica: &str, value: u8) -> Option<Outcome> {
        let now = Instant::now();
        let mut answered = submit(in_flight, 1, now + 10 * PROMPT_WITHIN);
        let id = in_flight.next_entry(0).unwrap().id;
        in_flight.record(replies(id, replica, 0, &[value]), now);
        in_flight.expire(now + PROMPT_WITHIN / 2);
        assert!(answered.try_recv().is_err());
        in_flight.expire(now + PROMPT_WITHIN);
        answered.try_recv().ok().map(|mut outcomes| outcomes.remove(0))
    }

    #[test]
    fn the_first_wrong_reply_reaches_no_client() {
        let mut in_flight = serving(0, &["a", "b", "c"]);
        let outcome = vote(&mut in_flight, &[("a", 9), ("b", 1), ("c", 1)]);
        assert_eq!(outcome, (Some(Ok(vec![1].into())), vec!["a".into()]));
        let outcome = vote(&mut in_flight, &[("b", 9), ("c", 1)]).0;
        assert_eq!(outcome, Some(Err(RequestError::NoMajority)));
        assert_eq!(held(&mut in_flight, "b", 9), None);
    }

    #[test]
    fn a_held_reply_stands_when_the_replica_that_contradicts_it_is_outvoted() {
        let mut in_flight = InFlight::new("g".into(), 0);
        let now = Instant::now();
        let mut answered = submit(&mut in_flight, 1, now);
        in_flight.next_entry(0).unwrap();
        for (replica, value) in [("a", 1), ("b", 1), ("c", 9)] {
            in_flight.record(replies(0, replica, 0, &[value]), now);
        }
        in_flight.expire(now + PROMPT_WITHIN);
        assert_eq!(answered.try_recv().unwrap(), [Ok(vec![1].into())]);
    }

    #[test]
    fn a_replica_that_is_down_or_behind_is_waited_for_once() {
        let mut in_flight = serving(0, &["a", "b"]);
        let told = Some(Ok(vec![1].into()));
        assert_eq!(held(&mut in_flight, "a", 1), told);
        in_flight.record(replies(1, "b", 0, &[1]), Instant::now() + PROMPT_WITHIN);
        assert_eq!(vote(&mut in_flight, &[("a", 1)]).0, told);
        vote(&mut in_flight, &[("a", 1), ("b", 1)]);
        assert_eq!(vote(&mut in_flight, &[("a", 1)]).0, None, "it has caught up");
    }
}
