//! Keeping a client that reads slowly, or not at all, from holding memory that others need.
//!
//! Its output is moved to disk, and sent from there. Only when the disk is short as well does such
//! a client lose its connection.

use std::time::{Duration, Instant};

use bytes::Buf;

use super::{Connection, Output, Phase};
use crate::rpc::Request;

/// A client is slow if output that waited at one check still waits at the next.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a connection that has refused a shard looks for room in the budget.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How long a slow client may hold memory or disk that is needed, under the disk alarm.
const PATIENCE: Duration = Duration::from_secs(10);
/// Replies up to this size take nothing from the budget.
const FREE_REPLY_BYTES: usize = 64 * 1024;

/// Exists while the connection holds part of the budget, or waits for one.
#[derive(Debug)]
pub struct ReadingWatch {
    check_at: Instant,
    retry_at: Option<Instant>,
    /// Where the output ended, and since when the socket has had that much to take.
    output_end: u64,
    since: Instant,
    wants_spill: bool,
}

impl ReadingWatch {
    pub fn deadline(&self) -> Instant {
        self.retry_at.map_or(self.check_at, |retry_at| retry_at.min(self.check_at))
    }
}

impl Connection {
    /// Tells shards how much they may deliver, and charges the output to the node's budget.
    pub(super) fn update_windows(&mut self, now: Instant) {
        let output = &self.shared.output;
        let links = &mut self.shared.links;
        let was_asked = self.windows.has_requests();
        let is_running = matches!(self.phase, Phase::Running(_));
        self.windows.update(output.sent_bytes(), output.is_on_disk(), now, |shard, update| {
            if is_running {
                links.tell_shard(shard, Request::Window(update));
            }
        });

        let mut replies = output.remaining().saturating_sub(FREE_REPLY_BYTES);
        if replies > 0 {
            replies = replies.saturating_sub(self.windows.in_memory());
        }
        self.has_excess_replies =
            !self.reply_share.request(replies, 0) || (self.has_excess_replies && replies > 0);
        self.reply_share.cover(replies);

        if self.reading_watch.is_none() && !self.needs_watching() {
            return;
        }
        let check_at = now + CHECK_INTERVAL;
        let watch = self.reading_watch.get_or_insert_with(|| {
            let output_end = self.shared.output.end();
            ReadingWatch { check_at, retry_at: None, output_end, since: now, wants_spill: false }
                .into()
        });
        if was_asked {
            watch.check_at = watch.check_at.min(check_at);
        }
        // Output that is waiting wakes the connection itself, when the socket takes it.
        let awaits_budget = self.windows.has_refused() && self.shared.output.unsent_bytes() == 0;
        watch.retry_at = (is_running && awaits_budget).then(|| now + RETRY_INTERVAL);
    }

    fn holds_memory(&self) -> bool {
        self.windows.held_bytes() + self.reply_share.bytes() > 0
    }

    fn needs_watching(&self) -> bool {
        self.holds_memory() || self.windows.has_refused() || self.shared.output.is_on_disk()
    }

    pub(super) fn watch_reading(&mut self, now: Instant) {
        let Some(mut watch) = self.reading_watch.take_if(|watch| watch.check_at <= now) else {
            return;
        };
        self.windows.release_idle(now);
        self.shared.output.trim_slack();
        let is_slow = self.shared.output.sent_bytes() < watch.output_end;
        if !is_slow {
            watch.output_end = self.shared.output.end();
            watch.since = now;
        }
        let is_tight = self.shared.context.delivery_budget.is_tight()
            || self.alarms.memory
            || self.has_excess_replies;
        if is_slow && is_tight {
            self.windows.release_all();
        }
        let is_in_the_way = is_slow && is_tight && self.holds_memory();
        watch.wants_spill = is_in_the_way && !self.alarms.disk;
        if self.alarms.disk
            && (is_in_the_way || self.shared.output.is_on_disk())
            && now >= watch.since + PATIENCE
        {
            return self.drop_reader("it reads slowly, and both memory and disk are short");
        }
        let is_busy = self.shared.output.has_remaining() && self.holds_memory();
        let is_urgent = is_busy && (is_tight || !is_slow);
        watch.check_at = now + if is_urgent { CHECK_INTERVAL } else { IDLE_CHECK_INTERVAL };
        self.reading_watch = self.needs_watching().then_some(watch);
    }

    #[inline]
    pub fn wants_spill(&self) -> bool {
        self.reading_watch.as_ref().is_some_and(|watch| watch.wants_spill)
    }

    /// The output, if it must be moved to disk now. Its memory counts until `spilled` is called.
    pub fn take_output_to_spill(&mut self) -> Option<impl Buf + Send + use<>> {
        let watch = self.reading_watch.as_mut()?;
        std::mem::take(&mut watch.wants_spill).then(|| self.shared.output.take_for_disk())
    }

    pub fn spilled(&mut self) {
        self.windows.spilled();
        self.reply_share.cover(0);
    }

    /// Ends the connection and forgets its output. What it had not acked is delivered again.
    pub fn drop_reader(&mut self, reason: &str) {
        self.abandon(reason);
        self.discard_output();
    }

    pub fn discard_output(&mut self) {
        self.shared.output = Output::default();
        self.windows.release_all();
        self.spilled();
    }
}
