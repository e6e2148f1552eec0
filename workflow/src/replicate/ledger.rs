//! A gateway's requests: those that wait for the log, those that wait for a reply, and what the first
//! replies were. It does no I/O.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::oneshot;

use super::MAX_GROUP_REQUESTS;
use super::wire::{Entry, Replies};
use crate::Millis;

const ENTRY_BYTES: usize = 256 * 1024;
/// A replica that is further behind is not compared until it has caught up.
const COMPARED_REQUESTS: usize = 1_000_000;
/// What an entry takes beside its requests' digests, in those.
const ENTRY_WEIGHT: usize = 8;
const MAX_REPLICAS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NotLogged,
    Stopping,
    NoReply,
    BrokerLost,
}

pub type Outcome = Result<Bytes, Trouble>;

/// Requests of one client, which stay together and in order.
pub struct Submission {
    pub requests: Vec<Bytes>,
    pub deadline: Instant,
    pub answer: oneshot::Sender<Vec<Outcome>>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Divergence {
    pub replica: String,
    /// The one that replied first.
    pub other: String,
    pub offset: u64,
    pub request: usize,
}

struct Waiter {
    from: usize,
    outcomes: Vec<Outcome>,
    missing: usize,
    deadline: Instant,
    answer: Option<oneshot::Sender<Vec<Outcome>>>,
}

struct Sent {
    /// None once all are answered.
    waiters: Vec<Waiter>,
    /// For each request, its first reply's digest and replica.
    firsts: Vec<Option<(u64, u16)>>,
}

pub struct Ledger {
    gateway: String,
    waiting: VecDeque<Submission>,
    /// By id, from `oldest`.
    sent: VecDeque<Sent>,
    oldest: u64,
    /// So many at the front have no waiter.
    answered: usize,
    weight: usize,
    replicas: Vec<String>,
}

impl Trouble {
    pub fn may_be_applied(self) -> bool {
        matches!(self, Self::NoReply | Self::BrokerLost)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::NotLogged => "the broker took no request in time; this one is not applied",
            Self::Stopping => "the gateway is stopping; the request is not applied",
            Self::NoReply => "no replica replied in time; the request may still be applied",
            Self::BrokerLost => "the broker was lost; the request may still be applied",
        }
    }
}

impl Waiter {
    /// The replies that have come stand.
    fn answer(&mut self, rest: Trouble) {
        let mut outcomes = std::mem::take(&mut self.outcomes);
        outcomes.iter_mut().filter(|it| it.is_err()).for_each(|it| *it = Err(rest));
        self.answer.take().map(|it| it.send(outcomes));
    }
}

impl Sent {
    fn give_up(&mut self, trouble: Trouble, is_meant: impl Fn(&Waiter) -> bool) {
        self.waiters.iter_mut().filter(|it| is_meant(it)).for_each(|it| it.answer(trouble));
        if self.waiters.iter().all(|it| it.answer.is_none()) {
            self.waiters = Vec::new();
        }
    }
}

impl Ledger {
    pub fn new(gateway: String, first_id: u64) -> Self {
        let (waiting, sent) = (VecDeque::new(), VecDeque::new());
        Self {
            gateway,
            waiting,
            sent,
            oldest: first_id,
            answered: 0,
            weight: 0,
            replicas: Vec::new(),
        }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.waiting.push_back(submission);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.answered == self.sent.len()
    }

    /// From now on these requests may be applied.
    pub fn next_entry(&mut self, at: Millis) -> Option<Entry> {
        let (mut requests, mut waiters, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < ENTRY_BYTES
            && requests.len() < MAX_GROUP_REQUESTS
            && let Some(Submission { requests: new, deadline, answer }) = self.waiting.pop_front()
        {
            bytes += new.iter().map(Bytes::len).sum::<usize>();
            let (from, missing) = (requests.len(), new.len());
            let outcomes = vec![Err(Trouble::NoReply); missing];
            waiters.push(Waiter { from, outcomes, missing, deadline, answer: Some(answer) });
            requests.extend(new);
        }
        if waiters.is_empty() {
            return None;
        }
        let id = self.oldest.wrapping_add(self.sent.len() as u64);
        self.weight += requests.len() + ENTRY_WEIGHT;
        self.sent.push_back(Sent { waiters, firsts: vec![None; requests.len()] });
        Some(Entry { id, at, gateway: self.gateway.clone(), requests, is_seed: false })
    }

    /// Gives the first of them that differs from another replica's.
    pub fn hear(
        &mut self,
        Replies { entry, offset, replica, from, each }: Replies,
    ) -> Option<Divergence> {
        let known = self.replicas.iter().position(|it| *it == replica);
        if known.is_none() && self.replicas.len() < MAX_REPLICAS {
            self.replicas.push(replica.clone());
        }
        let own = u16::try_from(known.unwrap_or(self.replicas.len() - 1)).ok()?;
        let sent = self.sent.get_mut(usize::try_from(entry.wrapping_sub(self.oldest)).ok()?)?;
        let mut differing = None;
        for (request, reply) in (from..sent.firsts.len()).zip(each) {
            if let Some((digest, other)) = sent.firsts[request] {
                differing = differing.or((digest != reply.digest).then_some((request, other)));
                continue;
            }
            sent.firsts[request] = Some((reply.digest, own));
            let place = sent.waiters.partition_point(|it| it.from <= request).checked_sub(1);
            if let Some(waiter) = place.map(|it| &mut sent.waiters[it])
                && let Some(outcome) = waiter.outcomes.get_mut(request - waiter.from)
            {
                (*outcome, waiter.missing) = (Ok(reply.bytes), waiter.missing - 1);
            }
        }
        sent.give_up(Trouble::NoReply, |it| it.missing == 0);
        let (request, other) = differing?;
        Some(Divergence {
            replica,
            other: self.replicas[usize::from(other)].clone(),
            offset,
            request,
        })
    }

    /// Replies to the lost connection will not come.
    pub fn lose_broker(&mut self) {
        self.sent
            .range_mut(self.answered..)
            .for_each(|it| it.give_up(Trouble::BrokerLost, |_| true));
    }

    pub fn expire(&mut self, now: Instant) {
        while self.waiting.front().is_some_and(|it| it.deadline <= now)
            && let Some(late) = self.waiting.pop_front()
        {
            let _ = late.answer.send(vec![Err(Trouble::NotLogged); late.requests.len()]);
        }
        for sent in self.sent.range_mut(self.answered..) {
            sent.give_up(Trouble::NoReply, |it| it.deadline <= now);
        }
        self.answered +=
            self.sent.range(self.answered..).take_while(|it| it.waiters.is_empty()).count();
        while self.weight > COMPARED_REQUESTS
            && self.answered > 0
            && let Some(sent) = self.sent.pop_front()
        {
            self.weight -= sent.firsts.len() + ENTRY_WEIGHT;
            (self.oldest, self.answered) = (self.oldest.wrapping_add(1), self.answered - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::wire::Reply;
    use super::*;

    fn submit(
        ledger: &mut Ledger,
        count: usize,
        deadline: Instant,
    ) -> oneshot::Receiver<Vec<Outcome>> {
        let (answer, answered) = oneshot::channel();
        ledger.submit(Submission { requests: vec![Bytes::new(); count], deadline, answer });
        answered
    }

    fn replies(entry: u64, replica: &str, from: usize, values: &[u8]) -> Replies {
        let replies =
            values.iter().map(|it| Reply { digest: (*it).into(), bytes: vec![*it].into() });
        Replies { entry, offset: 7, replica: replica.into(), from, each: replies.collect() }
    }

    #[test]
    fn each_request_gets_its_first_reply_or_the_truth_about_its_fate() {
        let (mut ledger, now) = (Ledger::new("g".into(), u64::MAX), Instant::now());
        let [mut one, mut two] = [1, 3].map(|count| submit(&mut ledger, count, now));
        let id = ledger.next_entry(0).unwrap().id;
        let mut unsent = submit(&mut ledger, 1, now);
        assert_eq!(ledger.hear(replies(id, "a", 0, &[1, 2])), None);
        assert_eq!(
            ledger.hear(replies(id, "b", 0, &[1, 9, 3])).map(|it| (it.other, it.request)),
            Some(("a".into(), 1))
        );
        for (entry, from) in [(id.wrapping_add(1), 0), (id - 1, 0), (id, usize::MAX)] {
            assert_eq!(ledger.hear(replies(entry, "c", from, &[8, 8])), None);
        }
        assert_eq!(one.try_recv().unwrap(), [Ok(vec![1].into())]);
        assert!(two.try_recv().is_err());
        ledger.expire(now + Duration::from_secs(1));
        assert_eq!(
            two.try_recv().unwrap(),
            [Ok(vec![2].into()), Ok(vec![3].into()), Err(Trouble::NoReply)]
        );
        assert_eq!(unsent.try_recv().unwrap(), [Err(Trouble::NotLogged)]);
        assert!(ledger.next_entry(0).is_none());
    }
}
