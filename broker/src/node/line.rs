//! A session with the shards that has no client behind it. It goes through the same seam as a
//! connection, so it works wherever a shard is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use lebre_engine::Error;
use lebre_engine::data::QueueKey;
use lebre_engine::ids::ChannelId;
use lebre_engine::rpc::{
    Answer, EventBatch, QueueRequest, Request, RequestBatch, ShardEvent, WindowUpdate,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Node;
use super::resume_states::ResumeStates;
use super::sessions::{Kind, SessionInput};

pub const CHANNEL: ChannelId = ChannelId { number: 1, generation: 0 };

/// It hears its shards in a task of its own, so that a failover never waits for its owner. When it
/// is dropped, what it holds is requeued.
pub struct Line {
    node: Arc<Node>,
    calls: UnboundedSender<(u16, Vec<Request>)>,
    reports: UnboundedReceiver<EventBatch>,
    sent: BTreeMap<u16, u64>,
}

/// Carries a line's requests and reports, until the line is dropped or no longer served.
async fn carry(
    node: Arc<Node>,
    mut calls: UnboundedReceiver<(u16, Vec<Request>)>,
    reports: UnboundedSender<EventBatch>,
) {
    let Some(lease_id) = node.service.lease_id(Instant::now()) else { return };
    let (session, mut mailbox) = node.sessions.open(Kind::Operator, lease_id);
    let mut resume_states = ResumeStates::default();
    let mut sent = BTreeMap::<u16, u64>::new();
    let ended = node.service.end_of(session);
    loop {
        let heard = tokio::select! {
            call = calls.recv() => {
                let Some((shard, requests)) = call else { break };
                let seq = next(&mut sent, shard);
                let index = node.catalog.borrow().index();
                resume_states.send(&node, shard, RequestBatch::new(session, seq, index, true, requests));
                continue;
            }
            Some(event) = mailbox.recv() => match event {
                SessionInput::EventBatch(report) => vec![resume_states.hear(report)],
                SessionInput::Moved(_witness) => resume_states.follow(&node),
                _ => continue,
            },
            () = ended.cancelled() => break,
            () = node.stopping() => break,
        };
        for report in heard {
            drop(reports.send(report));
        }
    }
    node.sessions.close(session);
    for shard in sent.into_keys() {
        node.transport.detach(shard, session);
    }
}

fn next(sent: &mut BTreeMap<u16, u64>, shard: u16) -> u64 {
    *sent.entry(shard).and_modify(|seq| *seq += 1).or_insert(1)
}

impl Line {
    pub fn open(node: &Arc<Node>) -> Self {
        let (calls, called) = unbounded_channel();
        let (reported, reports) = unbounded_channel();
        tokio::spawn(carry(node.clone(), called, reported));
        Self { node: node.clone(), calls, reports, sent: BTreeMap::new() }
    }

    /// The last request must be a question, and no other may be. Returns its answer once the
    /// request batch is done, with the notices that came before it.
    pub async fn call(
        &mut self,
        shard: u16,
        requests: Vec<Request>,
    ) -> Result<(Answer, Vec<ShardEvent>), Error> {
        let seq = next(&mut self.sent, shard);
        let _ = self.calls.send((shard, requests));
        let mut answer = None;
        let mut events = Vec::new();
        while let Some(report) = self.reports.recv().await {
            for event in report.events {
                match event {
                    ShardEvent::Answer(it) => answer = Some(it),
                    // An operator's answers have limits of their own.
                    ShardEvent::NeedsAllowance(_) => {
                        let update =
                            WindowUpdate { sent: 0, allowance: usize::MAX, is_full: false };
                        next(&mut self.sent, report.shard);
                        let _ = self.calls.send((report.shard, vec![Request::Window(update)]));
                    }
                    other => events.push(other),
                }
            }
            if let Some(answer) = answer.take_if(|_| report.shard == shard && report.done >= seq) {
                return Ok((answer, events));
            }
        }
        Err(if self.node.is_stopping() { Error::stopping() } else { Error::cut_off() })
    }

    pub async fn ask(&mut self, queue: QueueKey, question: QueueRequest) -> Result<Answer, Error> {
        Ok(self.call(queue.shard, vec![Request::Queue(queue, question)]).await?.0)
    }

    /// Waits for requests that have no answer, and for their writes.
    pub async fn tell(
        &mut self,
        queue: QueueKey,
        requests: Vec<QueueRequest>,
        sync: bool,
    ) -> Result<(), Error> {
        let requests = requests.into_iter().map(|request| Request::Queue(queue, request));
        let end = [Request::Flush { sync }, Request::QueueStats(Some(Vec::new()))];
        self.call(queue.shard, requests.chain(end).collect()).await.map(drop)
    }
}
