//! Taking in what other queues' outboxes send.

use super::lookups::Known;
use super::{Moment, Shard};
use crate::rpc::{Forward, Transfer};
use crate::turn::{Arrival, Origin};

impl Shard {
    pub(super) fn transfer(&mut self, transfer: Transfer, known: &Known, moment: Moment<'_>) {
        let Transfer {
            source,
            target,
            batch_start,
            durable,
            is_at_least_once,
            chunks,
            seqs,
            catalog_index,
        } = transfer;
        // A late copy. The target may no longer know how much it has had from this source.
        if moment.catalog.queue(source).is_none() {
            return;
        }
        let mut next = seqs.last().map_or(0, |last| last + 1);
        if let Some(tenant) = self.queues.touch(target).filter(|it| !it.machine.is_closed()) {
            let mut rest = &seqs[..];
            let mut taken = Vec::new();
            for chunk in chunks {
                let own = rest.split_off(..chunk.count() as usize).unwrap_or_default();
                let Some((chunk, mut own)) = tenant.sources.only_new(source, chunk, own) else {
                    continue;
                };
                let arrival = Arrival {
                    chunk,
                    flags: None,
                    is_durable: durable,
                    origin: if is_at_least_once {
                        Origin::AtLeastOnceOutbox
                    } else {
                        Origin::Outbox
                    },
                    known_ids: known.get(&target),
                };
                let intake = tenant.accept(arrival, &mut self.services.turn(moment));
                let refused =
                    intake.refused.first().filter(|_| is_at_least_once).map(|it| it.start as usize);
                let left = own.split_off(refused.unwrap_or(own.len()));
                taken.append(&mut own);
                if let Some(&first_left) = left.first() {
                    next = first_left;
                    break;
                }
            }
            // In a cluster a source that is not stored never starts again, and so reuses no number.
            let store = (durable || self.mirror.is_some()) && tenant.entry.is_stored();
            tenant.sources.record(source, batch_start, &taken, store, moment.catalog);
        } else if is_at_least_once {
            // The source routes them anew once it sees that the target is gone.
            return;
        } else {
            self.count_deleted(seqs.len() as u64);
        }
        self.receipts.push_back((
            self.services.log.require(false),
            Forward::Receipt { source, target, next, catalog_index },
        ));
    }
}
