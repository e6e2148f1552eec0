//! A connection's side of its conversation with each shard: the request batches being drafted, how far
//! each shard has got, and the credit for publishing.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::catalog::Catalog;
use crate::data::{Chunk, ChunkBuilder, Message, QueueKey};
use crate::ids::{ChannelId, SessionId};
use crate::limits::Limits;
use crate::routing::fan_out::{self, Copies, is_shared};
use crate::rpc::{
    Append, ChunkFlags, EventBatch, QueueRequest, Receipt, Request, RequestBatch, Settlement,
};

/// A request batch with part of a wide fan-out, which waits until earlier parts are done.
#[derive(Debug)]
struct Staged {
    requests: Vec<Request>,
    copy_bytes: usize,
}

impl Staged {
    fn may_go(&self, bytes_under_way: usize, limit_bytes: Option<usize>) -> bool {
        let fits = |limit| bytes_under_way == 0 || bytes_under_way + self.copy_bytes <= limit;
        self.copy_bytes == 0 || limit_bytes.is_some_and(fits)
    }
}

#[derive(Debug, Default)]
struct Link {
    draft: Vec<Request>,
    /// Where the draft has messages that other queues get too.
    fanned_out: Vec<usize>,
    /// They go before the draft.
    staged: VecDeque<Staged>,
    /// The staged request batches that have been sent and are not done, with their copies' bytes.
    under_way: VecDeque<(u64, usize)>,
    has_appends: bool,
    is_awaited: bool,
    sent: u64,
    done: u64,
    /// The request batch that the current barrier waits for.
    barrier: u64,
}

impl Link {
    /// The number that the draft will have.
    fn draft_seq(&self) -> u64 {
        self.sent + self.staged.len() as u64 + 1
    }

    /// Takes out the acks and window updates that wait behind nothing but publishes.
    fn take_overtaking(&mut self) -> Vec<Request> {
        let may_overtake = |request: &Request| {
            matches!(request, Request::Window(_) | Request::Queue(_, QueueRequest::Settle(_)))
        };
        let is_barrier = |request: &Request| {
            !may_overtake(request) && !matches!(request, Request::Queue(_, QueueRequest::Append(_)))
        };
        let mut taken = Vec::new();
        let staged = self.staged.iter_mut().map(|staged| &mut staged.requests);
        for requests in staged.chain([&mut self.draft]) {
            let barrier = requests.iter().position(is_barrier);
            let end = barrier.unwrap_or(requests.len());
            taken.extend(requests.extract_if(..end, |request| may_overtake(request)));
            if barrier.is_some() {
                break;
            }
        }
        taken
    }

    /// Cuts the draft wherever its copies would pass `limit_bytes`.
    fn stage(&mut self, limit_bytes: usize, catalog: &Catalog) {
        let is_barrier = self.barrier == self.draft_seq();
        let mut requests = Vec::new();
        let mut copies = Copies::default();
        for (index, request) in std::mem::take(&mut self.draft).into_iter().enumerate() {
            if let Request::Queue(queue, QueueRequest::Append(Append { chunk, .. })) = &request
                && self.fanned_out.binary_search(&index).is_ok()
            {
                let cost = copies.cost(*queue, chunk, catalog);
                if cost > 0 && copies.bytes > 0 && copies.bytes + cost > limit_bytes {
                    let copy_bytes = std::mem::take(&mut copies).bytes;
                    let requests = std::mem::take(&mut requests);
                    self.staged.push_back(Staged { requests, copy_bytes });
                }
                copies.add(*queue, chunk, catalog);
            }
            requests.push(request);
        }
        if is_barrier {
            self.barrier = self.draft_seq();
        }
        self.staged.push_back(Staged { requests, copy_bytes: copies.bytes });
    }
}

/// The shards that a connection has used, in the order of their numbers. They are few.
#[derive(Debug, Default)]
struct ByShard(Vec<(u16, Link)>);

impl ByShard {
    #[inline]
    fn get(&mut self, shard: u16) -> &mut Link {
        let index = self.0.binary_search_by_key(&shard, |(own, _)| *own).unwrap_or_else(|index| {
            self.0.insert(index, (shard, Link::default()));
            index
        });
        &mut self.0[index].1
    }

    fn find(&self, shard: u16) -> Option<&Link> {
        self.iter().find(|(own, _)| *own == shard).map(|(_, link)| link)
    }

    fn iter(&self) -> impl Iterator<Item = (u16, &Link)> {
        self.0.iter().map(|(shard, link)| (*shard, link))
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut Link)> {
        self.0.iter_mut().map(|(shard, link)| (*shard, link))
    }
}

#[derive(Debug)]
struct OpenChunk {
    builder: ChunkBuilder,
    flags: ChunkFlags,
    receipts: Vec<Receipt>,
}

/// A message that is being published.
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub message: &'a Message<'a>,
    /// The chunk that holds it alone, if there is one.
    pub own: Option<&'a Chunk>,
    pub flags: ChunkFlags,
    /// Its channel and number, if the publisher must hear of a refusal.
    pub number: Option<(ChannelId, u64)>,
}

impl Publication<'_> {
    #[inline]
    fn add_receipt(&self, index: u32, receipts: &mut Vec<Receipt>) {
        let Some((channel, number)) = self.number else { return };
        match receipts.last_mut() {
            Some(last)
                if (last.channel, last.messages.end) == (channel, index)
                    && last.first_publish + u64::from(index - last.messages.start) == number =>
            {
                last.messages.end += 1;
            }
            _ => receipts.push(Receipt {
                messages: index..index + 1,
                channel,
                first_publish: number,
            }),
        }
    }
}

impl OpenChunk {
    #[inline(always)]
    fn push(&mut self, publication: &Publication<'_>) {
        publication.add_receipt(self.builder.count(), &mut self.receipts);
        self.flags.has_expiring |= publication.flags.has_expiring;
        self.builder.push(publication.message);
    }

    fn finish(self) -> Append {
        Append {
            chunk: self.builder.finish(),
            flags: self.flags,
            receipts: self.receipts,
            is_moved: false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Links {
    by_shard: ByShard,
    open: HashMap<QueueKey, OpenChunk>,
    /// How many chunks were open together last time. With `unread_bytes` it sizes new ones.
    last_open_count: usize,
    pub unread_bytes: usize,
    credit_used: usize,
    /// The copies of all the staged request batches that are under way.
    copy_bytes: usize,
}

/// A request batch, by its shard and number.
pub type Ticket = (u16, u64);

impl Links {
    #[inline]
    pub fn credit_used(&self) -> usize {
        self.credit_used
    }

    pub fn shard_count(&self) -> usize {
        self.by_shard.0.len()
    }

    #[inline]
    fn link(&mut self, shard: u16) -> &mut Link {
        self.by_shard.get(shard)
    }

    /// Adds a message to each queue.
    #[inline(always)]
    pub fn append(&mut self, queues: &[QueueKey], publication: &Publication<'_>) {
        let Publication { message, flags, .. } = *publication;
        if is_shared(message.size(), queues.len()) {
            return self.append_shared(queues, publication);
        }
        self.credit_used += message.size() * queues.len();
        for &queue in queues {
            match self.open.get_mut(&queue) {
                Some(open)
                    if open.flags.persistent == flags.persistent
                        && open.builder.has_room_for(message) =>
                {
                    open.push(publication);
                }
                _ => self.start_chunk(queue, publication),
            }
        }
    }

    fn append_shared(&mut self, queues: &[QueueKey], publication: &Publication<'_>) {
        let chunk = publication.own.cloned().unwrap_or_else(|| Chunk::of(publication.message));
        let mut append =
            Append { chunk, flags: publication.flags, receipts: Vec::new(), is_moved: false };
        publication.add_receipt(0, &mut append.receipts);
        for &queue in queues {
            if let Some(open) = self.open.remove(&queue) {
                self.push_chunk(queue, open.finish());
            }
            self.credit_used += append.chunk.cost();
            if queues.len() > 1 {
                let link = self.link(queue.shard);
                link.fanned_out.push(link.draft.len());
            }
            self.push_chunk(queue, append.clone());
        }
    }

    fn start_chunk(&mut self, queue: QueueKey, publication: &Publication<'_>) {
        let likely_queues = self.last_open_count.max(self.open.len()).max(1);
        let capacity = publication.message.size() + self.unread_bytes / likely_queues;
        let builder = ChunkBuilder::with_capacity(capacity.min(Chunk::FULL_BYTES));
        let mut open = OpenChunk { builder, flags: publication.flags, receipts: Vec::new() };
        open.push(publication);
        self.credit_used += Chunk::OVERHEAD_BYTES;
        if let Some(full) = self.open.insert(queue, open) {
            self.push_chunk(queue, full.finish());
        }
    }

    fn push_chunk(&mut self, queue: QueueKey, append: Append) {
        let link = self.link(queue.shard);
        link.draft.push(Request::Queue(queue, QueueRequest::Append(append)));
        link.has_appends = true;
    }

    fn seal_chunks(&mut self) {
        if self.open.is_empty() {
            return;
        }
        self.last_open_count = self.open.len();
        let mut open = std::mem::take(&mut self.open);
        for (queue, chunk) in open.drain() {
            self.push_chunk(queue, chunk.finish());
        }
        open.shrink_to(self.last_open_count * 2);
        self.open = open;
    }

    /// Adds a request that comes after all that has been published.
    pub fn request(&mut self, shard: u16, request: Request) {
        self.seal_chunks();
        self.link(shard).draft.push(request);
    }

    /// Adds a request whose order among publishes does not matter.
    pub fn tell(&mut self, queue: QueueKey, request: QueueRequest) {
        self.tell_shard(queue.shard, Request::Queue(queue, request));
    }

    pub fn tell_shard(&mut self, shard: u16, request: Request) {
        self.link(shard).draft.push(request);
    }

    /// Adds a settlement, as part of the previous one if it continues that.
    #[inline]
    pub fn settle(&mut self, queue: QueueKey, new: Settlement) {
        if let Some(Request::Queue(key, QueueRequest::Settle(last))) =
            self.link(queue.shard).draft.last_mut()
            && (*key, last.channel, last.consumer) == (queue, new.channel, new.consumer)
            && (last.messages.end, last.outcome) == (new.messages.start, new.outcome)
        {
            last.messages.end = new.messages.end;
        } else {
            self.tell(queue, QueueRequest::Settle(new));
        }
    }

    /// Starts waiting for all that has been asked so far, and for its writes.
    pub fn raise_barrier(&mut self, sync: bool) {
        self.seal_chunks();
        for (_, link) in self.by_shard.iter_mut() {
            if link.done + 1 < link.draft_seq() || !link.draft.is_empty() {
                link.draft.push(Request::Flush { sync });
                link.is_awaited = true;
                link.barrier = link.draft_seq();
            }
        }
    }

    pub fn is_barrier_passed(&self) -> bool {
        self.by_shard.iter().all(|(_, link)| link.done >= link.barrier)
    }

    pub fn is_done(&self, (shard, seq): Ticket) -> bool {
        self.by_shard.find(shard).is_some_and(|link| link.done >= seq)
    }

    pub fn reported(&mut self, report: &EventBatch) {
        let link = self.by_shard.get(report.shard);
        link.done = report.done;
        while link.under_way.front().is_some_and(|(seq, _)| *seq <= report.done)
            && let Some((_, bytes)) = link.under_way.pop_front()
        {
            self.copy_bytes -= bytes;
        }
        self.credit_used = self.credit_used.saturating_sub(report.credit);
    }

    /// Stages the drafts that have a fan-out, if together they could cause too many copies at once.
    pub fn stage_fan_out(&mut self, limits: &Limits, catalog: &Catalog) {
        let limit_bytes = fan_out::limit_bytes(limits);
        if self.credit_used <= limit_bytes {
            return;
        }
        self.seal_chunks();
        for (_, link) in self.by_shard.iter_mut().filter(|(_, link)| !link.fanned_out.is_empty()) {
            link.stage(limit_bytes, catalog);
        }
    }

    /// Puts acks ahead of the staged publishes, for when those wait for the disk alarm: it may take
    /// these very acks to end it. The later request batches are renumbered, in `tickets` too.
    pub fn let_acks_overtake(&mut self, tickets: &mut [&mut Ticket]) {
        for (shard, link) in self.by_shard.iter_mut().filter(|(_, link)| !link.staged.is_empty()) {
            let requests = link.take_overtaking();
            if requests.is_empty() {
                continue;
            }
            link.staged.push_front(Staged { requests, copy_bytes: 0 });
            link.barrier += u64::from(link.barrier > link.sent);
            for (_, seq) in tickets.iter_mut().filter(|ticket| ticket.0 == shard) {
                *seq += u64::from(*seq > link.sent);
            }
        }
    }

    /// Gives up the publishes that are staged. None of them has been confirmed.
    pub fn drop_staged_publishes(&mut self) {
        for staged in self.by_shard.iter_mut().flat_map(|(_, link)| &mut link.staged) {
            staged
                .requests
                .retain(|request| !matches!(request, Request::Queue(_, QueueRequest::Append(_))));
            staged.copy_bytes = 0;
        }
    }

    /// Sends the staged request batches that `copy_limit` allows, and the drafts that wait for none. If
    /// `confirming`, returns the last request batch of each shard that has new publishes.
    pub fn flush(
        &mut self,
        session: SessionId,
        catalog_index: u64,
        confirming: bool,
        copy_limit: Option<usize>,
        send: &mut impl FnMut(u16, RequestBatch),
    ) -> Vec<Ticket> {
        self.seal_chunks();
        let mut tickets = Vec::new();
        for (shard, link) in self.by_shard.iter_mut() {
            link.fanned_out.clear();
            if std::mem::take(&mut link.has_appends) && confirming {
                tickets.push((shard, link.draft_seq() - u64::from(link.draft.is_empty())));
                link.is_awaited = true;
            }
            while link.staged.front().is_some_and(|next| next.may_go(self.copy_bytes, copy_limit))
                && let Some(staged) = link.staged.pop_front()
            {
                link.sent += 1;
                link.under_way.push_back((link.sent, staged.copy_bytes));
                self.copy_bytes += staged.copy_bytes;
                send(
                    shard,
                    RequestBatch::new(session, link.sent, catalog_index, true, staged.requests),
                );
            }
            if link.staged.is_empty() && !link.draft.is_empty() {
                link.sent += 1;
                let awaited = std::mem::take(&mut link.is_awaited);
                let requests = std::mem::take(&mut link.draft);
                send(
                    shard,
                    RequestBatch::new(session, link.sent, catalog_index, awaited, requests),
                );
            }
        }
        tickets
    }

    /// The shards that know of this session.
    pub fn shards_used(&self) -> impl Iterator<Item = u16> {
        self.by_shard.iter().filter(|(_, link)| link.sent > 0).map(|(shard, _)| shard)
    }
}
