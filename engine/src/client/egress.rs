//! A client's output, and what keeps it from holding memory that others need.
//!
//! The output of a client that reads slowly, or not at all, is moved to disk and sent from there.
//! Only when the disk is short as well does such a client lose its connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;

use super::output::Output;
use super::windows::Windows;
use crate::budget::{Budget, Share};
use crate::limits::Limits;
use crate::rpc::WindowUpdate;
use crate::status::Alarms;

/// A client is slow if output that waited at one check still waits at the next.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a client that has refused a shard's deliveries looks for room in the budget.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How long a slow client may hold memory or disk that is needed, under the disk alarm.
const DISK_ALARM_TIMEOUT: Duration = Duration::from_secs(10);
/// Replies up to this size take nothing from the budget.
const FREE_REPLY_BYTES: usize = 64 * 1024;
/// A client that sends and never reads is no longer read once this many replies wait for it.
const MAX_UNREAD_REPLY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug)]
pub struct Egress {
    pub output: Output,
    budget: Arc<Budget>,
    windows: Windows,
    /// No more than this much of the output is deliveries. The rest is replies.
    delivery_bytes: usize,
    reply_share: Share,
    /// The unread replies take more than the budget can spare.
    has_excess_replies: bool,
    /// Present while the client holds part of the budget, or waits for one.
    watch: Option<Box<Watch>>,
}

#[derive(Debug)]
struct Watch {
    check_at: Instant,
    retry_at: Option<Instant>,
    /// Where the output ended at the time `since`.
    output_end: u64,
    since: Instant,
    wants_spill: bool,
}

impl Egress {
    pub(super) fn new(budget: Arc<Budget>, limits: &Limits) -> Self {
        Self {
            output: Output::default(),
            windows: Windows::new(budget.clone(), limits),
            delivery_bytes: 0,
            reply_share: Share::empty(&budget),
            has_excess_replies: false,
            watch: None,
            budget,
        }
    }

    /// Whether so many replies are unread that the protocol must handle no more input.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.has_excess_replies
            || self.output.unsent_bytes() > self.delivery_bytes + MAX_UNREAD_REPLY_BYTES
    }

    /// Writes output that the delivery windows bound, and that so does not count as replies.
    #[inline]
    pub fn write_deliveries(&mut self, write: impl FnOnce(&mut Output)) {
        let before = self.output.remaining();
        write(&mut self.output);
        self.delivery_bytes += self.output.remaining() - before;
    }

    /// Stops counting the deliveries that the socket has taken.
    pub(super) fn forget_sent(&mut self) {
        self.delivery_bytes = self.delivery_bytes.min(self.output.unsent_bytes());
    }

    /// Notes that the output ends with a shard's deliveries of this cost.
    #[inline]
    pub(super) fn delivered(&mut self, shard: u16, cost: usize, now: Instant) {
        self.windows.delivered(shard, cost, self.output.end(), now);
    }

    /// Notes that the shard has a message of this size, which does not fit its allowance.
    pub(super) fn ask(&mut self, shard: u16, bytes: usize) {
        self.windows.ask(shard, bytes);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let watch = self.watch.as_ref()?;
        Some(watch.retry_at.map_or(watch.check_at, |retry_at| retry_at.min(watch.check_at)))
    }

    /// Tells shards how much they may deliver, and charges the output to the node's budget.
    pub(super) fn update_windows(
        &mut self,
        is_closing: bool,
        now: Instant,
        mut send: impl FnMut(u16, WindowUpdate),
    ) {
        let output = &self.output;
        let was_asked = self.windows.has_requests();
        self.windows.update(output.sent_bytes(), output.is_on_disk(), now, |shard, update| {
            if !is_closing {
                send(shard, update);
            }
        });

        let mut replies = output.remaining().saturating_sub(FREE_REPLY_BYTES);
        if replies > 0 {
            replies = replies.saturating_sub(self.windows.in_memory());
        }
        self.has_excess_replies =
            !self.reply_share.request(replies, 0) || (self.has_excess_replies && replies > 0);
        self.reply_share.cover(replies);

        if self.watch.is_none() && !self.needs_watching() {
            return;
        }
        let check_at = now + CHECK_INTERVAL;
        let watch = self.watch.get_or_insert_with(|| {
            let output_end = output.end();
            Watch { check_at, retry_at: None, output_end, since: now, wants_spill: false }.into()
        });
        if was_asked {
            watch.check_at = watch.check_at.min(check_at);
        }
        // While output is waiting no timer is needed, since the socket wakes the client by taking it.
        let awaits_budget = self.windows.has_refused() && output.unsent_bytes() == 0;
        watch.retry_at = (!is_closing && awaits_budget).then(|| now + RETRY_INTERVAL);
    }

    fn holds_memory(&self) -> bool {
        self.windows.held_bytes() + self.reply_share.bytes() > 0
    }

    fn needs_watching(&self) -> bool {
        self.holds_memory() || self.windows.has_refused() || self.output.is_on_disk()
    }

    /// Decides whether the output must go to disk. The error is why the client must be dropped.
    pub(super) fn check_reader(
        &mut self,
        alarms: Alarms,
        now: Instant,
    ) -> Result<(), &'static str> {
        let Some(mut watch) = self.watch.take_if(|watch| watch.check_at <= now) else {
            return Ok(());
        };
        self.windows.release_idle(now);
        self.output.trim_slack();
        let is_slow = self.output.sent_bytes() < watch.output_end;
        if !is_slow {
            watch.output_end = self.output.end();
            watch.since = now;
        }
        let is_tight = self.budget.is_tight() || alarms.memory || self.has_excess_replies;
        if is_slow && is_tight {
            self.windows.release_all();
        }
        let holds_needed_memory = is_slow && is_tight && self.holds_memory();
        watch.wants_spill = holds_needed_memory && !alarms.disk;
        if alarms.disk
            && (holds_needed_memory || self.output.is_on_disk())
            && now >= watch.since + DISK_ALARM_TIMEOUT
        {
            return Err("it reads slowly, and both memory and disk are short");
        }
        let is_busy = self.output.has_remaining() && self.holds_memory();
        let is_urgent = is_busy && (is_tight || !is_slow);
        watch.check_at = now + if is_urgent { CHECK_INTERVAL } else { IDLE_CHECK_INTERVAL };
        self.watch = self.needs_watching().then_some(watch);
        Ok(())
    }

    #[inline]
    pub fn wants_spill(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.wants_spill)
    }

    /// The output, if it must be moved to disk now. Its memory counts until `spilled` is called.
    pub fn take_output_to_spill(&mut self) -> Option<Output> {
        let watch = self.watch.as_mut()?;
        std::mem::take(&mut watch.wants_spill).then(|| self.output.take_for_disk())
    }

    pub fn spilled(&mut self) {
        self.windows.spilled();
        self.reply_share.cover(0);
    }

    pub fn discard(&mut self) {
        self.output = Output::default();
        self.windows.release_all();
        self.spilled();
    }
}
