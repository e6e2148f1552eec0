//! A stream's latest chunks, which the readers that keep up share instead of reading the disk.

use std::collections::VecDeque;

use crate::data::{Chunk, ChunkIndex, Seq};

#[derive(Debug)]
pub struct Cached {
    pub first: Seq,
    pub chunk: Chunk,
    pub index: ChunkIndex,
}

impl Cached {
    pub fn new(first: Seq, chunk: Chunk) -> Self {
        Self { first, index: chunk.index(), chunk }
    }

    pub fn end(&self) -> Seq {
        self.first + Seq::from(self.chunk.count())
    }
}

#[derive(Debug, Default)]
pub struct Cache {
    chunks: VecDeque<Cached>,
    memory: usize,
}

impl Cache {
    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn push(&mut self, first: Seq, chunk: Chunk) {
        debug_assert!(
            self.chunks.back().is_none_or(|last| last.end() <= first),
            "chunks are cached in order"
        );
        self.memory += chunk.cost();
        self.chunks.push_back(Cached::new(first, chunk));
    }

    /// The first chunk that ends after `offset`.
    pub fn at_or_after(&self, offset: Seq) -> Option<&Cached> {
        self.chunks.get(self.chunks.partition_point(|cached| cached.end() <= offset))
    }

    /// Drops the oldest chunks down to `max_bytes`, except those that are not committed yet.
    pub fn trim(&mut self, max_bytes: usize, committed_tail: Seq) {
        while self.memory > max_bytes
            && let Some(oldest) =
                self.chunks.front().filter(|cached| cached.end() <= committed_tail)
        {
            self.memory -= oldest.chunk.cost();
            self.chunks.pop_front();
        }
    }
}
