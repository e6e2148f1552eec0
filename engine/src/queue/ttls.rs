//! A queue's message TTL over time. As in RabbitMQ, a message keeps the TTL that applied when it
//! arrived, so a new policy never drops messages that are already waiting.

use lebre_codec::Table;

use crate::catalog::QueueEntry;
use crate::catalog::settings::QueueSettings;
use crate::data::{Millis, State, Write};

const MAX_EARLIER: usize = 32;

#[derive(Clone, Debug)]
pub struct Ttls {
    current: Option<Millis>,
    /// The earlier TTLs, oldest first, each with the time until which it applied.
    earlier: Vec<(Millis, Option<Millis>)>,
    /// The millisecond after the last message arrived.
    quiet_from: Millis,
    is_stored: bool,
    has_changed: bool,
}

impl Ttls {
    /// Until a queue stores another TTL, it has that of its own arguments.
    pub fn declared(entry: &QueueEntry) -> Self {
        let own = QueueSettings::of(entry.record.kind, Table::trusted(&entry.record.arguments));
        Self {
            current: own.message_ttl,
            earlier: Vec::new(),
            quiet_from: 0,
            is_stored: false,
            has_changed: false,
        }
    }

    pub fn restored(current: Option<Millis>, earlier: Vec<(Millis, Option<Millis>)>) -> Self {
        Self { current, earlier, quiet_from: 0, is_stored: true, has_changed: false }
    }

    pub fn set(&mut self, ttl: Option<Millis>, now: Millis) {
        if ttl == self.current {
            return;
        }
        self.earlier.push((now.max(self.quiet_from), std::mem::replace(&mut self.current, ttl)));
        self.has_changed = true;
        // The two oldest periods become one, with the longer TTL, so that no message expires early.
        if self.earlier.len() > MAX_EARLIER {
            let (_, oldest) = self.earlier.remove(0);
            self.earlier[0].1 = oldest.zip(self.earlier[0].1).map(|(a, b)| a.max(b));
        }
    }

    /// The arrival time for a message that comes now. That is a millisecond ahead where needed to
    /// tell the message from one that came just before a change of the TTL.
    pub fn arrival(&mut self, now: Millis) -> Millis {
        let time = self.earlier.last().map_or(now, |(until, _)| now.max(*until));
        self.quiet_from = time + 1;
        time
    }

    #[inline]
    pub fn may_expire(&self) -> bool {
        self.current.is_some() || !self.earlier.is_empty()
    }

    pub fn at(&self, enqueued_at: Millis) -> Option<Millis> {
        self.earlier
            .iter()
            .find(|(until, _)| enqueued_at < *until)
            .map_or(self.current, |period| period.1)
    }

    pub fn collect(
        &mut self,
        is_empty: impl FnOnce() -> bool,
        is_durable: bool,
        writes: &mut Vec<Write>,
    ) {
        if !self.earlier.is_empty() && is_empty() {
            self.earlier = Vec::new();
            self.has_changed = true;
        }
        if std::mem::take(&mut self.has_changed) && is_durable {
            self.is_stored = true;
            writes.push(Write::PutState(self.state()));
        }
    }

    fn state(&self) -> State {
        State::Ttls { current: self.current, earlier: self.earlier.clone() }
    }

    pub fn discard(self, writes: &mut Vec<Write>) {
        writes.extend(self.is_stored.then(|| Write::DeleteState(self.state())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_within_one_millisecond_leave_each_message_its_own_ttl() {
        let mut ttls = Ttls::restored(None, Vec::new());
        let all = [None, Some(50), Some(9000), Some(1)];
        let arrivals = all.map(|ttl| {
            ttls.set(ttl, 7);
            ttls.arrival(7)
        });
        assert_eq!(arrivals.map(|time| ttls.at(time)), all);
    }
}
