//! Counts of publishes, deliveries and acks, as RabbitMQ's API has them.

use std::ops::{AddAssign, Index, IndexMut, Sub};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Publish,
    /// Published on a channel in confirm mode.
    PublishToConfirm,
    Confirm,
    /// A message counts once for each queue that it went to.
    Routed,
    ReturnUnroutable,
    DropUnroutable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters([u64; Counter::Ack as usize + 1]);

impl Counters {
    /// Deliveries of every kind.
    pub fn delivered(&self) -> u64 {
        use Counter::{Deliver, DeliverNoAck, Get, GetNoAck};
        self[Deliver] + self[DeliverNoAck] + self[Get] + self[GetNoAck]
    }

    #[inline]
    pub(crate) fn deliver(&mut self, count: u64, is_get: bool, no_ack: bool, redelivered: bool) {
        self[match (is_get, no_ack) {
            (false, false) => Counter::Deliver,
            (false, true) => Counter::DeliverNoAck,
            (true, false) => Counter::Get,
            (true, true) => Counter::GetNoAck,
        }] += count;
        self[Counter::Redeliver] += if redelivered { count } else { 0 };
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_sub(earlier.0[index])))
    }
}
