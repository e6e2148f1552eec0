//! Reading a queue or a stream without changing it.

use std::ops::Range;

use lebre_store::{Chunk, Lane, Message, QueueKey, Seq};

use super::{Deed, MAX_ANSWER_BYTES, MAX_ANSWER_MESSAGES, Operator, Sighting};
use crate::excerpt::{Excerpt, Span};
use crate::fault::Fault;
use crate::handoff::{Answer, QueueRequest};
use crate::node::line::Line;

/// One call looks through no more than this many pages.
const MAX_PAGES: usize = 1024;

/// Messages come by priority, and then oldest first.
#[derive(Clone, Copy)]
pub struct Browse<F> {
    /// The id to start at.
    pub from: Option<Seq>,
    /// How many of those that pass the filter to leave out.
    pub skip: u64,
    pub count: usize,
    pub includes_held: bool,
    pub filter: F,
}

#[derive(Debug, Default)]
pub struct Browsed {
    pub items: Vec<Sighting>,
    pub skipped: u64,
    /// Where to go on, unless the end was reached.
    pub next: Option<Seq>,
    bytes: usize,
}

impl Browsed {
    /// Takes what `browse` wants of an excerpt. Sets `next` if there is no room for it.
    fn sift(&mut self, excerpt: &Excerpt, browse: &Browse<impl Fn(&Message<'_>) -> bool>) {
        let all = excerpt.range().zip(excerpt.messages.messages());
        for (id, message) in all.filter(|(_, message)| (browse.filter)(message)) {
            if self.skipped < browse.skip {
                self.skipped += 1;
            } else if self.items.len() >= browse.count.min(MAX_ANSWER_MESSAGES)
                || self.bytes >= MAX_ANSWER_BYTES
            {
                self.next = Some(id);
                return;
            } else {
                self.bytes += message.size();
                let Excerpt { redelivered, is_held, enqueued_at, .. } = *excerpt;
                let (enqueued_at, chunk) = (Some(enqueued_at), Chunk::of(&message));
                self.items.push(Sighting {
                    id,
                    enqueued_at,
                    redelivered,
                    is_held,
                    remaining: 0,
                    chunk,
                });
            }
        }
    }
}

impl Operator {
    /// The lanes that a queue has now, in order of service.
    pub(super) async fn extent(
        &self,
        line: &mut Line,
        queue: &str,
        key: QueueKey,
    ) -> Result<Vec<Range<Seq>>, Fault> {
        match line.ask(key, QueueRequest::Extent).await? {
            Answer::Extent(lanes) => Ok(lanes),
            _ => Err(self.gone(queue)),
        }
    }

    pub async fn browse(
        &self,
        queue: &str,
        browse: Browse<impl Fn(&Message<'_>) -> bool>,
    ) -> Result<Browsed, Fault> {
        let key = self.queue_for(Deed::Look, queue)?;
        let (mut line, mut browsed, mut pages) = (Line::open(&self.node), Browsed::default(), 0);
        for mut range in self.extent(&mut line, queue, key).await? {
            match browse.from.map(|from| (from, Lane::of(from).cmp(&Lane::of(range.start)))) {
                Some((_, std::cmp::Ordering::Less)) => continue,
                Some((from, std::cmp::Ordering::Equal)) => range.start = range.start.max(from),
                _ => {}
            }
            let mut span = Span { range, is_aligned: false };
            while !span.range.is_empty() {
                pages += 1;
                // Its items are all there, or it has searched for long enough.
                if pages > MAX_PAGES || (browsed.items.len() >= browse.count && pages > 2) {
                    return Ok(Browsed { next: Some(span.range.start), ..browsed });
                }
                let Answer::Page(page) = line.ask(key, QueueRequest::Browse(span)).await? else {
                    return Err(self.gone(queue));
                };
                for excerpt in page.excerpts.iter().filter(|it| browse.includes_held || !it.is_held)
                {
                    browsed.sift(excerpt, &browse);
                    if browsed.next.is_some() {
                        return Ok(browsed);
                    }
                }
                span = page.rest;
            }
        }
        Ok(browsed)
    }

    pub(super) async fn peek(&self, queue: &str, count: usize) -> Result<Vec<Sighting>, Fault> {
        let filter = |_: &Message<'_>| true;
        let mut browse = Browse { from: None, skip: 0, count, includes_held: false, filter };
        let mut items = loop {
            match self.browse(queue, browse).await? {
                Browsed { items, next: next @ Some(_), .. } if items.is_empty() && count > 0 => {
                    browse.from = next;
                }
                browsed => break browsed.items,
            }
        };
        let key = self.queue_for(Deed::Look, queue)?;
        let ready =
            self.node.queue_statuses(Some(&[key])).await.get(&key).map_or(0, |it| it.ready.count);
        for (before, item) in (1..).zip(&mut items) {
            item.remaining = ready.saturating_sub(before);
        }
        Ok(items)
    }
}
