//! Holds an auction, by asking all peers at once.

use lebre_client_common::closed;
use tokio::time::{Instant, timeout_at};

use super::{Link, Tags, json, topology};
use crate::Error;
use crate::auction::{Auction, Terms};
use crate::message::{Ask, Message};
use crate::names::PEERS;

pub async fn auction(link: &Link, mut ask: Ask, terms: Terms) -> Result<Auction, Error> {
    let mut auction = Auction::default();
    let peers = topology::count_peers(link).await?;
    let deadline = Instant::now() + terms.deadline;
    loop {
        let mut replies = link.expect_replies();
        ask.id = replies.id.clone();
        ask.reply_to = link.inbox.clone();
        drop(link.publish(PEERS, "", json(&Message::Ask(ask.clone())), &Tags::default()));
        let mut heard = 0;
        while heard < peers {
            match link
                .lost
                .run_until_cancelled(timeout_at(deadline, replies.next()))
                .await
                .ok_or_else(closed)?
            {
                Ok(Some(Message::Bid(bid))) => heard = auction.record(bid),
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
