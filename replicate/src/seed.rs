//! Seeds a service that begins with data. The log must record the seed, or a replica that came back
//! empty would be rebuilt without that data.

use futures_util::StreamExt;
use lapin::options::BasicAckOptions;
use lebre_client_common::{Error, closed};

use crate::error::CursorError;
use crate::log::{Log, Service, entry_of};
use crate::position::{Position, Work};

/// Returns the position of a replica that has just the seed's data. `old` is the position that the
/// replica has now.
pub async fn position(service: &Service, old: Position) -> Result<Position, CursorError> {
    let log = service.connect("seed").await?;
    let mut end = Some(log.end().await?);
    let mut entries = log.entries(0).await?;
    for expected in 0.. {
        let delivery = entries.next().await.ok_or_else(closed)?.map_err(Error::from)?;
        delivery.ack(BasicAckOptions::default()).await.map_err(Error::from)?;
        let (offset, entry) = entry_of(&delivery)?;
        if offset != expected || !entry.requests.is_empty() {
            break;
        }
        if entry.is_seed {
            let has_moved_on = end.is_some_and(|end| (offset + 1..end).contains(&old.anchor()))
                && is_in(&log, old).await?;
            log.close().await;
            let refusal = "the service has been seeded, and this replica has gone on since";
            return if has_moved_on {
                Err(Error::invalid(refusal).into())
            } else {
                Ok(Work { offset, entry, from: 0 }.end())
            };
        }
        if end.take_if(|end| offset >= *end).is_some() {
            log.mark(true).await?;
        }
    }
    Err(CursorError::Unsafe("the log has had requests, which this data may lack. Give it a copy of another replica's data, or choose a new name for the service".into()))
}

/// Whether the position belongs to this log, and not to another.
async fn is_in(log: &Log, mut position: Position) -> Result<bool, CursorError> {
    let anchor = log.first_from(position.anchor()).await?;
    let (offset, entry) = entry_of(&anchor)?;
    Ok(position.admit(offset, entry).is_ok())
}
