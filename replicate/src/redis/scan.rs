//! SCAN and its like, with cursors that mean the same on every replica.
//!
//! Redis's own cursors follow a hash table whose seed differs for each process. So a replica is asked
//! for everything at once, and the cursor keeps one page: the items whose names have the lowest
//! hashes from the client's cursor on. An item that is there throughout thus comes exactly once.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::resp;

/// Each page takes a pass over all items, so pages are large, whatever COUNT suggests.
const PAGE_BYTES: usize = 4 * 1024 * 1024;
const EVERYTHING: &str = "1000000000000";
/// Clients in JavaScript keep a cursor as a double.
const CURSOR_BITS: u32 = 52;

#[derive(Clone, Copy)]
pub struct Scan {
    from: u64,
    strings_per_item: usize,
    has_scores: bool,
}

/// Rewrites the command to ask for everything. `name` is its first word, in lower case.
pub fn rewrite(name: &[u8], words: &mut Vec<Bytes>, mut strings_per_item: usize) -> Scan {
    let index = if name == b"scan" { 1 } else { 2 };
    let has_scores = name == b"zscan";
    let Some(cursor) = words.get_mut(index) else {
        return Scan { from: 0, strings_per_item, has_scores };
    };
    let from = str::from_utf8(cursor).ok().and_then(|text| text.parse().ok());
    *cursor = if from.is_some() { "0" } else { "invalid" }.into();
    let mut options = words[index + 1..].iter().step_by(2);
    if options.any(|option| option.eq_ignore_ascii_case(b"novalues")) {
        strings_per_item = 1;
    }
    words.extend(["COUNT", EVERYTHING].map(Bytes::from));
    Scan { from: from.unwrap_or(0), strings_per_item, has_scores }
}

impl Scan {
    /// Reads Redis's reply, and appends the client's. Returns false if an item was too large.
    pub async fn read(self, connection: &mut Connection, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut line = Vec::new();
        connection.read_line(&mut line).await?;
        if line.starts_with(b"-") {
            out.extend(line);
            return Ok(true);
        }
        connection.read_text().await?;
        line.clear();
        connection.read_line(&mut line).await?;
        let strings = resp::length(&line[1..]).unwrap_or(0);
        let mut page = Page::default();
        let mut is_whole = true;
        for _ in 0..strings / self.strings_per_item {
            let mut item = Vec::new();
            is_whole &= connection.read_reply(&mut item).await?;
            let hash = (xxh3_64(&item) >> (u64::BITS - CURSOR_BITS)) + 1;
            for _ in 1..self.strings_per_item {
                if self.has_scores {
                    write_score(&mut item, &connection.read_text().await?);
                } else {
                    is_whole &= connection.read_reply(&mut item).await?;
                }
            }
            if hash >= self.from {
                page.add(hash, item);
            }
        }
        resp::write_head(out, '*', 2);
        resp::write_word(out, page.next.unwrap_or(0).to_string().as_bytes());
        let mut items: Vec<_> = page.items.into_values().flatten().collect();
        items.sort_unstable();
        resp::write_head(out, '*', items.len() * self.strings_per_item);
        out.extend(items.into_iter().flatten());
        Ok(is_whole)
    }
}

/// Writes a score in one fixed form. Redis's own form depends on how the set is stored, which a
/// restart can change.
fn write_score(out: &mut Vec<u8>, text: &str) {
    // Adding zero makes -0 into 0.
    let score = text.parse::<f64>().unwrap_or_default() + 0.0;
    resp::write_word(out, score.to_string().as_bytes());
}

/// What a page holds in the end does not depend on the order in which the items came.
#[derive(Default)]
struct Page {
    /// The items, by the hash of their names.
    items: BTreeMap<u64, Vec<Vec<u8>>>,
    bytes: usize,
    /// The lowest hash that is left out.
    next: Option<u64>,
}

impl Page {
    fn add(&mut self, hash: u64, item: Vec<u8>) {
        if self.next.is_some_and(|next| hash >= next) {
            return;
        }
        self.bytes += item.len();
        self.items.entry(hash).or_default().push(item);
        while self.bytes > PAGE_BYTES
            && self.items.len() > 1
            && let Some((hash, items)) = self.items.pop_last()
        {
            self.bytes -= items.iter().map(Vec::len).sum::<usize>();
            self.next = Some(hash);
        }
    }
}
