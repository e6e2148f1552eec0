//! Checks that a queue delivers each publisher's messages whole, once and in order.

use super::Workload;
use super::body::{Bodies, Stamp};
use crate::error::Fault;

pub struct Checker<'a> {
    bodies: &'a Bodies,
    route: u16,
    /// The sequence number that each publisher's next message must have.
    due: Vec<u64>,
    /// Messages come in runs from one publisher, so the last message's publisher is the best guess
    /// for the next.
    last_publisher: u16,
}

impl<'a> Checker<'a> {
    pub fn new(workload: &Workload, bodies: &'a Bodies, queue: u16) -> Self {
        let due = vec![0; workload.publishers.into()];
        Self { bodies, route: queue % workload.routes(), due, last_publisher: 0 }
    }

    #[inline]
    pub fn check_size(&self, got: u64) -> Result<(), Fault> {
        let sent = self.bodies.body_bytes();
        if got == sent as u64 { Ok(()) } else { Err(Fault::WrongSize { sent, got }) }
    }

    #[inline]
    pub fn check(&mut self, body: &[u8]) -> Result<Stamp, Fault> {
        self.check_size(body.len() as u64)?;
        let Some((stamp_bytes, filler)) = body.split_first_chunk() else {
            return Err(Fault::DamagedStamp);
        };
        let publisher = self.last_publisher;
        let sequence = self.due[usize::from(publisher)];
        let mut stamp = Stamp { publisher, route: self.route, sequence };
        if *stamp_bytes != stamp.to_bytes() {
            stamp = Stamp::parse(*stamp_bytes).ok_or(Fault::DamagedStamp)?;
            self.switch_publisher(stamp)?;
        }
        let Stamp { publisher, sequence, .. } = stamp;
        if !filler.is_empty() && filler != self.bodies.filler(stamp) {
            return Err(Fault::DamagedFiller { publisher, sequence });
        }
        self.due[usize::from(publisher)] += 1;
        Ok(stamp)
    }

    fn switch_publisher(&mut self, stamp: Stamp) -> Result<(), Fault> {
        let Stamp { publisher, route, sequence } = stamp;
        let due = *self.due.get(usize::from(publisher)).ok_or(Fault::DamagedStamp)?;
        if route != self.route {
            Err(Fault::Misrouted { route, queue: self.route })
        } else if sequence < due {
            Err(Fault::Duplicate { publisher, sequence })
        } else if sequence > due {
            Err(Fault::Skipped { publisher, due, got: sequence })
        } else {
            self.last_publisher = publisher;
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Delivers the (publisher, sequence) pairs to queue 0, each after `tamper` has had it.
    fn deliver(
        workload: &str,
        messages: &[(u16, u64)],
        tamper: impl Fn(&mut Vec<u8>),
    ) -> Result<(), Fault> {
        let workload = Workload::named(workload).unwrap();
        let bodies = Bodies::new(&workload);
        let mut checker = Checker::new(&workload, &bodies, 0);
        messages.iter().try_for_each(|&(publisher, sequence)| {
            let mut body = bodies.body(Stamp { publisher, route: 0, sequence });
            tamper(&mut body);
            checker.check(&body).map(drop)
        })
    }

    #[test]
    fn publishers_may_interleave() {
        assert_eq!(deliver("crowd", &[(9, 0), (0, 0), (0, 1), (9, 1), (3, 0)], |_| ()), Ok(()));
    }

    #[test]
    fn a_loss_is_caught() {
        let fault = Fault::Skipped { publisher: 0, due: 1, got: 2 };
        assert_eq!(deliver("small", &[(0, 0), (0, 2)], |_| ()), Err(fault));
    }

    #[test]
    fn a_duplicate_is_caught() {
        let fault = Fault::Duplicate { publisher: 1, sequence: 0 };
        assert_eq!(deliver("crowd", &[(1, 0), (2, 0), (1, 0)], |_| ()), Err(fault));
    }

    #[test]
    fn a_swap_is_caught() {
        let fault = Fault::Skipped { publisher: 4, due: 0, got: 1 };
        assert_eq!(deliver("crowd", &[(0, 0), (4, 1), (4, 0)], |_| ()), Err(fault));
    }

    #[test]
    fn every_flipped_bit_is_caught_as_damage() {
        for name in ["small", "crowd"] {
            let workload = Workload::named(name).unwrap();
            let bodies = Bodies::new(&workload);
            for bit in 0..workload.body_bytes * 8 {
                let mut body = bodies.body(Stamp { publisher: 0, route: 0, sequence: 0 });
                body[bit / 8] ^= 1 << (bit % 8);
                let fault = Checker::new(&workload, &bodies, 0).check(&body).unwrap_err();
                assert!(matches!(fault, Fault::DamagedStamp | Fault::DamagedFiller { .. }));
            }
        }
    }

    #[test]
    fn a_zeroed_body_is_caught() {
        assert_eq!(deliver("small", &[(0, 0)], |body| body.fill(0)), Err(Fault::DamagedStamp));
    }

    #[test]
    fn a_neighbours_filler_is_caught() {
        let first = Stamp { publisher: 0, route: 0, sequence: 0 }.to_bytes();
        let outcome = deliver("work", &[(0, 1)], |body| body[..16].copy_from_slice(&first));
        assert_eq!(outcome, Err(Fault::DamagedFiller { publisher: 0, sequence: 0 }));
    }

    #[test]
    fn a_wrong_size_is_caught() {
        for got in [0_u8, 15, 17] {
            let outcome = deliver("small", &[(0, 0)], |body| body.resize(got.into(), 0));
            assert_eq!(outcome, Err(Fault::WrongSize { sent: 16, got: got.into() }));
        }
    }

    #[test]
    fn an_unknown_publisher_or_another_queues_message_is_caught() {
        let forge = |publisher, route| {
            let stamp = Stamp { publisher, route, sequence: 0 }.to_bytes();
            deliver("spread", &[(0, 0)], |body| body[..16].copy_from_slice(&stamp))
        };
        assert_eq!(forge(1, 0), Err(Fault::DamagedStamp));
        assert_eq!(forge(0, 7), Err(Fault::Misrouted { route: 7, queue: 0 }));
    }
}
