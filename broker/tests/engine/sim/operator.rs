//! What an operator does: change the catalog, and ask shards directly.

use lebre_broker::catalog::{ApplyTo, Change, Policy, PolicyKind};
use lebre_broker::handoff::{
    Answer, ChannelId, Handoff, Notice, QueueRequest, Request, SHARDS, SessionId,
};
use lebre_broker::seams::{Committer, Reach};
use lebre_broker::status::QueueStatus;
use lebre_codec::TableBuilder;

use super::Sim;
use super::committer::as_owner;

pub const CLAIMANT: ChannelId = ChannelId { number: 1, generation: 0 };
const SESSION: SessionId = SessionId(1 << 30);

#[derive(Default)]
pub struct Line {
    sent: [u64; SHARDS as usize],
    pub notices: Vec<Notice>,
}

impl Sim {
    pub fn change(&mut self, change: Change) {
        self.committer.commit(as_owner(change), Box::new(|verdict| _ = verdict.unwrap()));
        self.run();
    }

    /// Replaces the one policy, which is for every queue.
    pub fn set_policy(&mut self, definition: TableBuilder) {
        let (kind, name, definition) = (PolicyKind::User, "p".into(), definition.into_bytes());
        self.change(if definition.is_empty() {
            Change::DeletePolicy(kind, name)
        } else {
            let (pattern, definition) = ("".into(), definition.into());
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
        let sent = &mut self.line.sent[usize::from(shard)];
        *sent += 1;
        let (seq, catalog_index) = (*sent, self.committer.latest().index());
        self.reach.send(shard, Handoff::new(SESSION, seq, catalog_index, true, vec![request]));
        self.run();
        assert!(self.line.notices.len() <= 1, "{:?}", self.line.notices);
        self.line.notices.pop().map(|notice| match notice {
            Notice::Answer(answer) => answer,
            other => panic!("an operator was told {other:?}"),
        })
    }
}
