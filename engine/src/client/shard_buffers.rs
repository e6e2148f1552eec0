//! A client's requests for each shard: those that are being drafted, how far the shard has got with
//! those that were sent, and the publishing credit that they hold.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::sorted_map::SortedMap;
use crate::catalog::Catalog;
use crate::data::{Chunk, ChunkBuilder, Message, QueueKey};
use crate::ids::{ChannelId, SessionId};
use crate::limits::Limits;
use crate::routing::fan_out::{self, Copies, is_shared};
use crate::rpc::{
    Append, ChunkFlags, EventBatch, PublishSpan, QueueRequest, Request, RequestBatch, Settlement,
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
struct ShardBuffer {
    draft: Vec<Request>,
    /// Where the draft has messages that other queues get too.
    fanned_out: Vec<usize>,
    /// These batches go before the draft.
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

impl ShardBuffer {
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

#[derive(Debug)]
struct OpenChunk {
    builder: ChunkBuilder,
    flags: ChunkFlags,
    publishes: Vec<PublishSpan>,
    is_moved: bool,
}

/// A message that is being published.
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub message: &'a Message<'a>,
    /// The chunk that holds the message alone, if there is one.
    pub own: Option<&'a Chunk>,
    pub flags: ChunkFlags,
    /// The channel and the number of the publish, if the publisher must hear of a refusal.
    pub number: Option<(ChannelId, u64)>,
    /// An operator brings the message from another queue. A client never both moves and publishes.
    pub is_moved: bool,
}

impl Publication<'_> {
    #[inline]
    fn add_span(&self, index: u32, publishes: &mut Vec<PublishSpan>) {
        let Some((channel, number)) = self.number else { return };
        match publishes.last_mut() {
            Some(last)
                if (last.channel, last.messages.end) == (channel, index)
                    && last.first_publish + u64::from(index - last.messages.start) == number =>
            {
                last.messages.end += 1;
            }
            _ => publishes.push(PublishSpan {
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
        publication.add_span(self.builder.count(), &mut self.publishes);
        self.flags.has_expiring |= publication.flags.has_expiring;
        self.builder.push(publication.message);
    }

    fn finish(self) -> Append {
        Append {
            chunk: self.builder.finish(),
            flags: self.flags,
            publishes: self.publishes,
            is_moved: self.is_moved,
        }
    }
}

#[derive(Debug, Default)]
pub struct ShardBuffers {
    by_shard: SortedMap<ShardBuffer>,
    open: HashMap<QueueKey, OpenChunk>,
    /// How many chunks were open together last time. This and `unread_bytes` size new chunks.
    last_open_count: usize,
    /// What the protocol has received and not yet parsed.
    pub unread_bytes: usize,
    credit_used: usize,
    /// The copies of all the staged request batches that are under way.
    copy_bytes: usize,
}

/// A request batch, by its shard and number.
pub type Ticket = (u16, u64);

impl ShardBuffers {
    #[inline]
    pub fn credit_used(&self) -> usize {
        self.credit_used
    }

    pub fn shard_count(&self) -> usize {
        self.by_shard.len()
    }

    #[inline]
    fn buffer(&mut self, shard: u16) -> &mut ShardBuffer {
        self.by_shard.get_or_insert_with(shard, ShardBuffer::default)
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
        let mut append = Append {
            chunk,
            flags: publication.flags,
            publishes: Vec::new(),
            is_moved: publication.is_moved,
        };
        publication.add_span(0, &mut append.publishes);
        for &queue in queues {
            if let Some(open) = self.open.remove(&queue) {
                self.push_chunk(queue, open.finish());
            }
            self.credit_used += append.chunk.cost();
            if queues.len() > 1 {
                let buffer = self.buffer(queue.shard);
                buffer.fanned_out.push(buffer.draft.len());
            }
            self.push_chunk(queue, append.clone());
        }
    }

    fn start_chunk(&mut self, queue: QueueKey, publication: &Publication<'_>) {
        let likely_queues = self.last_open_count.max(self.open.len()).max(1);
        let capacity = publication.message.size() + self.unread_bytes / likely_queues;
        let builder = ChunkBuilder::with_capacity(capacity.min(Chunk::FULL_BYTES));
        let mut open = OpenChunk {
            builder,
            flags: publication.flags,
            publishes: Vec::new(),
            is_moved: publication.is_moved,
        };
        open.push(publication);
        self.credit_used += Chunk::OVERHEAD_BYTES;
        if let Some(full) = self.open.insert(queue, open) {
            self.push_chunk(queue, full.finish());
        }
    }

    fn push_chunk(&mut self, queue: QueueKey, append: Append) {
        let buffer = self.buffer(queue.shard);
        buffer.draft.push(Request::Queue(queue, QueueRequest::Append(append)));
        buffer.has_appends = true;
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
        self.buffer(shard).draft.push(request);
    }

    /// Adds a request whose order among publishes does not matter.
    pub fn tell(&mut self, queue: QueueKey, request: QueueRequest) {
        self.tell_shard(queue.shard, Request::Queue(queue, request));
    }

    pub fn tell_shard(&mut self, shard: u16, request: Request) {
        self.buffer(shard).draft.push(request);
    }

    /// Adds a settlement, as part of the previous one if it continues that.
    #[inline]
    pub fn settle(&mut self, queue: QueueKey, new: Settlement) {
        if let Some(Request::Queue(key, QueueRequest::Settle(last))) =
            self.buffer(queue.shard).draft.last_mut()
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
        for (_, buffer) in self.by_shard.iter_mut() {
            if buffer.done + 1 < buffer.draft_seq() || !buffer.draft.is_empty() {
                buffer.draft.push(Request::Flush { sync });
                buffer.is_awaited = true;
                buffer.barrier = buffer.draft_seq();
            }
        }
    }

    pub fn is_barrier_passed(&self) -> bool {
        self.by_shard.iter().all(|(_, buffer)| buffer.done >= buffer.barrier)
    }

    pub fn is_done(&self, (shard, seq): Ticket) -> bool {
        self.by_shard.get(shard).is_some_and(|buffer| buffer.done >= seq)
    }

    /// Notes how far a shard has got, and takes back the credit that it returns.
    pub fn advance(&mut self, batch: &EventBatch) {
        let buffer = self.by_shard.get_or_insert_with(batch.shard, ShardBuffer::default);
        buffer.done = batch.done;
        while buffer.under_way.front().is_some_and(|(seq, _)| *seq <= batch.done)
            && let Some((_, bytes)) = buffer.under_way.pop_front()
        {
            self.copy_bytes -= bytes;
        }
        self.credit_used = self.credit_used.saturating_sub(batch.credit);
    }

    /// Stages the drafts that have a fan-out, if together they could cause too many copies at once.
    pub fn stage_fan_out(&mut self, limits: &Limits, catalog: &Catalog) {
        let limit_bytes = fan_out::limit_bytes(limits);
        if self.credit_used <= limit_bytes {
            return;
        }
        self.seal_chunks();
        for (_, buffer) in
            self.by_shard.iter_mut().filter(|(_, buffer)| !buffer.fanned_out.is_empty())
        {
            buffer.stage(limit_bytes, catalog);
        }
    }

    /// Puts acks ahead of the staged publishes, for when those wait for the disk alarm: it may take
    /// these very acks to end it. The later request batches are renumbered, in `tickets` too.
    pub fn let_acks_overtake(&mut self, tickets: &mut [&mut Ticket]) {
        for (shard, buffer) in
            self.by_shard.iter_mut().filter(|(_, buffer)| !buffer.staged.is_empty())
        {
            let requests = buffer.take_overtaking();
            if requests.is_empty() {
                continue;
            }
            buffer.staged.push_front(Staged { requests, copy_bytes: 0 });
            buffer.barrier += u64::from(buffer.barrier > buffer.sent);
            for (_, seq) in tickets.iter_mut().filter(|ticket| ticket.0 == shard) {
                *seq += u64::from(*seq > buffer.sent);
            }
        }
    }

    /// Gives up the publishes that are staged. None of them has been confirmed.
    pub fn drop_staged_publishes(&mut self) {
        for staged in self.by_shard.iter_mut().flat_map(|(_, buffer)| &mut buffer.staged) {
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
        for (shard, buffer) in self.by_shard.iter_mut() {
            buffer.fanned_out.clear();
            if std::mem::take(&mut buffer.has_appends) && confirming {
                tickets.push((shard, buffer.draft_seq() - u64::from(buffer.draft.is_empty())));
                buffer.is_awaited = true;
            }
            while buffer.staged.front().is_some_and(|next| next.may_go(self.copy_bytes, copy_limit))
                && let Some(staged) = buffer.staged.pop_front()
            {
                buffer.sent += 1;
                buffer.under_way.push_back((buffer.sent, staged.copy_bytes));
                self.copy_bytes += staged.copy_bytes;
                send(
                    shard,
                    RequestBatch::new(session, buffer.sent, catalog_index, true, staged.requests),
                );
            }
            if buffer.staged.is_empty() && !buffer.draft.is_empty() {
                buffer.sent += 1;
                let awaited = std::mem::take(&mut buffer.is_awaited);
                let requests = std::mem::take(&mut buffer.draft);
                send(
                    shard,
                    RequestBatch::new(session, buffer.sent, catalog_index, awaited, requests),
                );
            }
        }
        tickets
    }

    /// The shards that have had a request from this session.
    pub fn shards_used(&self) -> impl Iterator<Item = u16> {
        self.by_shard.iter().filter(|(_, buffer)| buffer.sent > 0).map(|(shard, _)| shard)
    }
}
