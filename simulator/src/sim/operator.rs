//! What an operator does: change the catalog, and ask shards directly.

use std::collections::BTreeMap;

use lebre_codec::TableBuilder;
use lebre_engine::catalog::{ApplyTo, Change, Policy, PolicyKind};
use lebre_engine::client::ResumeStates;
use lebre_engine::ids::ChannelId;
use lebre_engine::rpc::{Answer, EventBatch, QueueRequest, Request, RequestBatch, ShardEvent};
use lebre_engine::seams::{Committer, Transport};
use lebre_engine::status::QueueStatus;

use super::Sim;
use super::committer::as_owner;

pub const CLAIMANT: ChannelId = ChannelId { number: 1, generation: 0 };
const SERIAL: u64 = 1 << 30;

#[derive(Default)]
pub struct OperatorSession {
    sent: BTreeMap<u16, u64>,
    resume_states: ResumeStates,
    events: Vec<ShardEvent>,
}

impl OperatorSession {
    pub fn hear(&mut self, mut batch: EventBatch) {
        self.resume_states.observe(&mut batch);
        self.events.extend(batch.events);
    }

    pub fn follow(&mut self, transport: &dyn Transport) {
        self.events.extend(
            self.resume_states.follow(transport).into_iter().flat_map(|batch| batch.events),
        );
    }
}

impl Sim {
    pub fn change(&mut self, change: Change) {
        self.committer.commit(as_owner(change), Box::new(|outcome| _ = outcome.unwrap()));
        self.run();
    }

    /// Replaces the one policy, which is for every queue.
    pub fn set_policy(&mut self, definition: TableBuilder) {
        let kind = PolicyKind::User;
        let name = "p".into();
        let definition = definition.into_bytes();
        self.change(if definition.is_empty() {
            Change::DeletePolicy(kind, name)
        } else {
            let pattern = "".into();
            let definition = definition.into();
            Change::PutPolicy(Policy {
                kind,
                name,
                pattern,
                apply_to: ApplyTo::Queues,
                priority: 0,
                definition,
            })
        });
    }

    /// Returns the answer, if the request is a question.
    pub fn operate(&mut self, queue: &str, request: QueueRequest) -> Option<Answer> {
        let key = self.key_of(queue).unwrap();
        self.hand_off(key.shard, Request::Queue(key, request))
    }

    pub fn status(&mut self, queue: &str) -> QueueStatus {
        let key = self.key_of(queue).unwrap();
        let Some(Answer::QueueStats(found)) =
            self.hand_off(key.shard, Request::QueueStats(Some(vec![key])))
        else {
            panic!("the query was not answered");
        };
        found.first().map(|(_, status)| *status).unwrap_or_default()
    }

    fn hand_off(&mut self, shard: u16, request: Request) -> Option<Answer> {
        self.send_as_operator(shard, request);
        self.run();
        self.take_answer()
    }

    /// Does not wait.
    pub fn send_as_operator(&mut self, shard: u16, request: Request) {
        let session = self.lasting_lease().session(SERIAL);
        let seq = *self.operator.sent.entry(shard).and_modify(|seq| *seq += 1).or_insert(1);
        let index = self.committer.latest().index();
        let request_batch = RequestBatch::new(session, seq, index, true, vec![request]);
        match self.cluster.nodes.first() {
            Some(node) => self.operator.resume_states.send(node, shard, request_batch),
            None => self.transport.send(shard, request_batch),
        }
        self.post();
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        assert!(self.operator.events.len() <= 1, "{:?}", self.operator.events);
        self.operator.events.pop().map(|event| match event {
            ShardEvent::Answer(answer) => answer,
            other => panic!("an operator was told {other:?}"),
        })
    }

    pub(super) fn close_operator(&mut self) {
        let node = &self.cluster.nodes[0];
        let operator = std::mem::take(&mut self.operator);
        operator
            .sent
            .into_keys()
            .for_each(|shard| node.detach(shard, node.lease_id.session(SERIAL)));
        self.post();
    }
}
