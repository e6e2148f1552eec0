//! Feeds the log to one replica, starting at the replica's position.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use lapin::options::BasicAckOptions;
use lebre_client_common::{Broker, Error, LogThrottle, closed};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::endpoint::{Endpoint, Protocol};
use crate::error::CursorError;
use crate::limits::MAX_GROUP_REQUESTS;
use crate::log::{Log, PREFETCH, Service, entry_of, verdict_of};
use crate::position::{Position, RequestId};
use crate::replies::ReplyBatcher;
use crate::wire::Verdict;
use crate::{PositionSource, http, redis, seed};

/// How many bytes of entries go to the replica at once.
const GROUP_BYTES: usize = 1024 * 1024;
const CHECK_EVERY: Duration = Duration::from_secs(1);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub struct Cursor {
    service: Service,
    name: String,
    replica: Replica,
}

enum Replica {
    Redis(Box<redis::Replica>),
    Http(Box<http::Replica>),
}

impl Cursor {
    /// An HTTP replica needs a `source`.
    pub fn new(
        broker: Broker,
        service: &str,
        replica: Endpoint,
        source: Option<PositionSource>,
    ) -> Result<Self, Error> {
        let service = Service::new(broker, replica.protocol, service)?;
        let name = format!(
            "{} on {}",
            replica.address,
            rustix::system::uname().nodename().to_string_lossy()
        );
        let replica = match (replica.protocol, source) {
            (Protocol::Redis, None) => Replica::Redis(redis::Replica::new(replica).into()),
            (Protocol::Http, Some(source)) => {
                Replica::Http(http::Replica::new(replica.address, source)?.into())
            }
            (Protocol::Redis, _) => return Err(Error::invalid("Redis keeps its own position")),
            (Protocol::Http, _) => {
                return Err(Error::invalid(
                    "an HTTP replica's position must be kept somehow: give --position-path, --position-file, or -- COMMAND",
                ));
            }
        };
        Ok(Self { service, name, replica })
    }

    /// Returns the replica's position, without connecting to the broker.
    pub async fn position(&mut self) -> Result<Position, CursorError> {
        match &mut self.replica {
            Replica::Redis(replica) => replica.locate().await,
            Replica::Http(replica) => replica.locate().await,
        }
    }

    /// Overwrites a position file, for when the cursor cannot know the position.
    pub fn set_position(&mut self, position: Position) -> Result<(), CursorError> {
        match &self.replica {
            Replica::Redis(_) => Err(Error::invalid("Redis keeps its own position").into()),
            Replica::Http(replica) => replica.position_file()?.write(&[position]),
        }
    }

    /// Records that the replica has the data with which the service begins, and nothing more.
    pub async fn seed(&mut self) -> Result<(), CursorError> {
        match &self.replica {
            Replica::Redis(replica) => replica.seed(&self.service).await,
            Replica::Http(replica) => {
                let file = replica.position_file()?;
                let old = if file.is_blank() { Position::default() } else { file.read()? };
                file.write(&[seed::position(&self.service, old).await?])
            }
        }
    }

    /// The replica is never sent these requests. Every cursor of the service must skip the same.
    pub fn skip(&mut self, requests: Vec<RequestId>) {
        match &mut self.replica {
            Replica::Http(replica) => replica.skipped = requests,
            Replica::Redis(replica) => replica.skipped = requests,
        }
    }

    /// Runs until `stop`, and waits for a broker or a replica that is away. `on_ready` is called
    /// when the replica first has all of the log. After `stop`, the cursor finishes what it has
    /// sent to the replica.
    pub async fn run(
        mut self,
        stop: impl Future<Output = ()>,
        on_ready: impl FnOnce(),
    ) -> Result<(), CursorError> {
        let stopping = CancellationToken::new();
        let work = async {
            let mut on_ready = Some(on_ready);
            let mut throttle = LogThrottle::default();
            let mut pause = FIRST_RETRY;
            while !stopping.is_cancelled() {
                let ready = || {
                    throttle.clear();
                    pause = FIRST_RETRY;
                    on_ready.take().into_iter().for_each(|callback| callback());
                };
                match self.resume(&stopping, ready).await {
                    Ok(()) => break,
                    Err(
                        error @ (CursorError::Unsafe(_) | CursorError::Other(Error::Invalid(_))),
                    ) => {
                        return Err(error);
                    }
                    Err(refusal @ CursorError::Other(Error::Refused(_))) if on_ready.is_some() => {
                        return Err(refusal);
                    }
                    Err(error) => throttle.log(&error),
                }
                stopping.run_until_cancelled(sleep(pause)).await;
                pause = LONGEST_RETRY.min(2 * pause);
            }
            Ok(())
        };
        let watch = stop.map(|()| stopping.cancel()).then(|()| std::future::pending());
        tokio::select! {
            outcome = work => outcome,
            never = watch => never,
        }
    }

    async fn resume(
        &mut self,
        stop: &CancellationToken,
        on_ready: impl FnOnce(),
    ) -> Result<(), CursorError> {
        let opened = async {
            Ok::<_, CursorError>((self.position().await?, self.service.connect("cursor").await?))
        };
        let Some((position, log)) = stop.run_until_cancelled(opened).await.transpose()? else {
            return Ok(());
        };
        let outcome = self.feed(&log, position, stop, on_ready).await;
        log.close().await;
        outcome
    }

    async fn feed(
        &mut self,
        log: &Log,
        mut position: Position,
        stop: &CancellationToken,
        on_ready: impl FnOnce(),
    ) -> Result<(), CursorError> {
        let Some(end) = stop.run_until_cancelled(log.end()).await.transpose()? else {
            return Ok(());
        };
        position.check_within(end).map_err(CursorError::Unsafe)?;
        let start = position;
        let mut deliveries = log.entries(position.anchor()).await?;
        tracing::info!(log = self.service.name, %position, end, "catching up");
        let mut batcher = ReplyBatcher::new(log, &self.name);
        let mut on_ready = Some(on_ready);
        let mut told_at = Instant::now();
        while let Some(first) =
            stop.run_until_cancelled(timeout(CHECK_EVERY, deliveries.next())).await
        {
            let mut next = first.ok();
            let mut group = Vec::new();
            let mut bytes = 0;
            let mut to_ack = None;
            let mut requests = 0;
            while let Some(delivery) = next {
                let delivery = delivery.ok_or_else(closed)?.map_err(Error::from)?;
                let (offset, entry) = entry_of(&delivery)?;
                // An old verdict is void if the replica has been rebuilt, and so has applied the
                // disputed entry anew.
                if let Some(verdict) = verdict_of(&delivery)
                    && verdict.replica == self.name
                    && (offset > end || start.has_begun(verdict.offset))
                {
                    return Err(outvoted(&verdict));
                }
                requests += entry.requests.len();
                group.extend(position.admit(offset, entry).map_err(CursorError::Unsafe)?);
                bytes += delivery.data.len();
                if delivery.delivery_tag % u64::from(PREFETCH / 4) == 0 {
                    to_ack = Some(delivery.acker);
                }
                next = if bytes < GROUP_BYTES && requests < MAX_GROUP_REQUESTS {
                    deliveries.next().now_or_never()
                } else {
                    None
                };
            }
            if let Some(acker) = to_ack {
                acker.ack(BasicAckOptions { multiple: true }).await.map_err(Error::from)?;
            }
            let applied = match &mut self.replica {
                Replica::Redis(replica) => replica.apply(&group, &mut batcher).await,
                Replica::Http(replica) => replica.apply(&group, &mut batcher, stop).await,
            };
            batcher.flush().await;
            applied?;
            if let Some(callback) =
                on_ready.take_if(|_| group.last().is_some_and(|work| work.offset >= end))
            {
                tracing::info!(%position, "caught up");
                callback();
            } else if on_ready.is_some() && told_at.elapsed() > PROGRESS_EVERY {
                tracing::info!(%position, end, "catching up");
                told_at = Instant::now();
            }
        }
        Ok(())
    }
}

fn outvoted(Verdict { offset, .. }: &Verdict) -> CursorError {
    CursorError::Unsafe(format!(
        "the other replicas have outvoted its reply to entry {offset}. Empty it to rebuild it from the log; or, once the service has had another request, give it a copy of another replica's data"
    ))
}
