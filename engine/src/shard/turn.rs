//! The end of a turn: queues do what they can, and all that follows from it goes out.

use std::mem::take;

use super::log::Asker;
use super::{Effects, Moment, Services, Shard, Watermark};
use crate::catalog::QueueEntry;
use crate::data::{Read, State, Write};
use crate::turn::{Discards, Phase, ReadAhead, Turn, Work};

impl Shard {
    /// Acts on all the events since the last turn at once.
    pub fn finish_turn(&mut self, memory_budget: usize, moment: Moment<'_>, effects: &mut Effects) {
        if self.mirror.is_some() {
            self.take_over(moment);
        }
        self.queues.touch_due(moment.now);
        for key in self.services.sessions.take_answered(moment.now) {
            self.queues.touch(key);
        }
        self.resume_stalled(moment);
        let turn = &mut self.services.turn(moment);
        self.queues.for_each_touched(|_, tenant| tenant.machine.dispatch(turn));
        self.queues.evict_to_fit(memory_budget);
        self.collect_work(memory_budget, moment, effects);
        self.queues.end_turn();

        let Services { log, forwards, timekeeping, .. } = &mut self.services;
        timekeeping.collect(self.number, moment.now, log);
        if let Some(mirror) = &mut self.mirror {
            let watermark = Watermark { catalog_index: moment.catalog.index(), time: moment.now };
            mirror.collect(watermark, &mut effects.closed_queues, log);
        }
        effects.batch = log.submit();
        effects
            .closed_queues
            .extend(self.mirror.iter_mut().flat_map(|it| it.take_closed(log.committed())));
        effects.reads.extend(std::iter::from_fn(|| log.next_read()));
        let due = self.receipts.partition_point(|(position, _)| *position <= log.committed());
        effects.forwards.extend(self.receipts.drain(..due).map(|(_, receipt)| receipt));
        effects.forwards.append(forwards);
        effects.drops = self.drops.take();
        self.report(moment, effects);
    }

    fn resume_stalled(&mut self, moment: Moment<'_>) {
        for (session, stalled) in self.services.sessions.take_resumable() {
            for &(key, consumer) in &stalled {
                if let Some(tenant) = self.queues.touch(key) {
                    tenant.machine.resume((session, consumer));
                }
            }
            // The queue that filled the window stalled first. It goes after the others, so that
            // it cannot keep the window to itself.
            for &(key, _) in stalled.iter().filter(|(key, _)| *key != stalled[0].0) {
                if let Some(tenant) = self.queues.get(key) {
                    tenant.machine.dispatch(&mut self.services.turn(moment));
                }
            }
        }
    }

    fn collect_work(&mut self, memory_budget: usize, moment: Moment<'_>, effects: &mut Effects) {
        let services = &mut self.services;
        // When memory is short, what is read ahead would only be evicted again.
        let bytes = services.limits.queue_memory_bytes / 2;
        let read_ahead = if self.queues.memory() < memory_budget / 2 {
            ReadAhead { max_bytes: bytes.max(1), ahead_bytes: bytes }
        } else {
            ReadAhead { max_bytes: 1, ahead_bytes: 0 }
        };
        let mut vacant = Vec::new();
        let looked_up = self.lookups.oldest().unwrap_or(services.log.committed());
        self.queues.for_each_touched(|key, tenant| {
            let writes = take(&mut tenant.sources.writes);
            let reads = take(&mut tenant.reads);
            let mut work = Work { writes, reads, ..Work::default() };
            tenant.machine.collect(
                read_ahead,
                &mut Turn { looked_up, ..services.turn(moment) },
                &mut work,
            );
            if work.discards != Discards::default() {
                tenant.dropped.add(work.discards.dropped, &tenant.entry, &mut work.writes);
                let Discards { dropped, dead_lettered } = work.discards;
                let QueueEntry { record, settings, .. } = &*tenant.entry;
                self.drops.get_or_insert_default().add(
                    record.kind,
                    settings.is_at_least_once(),
                    dropped,
                    dead_lettered,
                );
            }
            if self.mirror.is_some()
                && tenant.machine.is_closed()
                && !std::mem::replace(&mut tenant.is_closure_stored, true)
            {
                work.writes.push(Write::PutState(State::Closed));
            }
            if !work.writes.is_empty() {
                tenant.written_at = services.log.open_position();
            }
            effects.is_batch_urgent |= work.sync && !tenant.machine.is_spilling(&services.limits);
            services.log.add(key, work.writes, work.sync);
            for (purpose, query) in work.reads {
                let asker = Asker::Queue(key, purpose);
                let read = Read { queue: key, query };
                services.log.request_read(tenant.written_at, asker, read);
            }
            tenant.yields_until.take_if(|until| *until <= moment.now);
            let wake_at = work.wake_at.filter(|_| services.phase != Phase::Gathering);
            tenant.wake_at = wake_at.into_iter().chain(tenant.yields_until).min();
            if !tenant.holds_back_publishers() {
                for (session, bytes) in tenant.withheld.drain(..) {
                    services.sessions.return_credit(session, bytes);
                }
            }
            if tenant.machine.is_closed()
                && !tenant.machine.is_forwarding()
                && !std::mem::replace(&mut tenant.removal_requested, true)
            {
                effects.closed_queues.push(key);
            }
            if services.phase == Phase::Complete {
                vacant.extend(tenant.dormant().map(|dormant| (key, dormant)));
            }
        });
        for (key, dormant) in vacant {
            self.queues.put_to_sleep(key, dormant);
        }
    }

    fn report(&mut self, moment: Moment<'_>, effects: &mut Effects) {
        let Services { sessions, log, limits, .. } = &mut self.services;
        let finished = sessions.finish_request_batches(|pending| {
            pending.position <= log.committed()
                && !pending.removals.iter().any(|&key| self.queues.contains(key))
        });
        for (session, key, bytes) in finished {
            let is_resting = moment.now < self.rest_until;
            if is_resting && self.queues.get(key).is_some_and(|it| it.machine.is_spilling(limits)) {
                self.queues.yield_until(key, self.rest_until);
            }
            match self.queues.get(key).filter(|tenant| tenant.holds_back_publishers()) {
                Some(tenant) => tenant.withheld.push((session, bytes)),
                None => sessions.return_credit(session, bytes),
            }
        }
        sessions.report(self.number, self.leader_epoch, &mut effects.event_batches);
    }
}
