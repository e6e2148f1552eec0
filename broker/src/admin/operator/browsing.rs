//! Reading a queue, a stream or a delayed exchange without changing it.

use lebre_engine::Error;
use lebre_engine::data::records::QueueKind;
use lebre_engine::data::{Chunk, Message, Timeline};
use lebre_engine::rpc::delayed::{self, DelayedRequest, MessageId};
use lebre_engine::rpc::{Answer, QueueRequest, Span};

use super::pages::{Item, Part, delayed_items, ids_of, lane_items, seqs_of};
use super::{
    Action, BrowsedMessage, MAX_ANSWER_BYTES, MAX_ANSWER_MESSAGES, MessageState, Operator, Source,
};
use crate::admin::client::OperatorClient;
use crate::admin::queue_stats::QueueStats;

/// One call looks through no more than this many pages.
const MAX_PAGES: usize = 1024;

/// Ready and unacked messages come by priority, and then oldest first. Dead letters follow, and
/// then delayed messages in order of their due time.
#[derive(Clone, Copy)]
pub struct Browse<F> {
    /// The id to start at.
    pub from: Option<MessageId>,
    /// How many of those that pass the filter to leave out.
    pub skip: u64,
    pub count: usize,
    /// Without one, messages in every state are shown.
    pub state: Option<MessageState>,
    pub filter: F,
}

#[derive(Debug, Default)]
pub struct Browsed {
    pub items: Vec<BrowsedMessage>,
    pub skipped: u64,
    /// Where to go on, unless the end was reached.
    pub next: Option<MessageId>,
    bytes: usize,
}

impl Browsed {
    /// Takes what `browse` wants of a page. Sets `next` if there is no room for it.
    fn take_from<'a>(
        &mut self,
        items: impl Iterator<Item = Item<'a>>,
        kind: QueueKind,
        timeline: &Timeline,
        browse: &Browse<impl Fn(&Message<'_>) -> bool>,
    ) {
        for Item { id, message, enqueued_at, due_at, redelivered, is_held, .. } in items {
            let state = match Part::of(id).state(kind) {
                MessageState::Ready if is_held => MessageState::Unacked,
                state => state,
            };
            if browse.state.is_some_and(|wanted| wanted != state) || !(browse.filter)(&message) {
                continue;
            }
            if self.skipped < browse.skip {
                self.skipped += 1;
            } else if self.items.len() >= browse.count.min(MAX_ANSWER_MESSAGES)
                || self.bytes >= MAX_ANSWER_BYTES
            {
                self.next = Some(id);
                return;
            } else {
                self.bytes += message.size();
                self.items.push(BrowsedMessage {
                    id,
                    state,
                    enqueued_at: Some(timeline.wall_time(enqueued_at)),
                    due_at: due_at.map(|time| timeline.wall_time(time)),
                    redelivered,
                    remaining: 0,
                    chunk: Chunk::of(&message),
                });
            }
        }
    }
}

impl Operator {
    pub async fn browse(
        &self,
        source: Source,
        browse: Browse<impl Fn(&Message<'_>) -> bool>,
    ) -> Result<Browsed, Error> {
        let queue = self.find(Action::Look, source)?;
        let mut client = OperatorClient::open(&self.node);
        let mut browsed = Browsed::default();
        let mut pages = 0;
        let is_wanted = |state| match browse.state {
            Some(MessageState::Unacked) => state == MessageState::Ready,
            wanted => wanted.is_none_or(|wanted| wanted == state),
        };
        let (parts, timeline) = self.parts(&mut client, &queue, is_wanted).await?;
        for mut ids in parts {
            let part = Part::of(ids.start);
            match browse.from {
                Some(from) if Part::of(from) > part => continue,
                Some(from) if Part::of(from) == part => ids.start = ids.start.max(from),
                _ => {}
            }
            let mut is_aligned = false;
            while !ids.is_empty() {
                pages += 1;
                // The schedule's first page is always asked for, because most schedules are empty
                // and `next` should then be absent.
                let has_enough = browsed.items.len() >= browse.count && ids != delayed::IDS;
                if pages > MAX_PAGES || (has_enough && pages > 2) {
                    return Ok(Browsed { next: Some(ids.start), ..browsed });
                }
                let request = match part {
                    Part::Schedule => QueueRequest::Delayed(DelayedRequest::Browse(ids.start)),
                    _ => QueueRequest::Browse(Span { range: seqs_of(&ids), is_aligned }),
                };
                match client.ask(queue.key, request).await? {
                    Answer::Page(page) => {
                        browsed.take_from(lane_items(&page), queue.kind, &timeline, &browse);
                        is_aligned = page.rest.is_aligned;
                        ids = ids_of(page.rest.range);
                    }
                    Answer::Delayed(page) => {
                        let items = delayed_items(&page).filter(|item| ids.contains(&item.id));
                        browsed.take_from(items, queue.kind, &timeline, &browse);
                        ids.start = page.next.unwrap_or(ids.end);
                    }
                    _ => return Err(self.gone(&queue.source)),
                }
                if browsed.next.is_some() {
                    return Ok(browsed);
                }
            }
        }
        Ok(browsed)
    }

    pub(super) async fn peek(
        &self,
        queue: &str,
        count: usize,
    ) -> Result<Vec<BrowsedMessage>, Error> {
        let filter = |_: &Message<'_>| true;
        let source = Source::Queue(queue.into());
        let state = Some(MessageState::Ready);
        let mut browse = Browse { from: None, skip: 0, count, state, filter };
        let mut items = loop {
            match self.browse(source.clone(), browse).await? {
                Browsed { items, next: next @ Some(_), .. } if items.is_empty() && count > 0 => {
                    browse.from = next;
                }
                browsed => break browsed.items,
            }
        };
        let key = self.find(Action::Look, source)?.key;
        let ready = QueueStats::of(&self.node, Some(&[key]))
            .await
            .get(&key)
            .map_or(0, |status| status.ready.count);
        for (before, item) in (1..).zip(&mut items) {
            item.remaining = ready.saturating_sub(before);
        }
        Ok(items)
    }
}
