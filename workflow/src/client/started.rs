//! An instance that has been started, for a caller that waits for its end.

use parking_lot::Mutex;

use super::Client;
use super::connection::{Connection, SummaryWatch};
use crate::history::Annotator;
use crate::link::records;
use crate::{Ending, Entry, Error};

pub struct Started {
    pub id: String,
    /// False if an instance had this id already, in which case this value stands for that instance.
    pub is_new: bool,
    client: Client,
    summaries: SummaryWatch,
}

impl Started {
    pub(super) fn new(client: &Client, summaries: SummaryWatch, is_new: bool) -> Self {
        Self { id: summaries.id.clone(), is_new, client: client.clone(), summaries }
    }

    pub async fn ending(mut self) -> Result<Ending, Error> {
        match self.summaries.until(|summary| summary.ending.clone()).await {
            Err(Error::Lost(_)) => self.client.ending(&self.id).await,
            outcome => outcome,
        }
    }

    /// Shows each entry once, from the first, and then gives the ending.
    pub async fn follow(self, show: impl Fn(&Entry)) -> Result<Ending, Error> {
        let client = self.client.clone();
        let id = &self.id.clone();
        let shown = &Mutex::new(0);
        let show = &|number: usize, entry: &Entry| {
            if number == *shown.lock() {
                *shown.lock() += 1;
                show(entry);
            }
        };
        let watch = |connection: Connection| async move {
            let Some(mut reader) = records::read_entries(&connection.link, id).await? else {
                return Ok(());
            };
            let mut number = 0;
            let mut annotator = Annotator::default();
            while let Some((mut entry, _)) = reader.next().await? {
                annotator.read(&mut entry);
                show(number, &entry);
                number += 1;
            }
            Ok(())
        };
        client.with_reconnect(watch).await?;
        let ending = self.ending().await?;
        client
            .history(id)
            .await?
            .iter()
            .enumerate()
            .for_each(|(number, entry)| show(number, entry));
        Ok(ending)
    }
}
