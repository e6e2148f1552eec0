//! Asking all peers at once.

use lebre_client_common::closed;
use tokio::time::{Instant, timeout_at};

use super::{Link, Marks, json};
use crate::Error;
use crate::auction::{Auction, Terms};
use crate::mail::{Ask, Mail};
use crate::names::PEERS;

impl Link {
    pub async fn auction(&self, mut ask: Ask, terms: Terms) -> Result<Auction, Error> {
        let mut auction = Auction::default();
        let peers = self.count_peers().await?;
        let deadline = Instant::now() + terms.deadline;
        loop {
            let mut replies = self.expect_replies();
            ask.id = replies.id.clone();
            ask.reply_to = self.inbox.clone();
            drop(self.publish(PEERS, "", json(&Mail::Ask(ask.clone())), &Marks::default()));
            let mut heard = 0;
            while heard < peers {
                match self
                    .lost
                    .run_until_cancelled(timeout_at(deadline, replies.next()))
                    .await
                    .ok_or_else(closed)?
                {
                    Ok(Some(Mail::Bid(bid))) => heard = auction.hear(bid),
                    Ok(_) => {}
                    Err(_) => return Ok(auction),
                }
            }
            match auction.next_round().filter(|_| terms.is_open && Instant::now() < deadline) {
                Some(best) => ask.best = best,
                None => return Ok(auction),
            }
        }
    }
}
