//! The way of replies from a cursor back to the gateways.

use crate::log::Log;
use crate::position::Work;
use crate::wire::{self, Replies, Reply};

/// A message of replies is sent once it has passed this size.
const BATCH_BYTES: usize = 1024 * 1024;

/// Gathers replies for their gateways. No method fails, since a replica must not be left midway.
pub struct ReplyBatcher<'a> {
    log: &'a Log,
    replica: &'a str,
    gathered: Option<(String, Replies)>,
    bytes: usize,
}

impl<'a> ReplyBatcher<'a> {
    pub fn new(log: &'a Log, replica: &'a str) -> Self {
        Self { log, replica, gathered: None, bytes: 0 }
    }

    pub async fn push(&mut self, work: &Work, request: usize, reply: Reply) {
        let follows = |replies: &Replies| {
            replies.offset == work.offset && replies.from + replies.each.len() == request
        };
        if self.bytes > BATCH_BYTES
            || self.gathered.as_ref().is_some_and(|(_, replies)| !follows(replies))
        {
            self.flush().await;
        }
        self.bytes += reply.bytes.len();
        let (_, gathered) = self.gathered.get_or_insert_with(|| {
            let entry = work.entry.id;
            let offset = work.offset;
            let replica = self.replica.into();
            (
                work.entry.gateway.clone(),
                Replies { entry, offset, replica, from: request, each: Vec::new() },
            )
        });
        gathered.each.push(reply);
    }

    pub async fn flush(&mut self) {
        self.bytes = 0;
        if let Some((gateway, replies)) = self.gathered.take() {
            // If the connection has gone, the cursor learns of that as it reads.
            let _ = self.log.reply(&gateway, &wire::encode(&replies)).await;
        }
    }
}
