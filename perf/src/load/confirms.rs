//! Which of a channel's publishes have been confirmed.

use std::collections::BTreeSet;

use lebre_codec::method::BasicAck;

use crate::error::Fault;

#[derive(Default)]
pub struct Confirms {
    /// Every tag up to this one is confirmed.
    floor: u64,
    /// Confirms that overtook an earlier publish, which the protocol allows.
    ahead: BTreeSet<u64>,
}

impl Confirms {
    pub fn count(&self) -> u64 {
        self.floor + self.ahead.len() as u64
    }

    pub fn record(&mut self, ack: BasicAck, published: u64) -> Result<(), Fault> {
        let tag = if ack.multiple && ack.delivery_tag == 0 { published } else { ack.delivery_tag };
        let repeated = !ack.multiple && (tag <= self.floor || self.ahead.contains(&tag));
        if repeated || tag > published {
            return Err(Fault::StrayConfirm { tag });
        }
        if ack.multiple || tag == self.floor + 1 {
            self.floor = self.floor.max(tag);
        } else {
            self.ahead.insert(tag);
        }
        while let Some(&first) = self.ahead.first().filter(|&&first| first <= self.floor + 1) {
            self.floor = self.floor.max(first);
            self.ahead.pop_first();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_of_ten(acks: &[(u64, bool)]) -> Result<u64, Fault> {
        let mut confirms = Confirms::default();
        for &(delivery_tag, multiple) in acks {
            confirms.record(BasicAck { delivery_tag, multiple }, 10)?;
        }
        Ok(confirms.count())
    }

    #[test]
    fn each_publish_counts_once_in_any_order() {
        assert_eq!(count_of_ten(&[(3, false), (1, false)]), Ok(2));
        assert_eq!(count_of_ten(&[(2, false), (5, false), (8, false), (4, true)]), Ok(6));
        assert_eq!(count_of_ten(&[(7, false), (0, true)]), Ok(10));
    }

    #[test]
    fn a_repeated_or_early_confirm_is_a_fault() {
        assert_eq!(count_of_ten(&[(4, true), (2, false)]), Err(Fault::StrayConfirm { tag: 2 }));
        assert_eq!(count_of_ten(&[(4, false), (4, false)]), Err(Fault::StrayConfirm { tag: 4 }));
        assert_eq!(count_of_ten(&[(11, true)]), Err(Fault::StrayConfirm { tag: 11 }));
    }
}
