//! A pipelined stream of appends from a leader to one follower.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::{Stream, StreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftDataMetrics;
use openraft::raft::AppendResult;
use openraft::storage::RaftStateMachine;
use openraft::type_config::alias::LogIdOf;
use openraft::{EntryPayload, LogIdOptionExt, Raft};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::guard::{self, Guard};
use super::wire::{Append, Appended, decode_append, encode_append, last_log_id};
use crate::encoding::{decode, encode, malformed};
use crate::ids::{Group, Types};
use crate::net::channel::Channel;
use crate::net::link::LARGE_APPEND_BYTES;
use crate::snapshot::RetentionFloor;

// No append is sent while this much is unanswered. An answer comes after the follower's sync, so
// these also bound what a follower with a stalled disk holds.
const WINDOW_BYTES: usize = 4 << 20;
const WINDOW_APPENDS: usize = 64;

/// A window lets one append of any size through, and a follower that catches up would get one for
/// every group at once. So the groups of a link take turns with appends above this size, and a
/// follower answers one only when it has applied all that is committed.
const LARGE_BYTES: usize = WINDOW_BYTES / 2;

/// A follower that is stuck must not pin the leader's log for ever. Each MiB in flight adds a
/// second.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// openraft reads all that it has to apply into memory at once, so a follower takes no more while
/// it is this many entries behind.
const MAX_UNAPPLIED: u64 = 8;

/// How long an append that only tells a shard's follower of a commit waits for the next append, so
/// that the follower is woken once for both.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);

struct Pipeline<S> {
    channel: Channel,
    retention_floor: RetentionFloor,
    /// `None` once openraft's stream of appends has ended.
    input: Option<S>,
    large_appends: Arc<Semaphore>,
    /// A large append that waits for its turn.
    waiting: Option<Append>,
    /// Whether appends without entries are held back. Every node waits for the catalog's commits.
    holds_notices: bool,
    /// Such an append, and when it goes by itself.
    notice: Option<(Append, Instant)>,
    in_flight: VecDeque<Sent>,
    in_flight_bytes: usize,
    progressed_at: Instant,
}

struct Sent {
    bytes: usize,
    last: Option<LogIdOf<Types>>,
    _turn: Option<OwnedSemaphorePermit>,
}

fn proposed_bytes(append: &Append) -> usize {
    let bytes = append.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(proposal) => proposal.0.len(),
        _ => 0,
    });
    bytes.sum()
}

/// The stream ends after its first error or refusal.
pub fn send(
    group: Group,
    channel: Channel,
    large_appends: Arc<Semaphore>,
    retention_floor: RetentionFloor,
    input: impl Stream<Item = Append> + Unpin,
) -> impl Stream<Item = io::Result<AppendResult<Types>>> {
    let pipeline = Pipeline {
        channel,
        retention_floor,
        input: Some(input),
        large_appends,
        waiting: None,
        holds_notices: group != Group::Catalog,
        notice: None,
        in_flight: VecDeque::new(),
        in_flight_bytes: 0,
        progressed_at: Instant::now(),
    };
    stream::unfold(Some(pipeline), |pipeline| async move {
        let mut pipeline = pipeline?;
        let answer = pipeline.next_answer().await?;
        let goes_on = matches!(answer, Ok(Ok(_)));
        Some((answer, goes_on.then_some(pipeline)))
    })
}

impl<S: Stream<Item = Append> + Unpin> Pipeline<S> {
    async fn next_answer(&mut self) -> Option<io::Result<AppendResult<Types>>> {
        while self.input.is_some() || !self.in_flight.is_empty() {
            let has_room = self.input.is_some()
                && self.waiting.is_none()
                && self.in_flight_bytes < WINDOW_BYTES
                && self.in_flight.len() < WINDOW_APPENDS;
            let allowance = Duration::from_secs(self.in_flight_bytes as u64 >> 20);
            let deadline = self.progressed_at + STALL_TIMEOUT + allowance;
            let notice_due = self.notice.as_ref().map(|(_, due)| *due);
            let turn = async {
                let bytes =
                    u32::try_from(proposed_bytes(self.waiting.as_ref()?)).unwrap_or(u32::MAX);
                self.large_appends
                    .clone()
                    .acquire_many_owned(bytes.min(LARGE_APPEND_BYTES))
                    .await
                    .ok()
            };
            tokio::select! {
                biased;
                answer = self.channel.receive() => {
                    let answer = answer.map_err(io::Error::other);
                    return Some(answer.and_then(|answer| self.on_answer(&answer)));
                }
                append = async { self.input.as_mut()?.next().await }, if has_room => {
                    self.send_notice();
                    match append {
                        Some(append) if self.is_too_old(&append) => {
                            return Some(Err(io::Error::other("it is too far behind")));
                        }
                        Some(append) if self.holds_notices && append.entries.is_empty() => {
                            self.notice = Some((append, Instant::now() + COMMIT_NOTICE_DELAY));
                        }
                        Some(append) if proposed_bytes(&append) > LARGE_BYTES => {
                            self.waiting = Some(append);
                        }
                        Some(append) => self.send(append, None),
                        None => self.input = None,
                    }
                }
                Some(turn) = turn => {
                    let append = self.waiting.take()?;
                    self.send(append, Some(turn));
                }
                () = sleep_until(notice_due.unwrap_or(deadline)), if notice_due.is_some() => self.send_notice(),
                () = sleep_until(deadline), if !self.in_flight.is_empty() => {
                    return Some(Err(io::ErrorKind::TimedOut.into()));
                }
            }
        }
        None
    }

    fn send_notice(&mut self) {
        if let Some((append, _)) = self.notice.take() {
            self.send(append, None);
        }
    }

    fn is_too_old(&self, append: &Append) -> bool {
        append
            .entries
            .first()
            .is_some_and(|entry| self.retention_floor.has_passed(entry.log_id.index))
    }

    fn send(&mut self, append: Append, turn: Option<OwnedSemaphorePermit>) {
        if self.in_flight.is_empty() {
            self.progressed_at = Instant::now();
        }
        let last = last_log_id(&append);
        let parts = encode_append(append);
        let bytes = parts.iter().map(Bytes::len).sum();
        self.in_flight.push_back(Sent { bytes, last, _turn: turn });
        self.in_flight_bytes += bytes;
        self.channel.sender.send(&parts);
    }

    fn on_answer(&mut self, answer: &Bytes) -> io::Result<AppendResult<Types>> {
        let sent = self.in_flight.pop_front().ok_or_else(|| malformed("an answer to no append"))?;
        self.in_flight_bytes -= sent.bytes;
        self.progressed_at = Instant::now();
        match decode::<Appended>(answer)?.into_result() {
            Ok(matching) if matching > sent.last => Err(malformed("an answer beyond the append")),
            result => Ok(result),
        }
    }
}

fn unapplied(metrics: &RaftDataMetrics<Types>) -> u64 {
    metrics.local_committed.next_index().saturating_sub(metrics.last_applied.next_index())
}

pub async fn receive<SM: RaftStateMachine<Types>>(
    group: Group,
    raft: &Raft<Types, SM>,
    guard: Arc<dyn Guard>,
    channel: Channel,
) {
    let Channel { sender, receiver } = channel;
    let appends =
        stream::unfold((receiver, raft.data_metrics()), |(mut frames, mut metrics)| async {
            let append = decode_append(&frames.recv().await?);
            let append =
                append.inspect_err(|error| tracing::warn!("a leader sent {error}")).ok()?;
            while unapplied(&metrics.borrow_watched()) > MAX_UNAPPLIED {
                // A leader that has given up on this stream sends its entries again, so this one
                // must end, or both copies would stay in memory.
                if frames.is_closed()
                    || matches!(timeout(STALL_TIMEOUT, metrics.changed()).await, Ok(Err(_)))
                {
                    return None;
                }
            }
            Some((append, (frames, metrics)))
        });
    let replica = raft.clone();
    let appends = appends.take_while(move |append| {
        let is_contradicted = guard::contradicts(&replica, append);
        if is_contradicted {
            guard.require_rebuild(guard::left_behind(format_args!("older data of {group}")));
        }
        !is_contradicted
    });
    let (note_size, mut sizes) = mpsc::unbounded_channel();
    let appends = appends.inspect(move |append| _ = note_size.send(proposed_bytes(append)));
    let answer_all = async {
        let mut results = pin!(raft.stream_append(appends));
        while let Some(Ok(result)) = results.next().await {
            if sizes.try_recv().is_ok_and(|bytes| bytes > LARGE_BYTES) {
                let mut metrics = raft.data_metrics();
                let _ = timeout(STALL_TIMEOUT, metrics.wait_until(|now| unapplied(now) == 0)).await;
            }
            sender.send(&[encode(&Appended::from(result))]);
        }
    };
    tokio::select! {
        () = answer_all => {}
        () = sender.link_lost() => {}
    }
}
