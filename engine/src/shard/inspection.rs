//! Answering operators' questions, which change nothing.

use std::ops::Range;

use super::Shard;
use super::tenant::Tenant;
use crate::data::{Loaded, QueueKey, Seq};
use crate::ids::SessionId;
use crate::rpc::{Answer, Page, ShardEvent, Span};
use crate::turn::Purpose;

impl Tenant {
    /// Answers, unless that takes a read.
    pub fn browse(&mut self, session: SessionId, span: &Span) -> Option<Answer> {
        let Range { start, end } = span.range;
        let page = self.machine.browse(span);
        page.map_err(|query| self.reads.push((Purpose::Browse { session, start, end }, query)))
            .ok()
            .map(Answer::Page)
    }
}

impl Shard {
    pub(super) fn survey(&mut self, keys: Option<Vec<QueueKey>>) -> Answer {
        let keys = keys.unwrap_or_else(|| self.queues.keys().collect());
        let timeline = &self.services.timekeeping.timeline;
        let status = |key| {
            let mut status = self.queues.status(key)?;
            status.last_active = status.last_active.map(|time| timeline.wall_time(time));
            Some((key, status))
        };
        Answer::QueueStats(keys.into_iter().filter_map(status).collect())
    }

    pub(super) fn finish_browse(
        &mut self,
        key: QueueKey,
        session: SessionId,
        range: Range<Seq>,
        loaded: Loaded,
    ) {
        let answer = match (self.queues.touch(key), loaded) {
            (Some(tenant), Loaded::Chunks { covered, chunks }) => {
                let ends = chunks.iter().map(|stored| stored.range().end);
                let rest =
                    ends.fold(covered.end.max(range.start + 1), Seq::max).min(range.end)..range.end;
                let mut page = Page::default();
                for stored in chunks {
                    tenant.machine.runs_of(stored, &range, &mut page);
                }
                Answer::Page(page.until(rest))
            }
            _ => Answer::Gone,
        };
        self.services.sessions.notify(session, ShardEvent::Answer(answer));
    }
}
