//! Joins a session to its shards, through a tether for each that is not sure to stay.

use std::collections::BTreeMap;

use lebre_engine::client::{Failover, ResumeState};
use lebre_engine::ids::LeaderEpoch;
use lebre_engine::rpc::{EventBatch, RequestBatch};
use lebre_engine::seams::Location;

use super::Node;
use super::sessions::SessionInput;

#[derive(Default)]
pub struct ResumeStates(BTreeMap<u16, ResumeState>);

impl ResumeStates {
    #[inline]
    pub fn send(&mut self, node: &Node, shard: u16, mut request_batch: RequestBatch) {
        let session = request_batch.session;
        let location = node.transport.location(shard);
        let leader_epoch = match location {
            Location::Here => return node.transport.send(shard, request_batch),
            Location::Led(leader_epoch) => leader_epoch,
            Location::Lost => LeaderEpoch::default(),
        };
        let resume_state =
            self.0.entry(shard).or_insert_with(|| ResumeState::new(session, shard, leader_epoch));
        resume_state.send(&mut request_batch);
        if location == Location::Lost {
            node.sessions.send(session, SessionInput::Moved(None));
        } else {
            node.transport.send(shard, request_batch);
        }
    }

    #[inline]
    pub fn hear(&mut self, mut report: EventBatch) -> EventBatch {
        if let Some(resume_state) = self.0.get_mut(&report.shard) {
            resume_state.hear(&mut report);
        }
        report
    }

    /// Follows the shards that have moved, and returns what the session must hear of them.
    pub fn follow(&mut self, node: &Node) -> Vec<EventBatch> {
        let follow =
            |(&shard, resume_state): (&u16, &mut ResumeState)| match node.transport.location(shard)
            {
                Location::Led(leader_epoch) if leader_epoch != resume_state.leader_epoch() => {
                    let Failover { report, resume, resends } = resume_state.reattach(leader_epoch);
                    node.transport.attach(shard, resume);
                    for request_batch in resends {
                        node.transport.send(shard, request_batch);
                    }
                    Some(report)
                }
                Location::Lost => Some(resume_state.lose()),
                _ => None,
            };
        self.0.iter_mut().filter_map(follow).collect()
    }
}
