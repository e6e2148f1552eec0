//! Joins a session to its shards as the real driver does.

use std::collections::BTreeMap;

use lebre_engine::client::{Failover, ResumeState};
use lebre_engine::ids::LeaderEpoch;
use lebre_engine::rpc::{EventBatch, RequestBatch};
use lebre_engine::seams::{Location, Transport};

#[derive(Default)]
pub struct ResumeStates {
    all: BTreeMap<u16, ResumeState>,
    /// A shard may have moved or been lost since it last followed.
    pub must_follow: bool,
}

impl ResumeStates {
    pub fn send(&mut self, transport: &dyn Transport, shard: u16, mut request_batch: RequestBatch) {
        let session = request_batch.session;
        let location = transport.location(shard);
        let leader_epoch = match location {
            Location::Here => return transport.send(shard, request_batch),
            Location::Led(leader_epoch) => leader_epoch,
            Location::Lost => LeaderEpoch::default(),
        };
        let resume_state =
            self.all.entry(shard).or_insert_with(|| ResumeState::new(session, shard, leader_epoch));
        resume_state.send(&mut request_batch);
        if location == Location::Lost {
            self.must_follow = true;
        } else {
            transport.send(shard, request_batch);
        }
    }

    pub fn hear(&mut self, mut report: EventBatch) -> EventBatch {
        if let Some(resume_state) = self.all.get_mut(&report.shard) {
            resume_state.hear(&mut report);
        }
        report
    }

    pub fn follow(&mut self, transport: &dyn Transport) -> Vec<EventBatch> {
        self.must_follow = false;
        let follow =
            |(&shard, resume_state): (&u16, &mut ResumeState)| match transport.location(shard) {
                Location::Led(leader_epoch) if leader_epoch != resume_state.leader_epoch() => {
                    let Failover { report, resume, resends } = resume_state.reattach(leader_epoch);
                    transport.attach(shard, resume);
                    for request_batch in resends {
                        transport.send(shard, request_batch);
                    }
                    Some(report)
                }
                Location::Lost => Some(resume_state.lose()),
                _ => None,
            };
        self.all.iter_mut().filter_map(follow).collect()
    }
}
