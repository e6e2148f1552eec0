//! A client's connection, and the summaries that it reads from the index.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use lebre_client_common::closed;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::link::{Link, Offset, records};
use crate::names::INDEX;
use crate::{Broker, Error, Summary};

type Listeners = Arc<Mutex<HashMap<String, watch::Sender<Option<Summary>>>>>;

#[derive(Clone)]
pub struct Connection {
    pub link: Arc<Link>,
    listeners: Listeners,
}

/// Follows the summaries of one instance in the index, from now on.
pub struct SummaryWatch {
    connection: Connection,
    pub id: String,
    pub latest: watch::Receiver<Option<Summary>>,
}

impl Connection {
    pub async fn open(broker: &Broker) -> Result<Self, Error> {
        let (link, _) = Link::open(broker, "lebre flow").await?;
        let mut index = link.read(INDEX, Offset::Next, None).await?.ok_or_else(closed)?;
        let listeners = Listeners::default();
        let lost = link.lost.clone().drop_guard();
        let notified = listeners.clone();
        tokio::spawn(link.lost.clone().run_until_cancelled_owned(async move {
            let _lost = lost;
            while let Ok(Some((_, body))) = index.try_next().await {
                if let Ok(summary) = serde_json::from_slice(&body) {
                    notify(&notified, summary);
                }
            }
        }));
        Ok(Self { link, listeners })
    }

    pub fn watch(&self, id: &str) -> SummaryWatch {
        let latest = self.listeners.lock().entry(id.into()).or_default().subscribe();
        SummaryWatch { connection: self.clone(), id: id.into(), latest }
    }

    pub async fn watch_with_latest(self, id: &str) -> Result<SummaryWatch, Error> {
        let summaries = self.watch(id);
        records::summary(&self.link, id)
            .await?
            .into_iter()
            .for_each(|summary| notify(&self.listeners, summary));
        Ok(summaries)
    }
}

fn notify(listeners: &Listeners, summary: Summary) {
    if let Some(listener) = listeners.lock().get(&summary.id)
        && listener.borrow().as_ref().is_none_or(|known| known.ending.is_none())
    {
        listener.send_replace(Some(summary));
    }
}

impl SummaryWatch {
    pub async fn until<T>(&mut self, pick: impl Fn(&Summary) -> Option<T>) -> Result<T, Error> {
        loop {
            if let Some(found) = self.latest.borrow_and_update().as_ref().and_then(&pick) {
                return Ok(found);
            }
            self.connection
                .link
                .lost
                .run_until_cancelled(self.latest.changed())
                .await
                .and_then(Result::ok)
                .ok_or_else(closed)?;
        }
    }
}

impl Drop for SummaryWatch {
    fn drop(&mut self) {
        let mut listeners = self.connection.listeners.lock();
        if listeners.get(&self.id).is_some_and(|sender| sender.receiver_count() == 1) {
            listeners.remove(&self.id);
        }
    }
}
