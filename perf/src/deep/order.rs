//! Checks that messages arrive once each, and in the order expected.

use super::ensure;
use crate::error::{Error, Result};

/// Holds the sequence numbers that are still due.
pub struct InOrder<I>(pub I);

impl<I: Iterator<Item = u64>> InOrder<I> {
    #[inline]
    pub fn check(&mut self, got: u64) -> Result<()> {
        let due = self.0.next();
        ensure(due == Some(got), || match due {
            Some(due) => {
                format!("lost, repeated or out of order: message {got} arrived when {due} was due")
            }
            None => format!("surplus: message {got} arrived when none was due"),
        })
    }
}

/// A bit for each message that is still due.
pub struct AnyOrder(Vec<u64>);

impl AnyOrder {
    pub fn new(messages: u64) -> Self {
        let whole_words = (0..messages / 64).map(|_| u64::MAX);
        Self(whole_words.chain([(1 << (messages % 64)) - 1]).collect())
    }

    #[inline]
    pub fn check(&mut self, got: u64) -> Result<()> {
        let bit = 1 << (got % 64);
        let word = usize::try_from(got / 64).ok().and_then(|index| self.0.get_mut(index));
        let word = word.filter(|word| **word & bit != 0).ok_or_else(|| {
            Error::WrongOutcome(format!("repeated or surplus: message {got} was not due"))
        })?;
        *word &= !bit;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_a_repeat_or_a_surplus_is_out_of_order() {
        let passes = |got: &[u64]| {
            let mut order = InOrder(0..2);
            got.iter().all(|&got| order.check(got).is_ok())
        };
        assert!(passes(&[0, 1]));
        assert!(!passes(&[1]) && !passes(&[0, 0]) && !passes(&[0, 1, 2]));
    }

    #[test]
    fn any_order_takes_each_message_once() {
        let mut order = AnyOrder::new(70);
        assert!((0..70).rev().all(|got| order.check(got).is_ok()));
        assert!([0, 69, 70, 1000].iter().all(|&got| order.check(got).is_err()));
    }
}
