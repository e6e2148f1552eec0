//! Checks that consumers who share a queue get each message whole and once between them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::error::Fault;
use crate::load::body::{Bodies, Stamp};

pub struct Receipts<'a> {
    bodies: &'a Bodies,
    /// Which messages have arrived, by producer and sequence number.
    seen: Vec<Vec<AtomicBool>>,
    missing: AtomicU64,
}

impl<'a> Receipts<'a> {
    /// Takes how many messages each producer sent.
    pub fn new(bodies: &'a Bodies, sent: &[u64]) -> Self {
        let flags = |&count| (0..count).map(|_| AtomicBool::new(false)).collect();
        let missing = sent.iter().sum::<u64>().into();
        Self { bodies, seen: sent.iter().map(flags).collect(), missing }
    }

    pub fn check(&self, body: &[u8]) -> Result<(), Fault> {
        if body.len() != self.bodies.body_bytes() {
            return Err(Fault::WrongSize {
                sent: self.bodies.body_bytes(),
                got: body.len() as u64,
            });
        }
        let find = || {
            let (stamp, filler) = body.split_first_chunk()?;
            let stamp = Stamp::parse(*stamp).filter(|stamp| stamp.route == 0)?;
            let of_producer = self.seen.get(usize::from(stamp.publisher))?;
            Some((stamp, filler, of_producer.get(usize::try_from(stamp.sequence).ok()?)?))
        };
        let (stamp, filler, seen) = find().ok_or(Fault::DamagedStamp)?;
        let Stamp { publisher, sequence, .. } = stamp;
        if filler != self.bodies.filler(stamp) {
            return Err(Fault::DamagedFiller { publisher, sequence });
        }
        if seen.swap(true, Relaxed) {
            return Err(Fault::Duplicate { publisher, sequence });
        }
        self.missing.fetch_sub(1, Relaxed);
        Ok(())
    }

    pub fn missing(&self) -> u64 {
        self.missing.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Workload;

    #[test]
    fn only_what_was_sent_counts_and_only_once() {
        let bodies = Bodies::new(&Workload::named("crowd").unwrap());
        let receipts = Receipts::new(&bodies, &[2, 1]);
        let body = |publisher, sequence| bodies.body(Stamp { publisher, route: 0, sequence });
        assert_eq!(receipts.check(&body(0, 1)), Ok(()));
        assert_eq!(
            receipts.check(&body(0, 1)),
            Err(Fault::Duplicate { publisher: 0, sequence: 1 })
        );
        assert_eq!(receipts.check(&body(1, 1)), Err(Fault::DamagedStamp));
        assert_eq!(receipts.check(&body(2, 0)), Err(Fault::DamagedStamp));
        assert_eq!(receipts.check(&[]), Err(Fault::WrongSize { sent: 256, got: 0 }));
        let mut damaged = body(1, 0);
        damaged[100] ^= 1;
        assert_eq!(
            receipts.check(&damaged),
            Err(Fault::DamagedFiller { publisher: 1, sequence: 0 })
        );
        assert_eq!(receipts.missing(), 2);
    }
}
