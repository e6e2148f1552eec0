//! What an operator does: change the catalog, and ask shards directly.

use std::collections::BTreeMap;

use lebre_broker::catalog::{ApplyTo, Change, Policy, PolicyKind};
use lebre_broker::handoff::{Answer, ChannelId, Handoff, Notice, QueueRequest, Report, Request};
use lebre_broker::seams::{Committer, Reach};
use lebre_broker::status::QueueStatus;
use lebre_codec::TableBuilder;

use super::Sim;
use super::committer::as_owner;
use super::tethers::Tethers;

pub const CLAIMANT: ChannelId = ChannelId { number: 1, generation: 0 };
const SERIAL: u64 = 1 << 30;

#[derive(Default)]
pub struct Line {
    sent: BTreeMap<u16, u64>,
    tethers: Tethers,
    notices: Vec<Notice>,
}

impl Line {
    pub fn hear(&mut self, report: Report) {
        self.notices.extend(self.tethers.hear(report).notices);
    }

    pub fn follow(&mut self, reach: &dyn Reach) {
        self.notices.extend(self.tethers.follow(reach).into_iter().flat_map(|it| it.notices));
    }
}

impl Sim {
    pub fn change(&mut self, change: Change) {
        self.committer.commit(as_owner(change), Box::new(|verdict| _ = verdict.unwrap()));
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
        let Some(Answer::Survey(found)) =
            self.hand_off(key.shard, Request::Survey(Some(vec![key])))
        else {
            panic!("the survey was not answered");
        };
        found.first().map(|(_, status)| *status).unwrap_or_default()
    }

    fn hand_off(&mut self, shard: u16, request: Request) -> Option<Answer> {
        self.send_on_line(shard, request);
        self.run();
        self.take_answer()
    }

    /// Does not wait.
    pub fn send_on_line(&mut self, shard: u16, request: Request) {
        let session = self.lasting_epoch().session(SERIAL);
        let seq = *self.line.sent.entry(shard).and_modify(|seq| *seq += 1).or_insert(1);
        let index = self.committer.latest().index();
        let handoff = Handoff::new(session, seq, index, true, vec![request]);
        match self.cluster.nodes.first() {
            Some(node) => self.line.tethers.send(node, shard, handoff),
            None => self.reach.send(shard, handoff),
        }
        self.post();
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        assert!(self.line.notices.len() <= 1, "{:?}", self.line.notices);
        self.line.notices.pop().map(|notice| match notice {
            Notice::Answer(answer) => answer,
            other => panic!("an operator was told {other:?}"),
        })
    }

    pub(super) fn close_line(&mut self) {
        let node = &self.cluster.nodes[0];
        let line = std::mem::take(&mut self.line);
        line.sent.into_keys().for_each(|shard| node.detach(shard, node.epoch.session(SERIAL)));
        self.post();
    }
}
