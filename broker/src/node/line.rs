//! A session with the shards that has no client behind it. It goes through the same seam as a
//! connection, so it works wherever a shard is.

use std::sync::Arc;

use lebre_store::QueueKey;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Node;
use super::sessions::{Kind, SessionEvent};
use crate::fault::Fault;
use crate::handoff::{
    Answer, ChannelId, Handoff, Notice, QueueRequest, Request, SHARDS, SessionId,
};

pub const CHANNEL: ChannelId = ChannelId { number: 1, generation: 0 };

/// When it is dropped, what it holds is requeued.
pub struct Line {
    node: Arc<Node>,
    session: SessionId,
    mailbox: UnboundedReceiver<SessionEvent>,
    sent: [u64; SHARDS as usize],
}

impl Line {
    pub fn open(node: &Arc<Node>) -> Self {
        let (session, mailbox) = node.sessions.open(Kind::Operator);
        Self { node: node.clone(), session, mailbox, sent: Default::default() }
    }

    /// The last request must be a question, and no other may be. Returns its answer once the
    /// hand-off is done, with the notices that came before it.
    pub async fn call(
        &mut self,
        shard: u16,
        requests: Vec<Request>,
    ) -> Result<(Answer, Vec<Notice>), Fault> {
        let sent = &mut self.sent[usize::from(shard % SHARDS)];
        *sent += 1;
        let (session, seq, catalog_index) =
            (self.session, *sent, self.node.catalog.borrow().index());
        self.node
            .reach
            .send(shard, Handoff { session, seq, catalog_index, awaited: true, requests });
        let (mut answer, mut notices) = (None, Vec::new());
        loop {
            let event = self.node.stopping.run_until_cancelled(self.mailbox.recv()).await;
            let SessionEvent::Report(report) = event.flatten().ok_or_else(Fault::stopping)? else {
                continue;
            };
            for notice in report.notices {
                match notice {
                    Notice::Answer(it) => answer = Some(it),
                    other => notices.push(other),
                }
            }
            if let Some(answer) = answer.take_if(|_| report.shard == shard && report.done >= seq) {
                return Ok((answer, notices));
            }
        }
    }

    pub async fn ask(&mut self, queue: QueueKey, question: QueueRequest) -> Result<Answer, Fault> {
        Ok(self.call(queue.shard, vec![Request::Queue(queue, question)]).await?.0)
    }

    /// Waits for requests that have no answer, and for their writes.
    pub async fn tell(
        &mut self,
        queue: QueueKey,
        requests: Vec<QueueRequest>,
        sync: bool,
    ) -> Result<(), Fault> {
        let requests = requests.into_iter().map(|request| Request::Queue(queue, request));
        let end = [Request::Flush { sync }, Request::Survey(Some(Vec::new()))];
        self.call(queue.shard, requests.chain(end).collect()).await.map(drop)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.node.sessions.close(self.session);
        for (shard, _) in (0..).zip(self.sent).filter(|(_, sent)| *sent > 0) {
            self.node.reach.detach(shard, self.session);
        }
    }
}
