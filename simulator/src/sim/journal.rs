//! A journal in memory.
//!
//! Writing a batch, completing it and serving a read are separate steps, so each may come any
//! time after the last. A crash keeps what was synced and a random prefix of the rest, cut between
//! whole queue updates, and never any scratch.

use std::collections::VecDeque;
use std::ops::Range;

use lebre_engine::data::records::CatalogWrite;
use lebre_engine::data::{Batch, Loaded, QueueUpdate, Read, Write};
use lebre_engine::seams::{Journal, Reply};
use rand::Rng;
use rand::rngs::StdRng;

use super::image::Image;
use super::mailbox::Mailbox;

#[derive(Default)]
pub struct MemoryJournal {
    /// Nothing is written or completed meanwhile.
    pub is_stalled: bool,
    pub reads_are_stalled: bool,
    /// It completes batches without the sync that they ask for.
    pub lies: bool,
    submitted: Mailbox<(Batch, Reply<()>)>,
    written: Mailbox<Written>,
    reads: Mailbox<(Read, Reply<Loaded>)>,
    current: Image,
    synced: Image,
    unsynced: VecDeque<Entry>,
    entries_synced: usize,
}

struct Written {
    /// How many entries must have been synced before it completes.
    needs_entries: usize,
    reply: Reply<()>,
}

enum Entry {
    Catalog(Vec<CatalogWrite>),
    Queue(QueueUpdate),
}

impl Journal for MemoryJournal {
    fn append(&self, batch: Batch, reply: Reply<()>) {
        self.submitted.push((batch, reply));
    }

    fn read(&self, read: Read, reply: Reply<Loaded>) {
        self.reads.push((read, reply));
    }
}

impl MemoryJournal {
    pub fn holding(image: Image) -> Self {
        Self { current: image.clone(), synced: image, ..Self::default() }
    }

    pub fn image(&self) -> &Image {
        &self.current
    }

    /// The chunks that wait to be written.
    pub fn waiting_bytes(&self) -> usize {
        let batches = self.submitted.items();
        let writes =
            batches.iter().flat_map(|(batch, _)| &batch.queues).flat_map(|update| &update.writes);
        writes
            .map(|write| if let Write::PutChunk { chunk, .. } = write { chunk.size() } else { 0 })
            .sum()
    }

    pub fn can_write(&self) -> bool {
        !self.is_stalled && self.submitted.has_mail()
    }

    pub fn write(&mut self) {
        let (batch, reply) = self.submitted.pop().unwrap();
        if !batch.catalog.is_empty() {
            self.current.write_catalog(&batch.catalog);
            self.unsynced.push_back(Entry::Catalog(batch.catalog));
        }
        for update in batch.queues {
            self.current.write_queue(&update);
            self.current.check(update.queue);
            self.unsynced.push_back(Entry::Queue(update));
        }
        let syncs = batch.sync && !self.lies;
        let needs_entries = if syncs { self.entries_synced + self.unsynced.len() } else { 0 };
        self.written.push(Written { needs_entries, reply });
    }

    pub fn can_complete(&self) -> bool {
        !self.is_stalled && self.written.has_mail()
    }

    pub fn complete(&mut self) {
        let Written { needs_entries, reply } = self.written.pop().unwrap();
        self.sync(needs_entries.saturating_sub(self.entries_synced));
        reply(());
    }

    pub fn can_read(&self) -> bool {
        !self.reads_are_stalled && self.reads.has_mail()
    }

    pub fn serve_read(&mut self, rng: &mut StdRng) {
        let mut reads = self.reads.items();
        let index = rng.random_range(0..reads.len());
        let (read, reply) = reads.remove(index).unwrap();
        reply(self.current.read(&read));
    }

    /// Writes all that was submitted, and serves every read.
    pub fn catch_up(&mut self, rng: &mut StdRng) {
        while self.submitted.has_mail() {
            self.write();
        }
        while self.can_read() {
            self.serve_read(rng);
        }
    }

    pub fn drop_shards(&mut self, shards: &Range<u16>) {
        self.current.queues.retain(|key, _| !shards.contains(&key.shard));
    }

    pub fn sync_all(&mut self) {
        self.sync(self.unsynced.len());
    }

    fn sync(&mut self, count: usize) {
        self.entries_synced += count;
        for entry in self.unsynced.drain(..count) {
            match entry {
                Entry::Catalog(writes) => self.synced.write_catalog(&writes),
                Entry::Queue(update) => self.synced.write_queue(&update),
            }
        }
    }

    /// What is found after a power cut.
    pub fn crash(&mut self, rng: &mut StdRng) -> Image {
        if rng.random() {
            self.sync(rng.random_range(0..=self.unsynced.len()));
        }
        self.synced.drop_scratch();
        self.synced.clone()
    }
}
