//! Cuts a page from a listing, and streams it as JSON.

use std::io;
use std::ops::Range;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_lite::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::json::fields::{Columns, Fields};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// A longer answer is written a piece at a time, as the client takes it.
const PIECE_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub struct Paging {
    page: usize,
    page_size: usize,
}

impl Paging {
    pub fn parse(query: &Query) -> Answer<Option<Self>> {
        let Some(page) = query.number("page")? else { return Ok(None) };
        let page_size = query.number("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            let reason = format!("'page' starts at 1, and 'page_size' is 1 to {MAX_PAGE_SIZE}");
            return Err(ApiError::BadPage { error: "invalid_pagination_parameters", reason });
        }
        Ok(Some(Self { page, page_size }))
    }
}

#[derive(Serialize)]
pub struct Summary {
    filtered_count: usize,
    item_count: usize,
    page: usize,
    page_count: usize,
    page_size: usize,
    total_count: usize,
}

impl Summary {
    pub fn new(paging: Paging, total_count: usize, filtered_count: usize) -> Answer<Self> {
        let Paging { page, page_size } = paging;
        let page_count = filtered_count.div_ceil(page_size);
        if page > page_count.max(1) {
            let reason = format!(
                "Page out of range, page: {page} page size: {page_size}, len: {filtered_count}"
            );
            return Err(ApiError::BadPage { error: "page_out_of_range", reason });
        }
        let item_count = page_size.min(filtered_count - (page - 1) * page_size);
        Ok(Self { filtered_count, item_count, page, page_count, page_size, total_count })
    }

    pub fn range(&self) -> Range<usize> {
        let start = (self.page - 1) * self.page_size;
        start..start + self.item_count
    }
}

pub struct Page<T> {
    pub rows: Vec<T>,
    pub columns: Columns,
    pub(super) summary: Option<Value>,
}

impl<T> Page<T> {
    pub fn map<U>(self, change: impl Fn(T) -> U) -> Page<U> {
        let Self { rows, columns, summary } = self;
        Page { rows: rows.into_iter().map(change).collect(), columns, summary }
    }
}

impl<T: Send + 'static> Page<T> {
    /// Makes a page of all the rows, in the order given and with every field.
    pub fn whole(rows: Vec<T>) -> Self {
        Self { rows, columns: Columns::default(), summary: None }
    }

    /// Makes the rows the `items` of `summary`, which must be an object with no other object in it.
    pub fn within(self, summary: Value) -> Self {
        Self { summary: Some(summary), ..self }
    }

    pub async fn answer(self, describe: impl Fn(&T, &mut Fields<'_>) + Send + 'static) -> Answer {
        let pieces: Pieces = Box::new(self.pieces(describe));
        let body = match next_piece(pieces).await? {
            (whole, None) => Body::from(whole),
            (first, rest) => {
                let rest = stream::try_unfold(rest, async |rest| match rest {
                    Some(rest) => next_piece(rest).await.map(Some),
                    None => Ok(None),
                });
                let all = stream::once(Ok(first)).chain(rest);
                Body::from_stream(all.map(|piece| piece.map_err(|_| io::Error::other("stopping"))))
            }
        };
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }

    /// Yields the text of the response. Each row is built only when it is reached.
    pub(super) fn pieces(
        self,
        describe: impl Fn(&T, &mut Fields<'_>),
    ) -> impl Iterator<Item = Vec<u8>> {
        let Self { rows, columns, summary } = self;
        let (opening, closing) = match summary.map(|summary| summary.to_string()) {
            Some(summary) => (summary.replace('}', r#","items":["#), "]}"),
            None => ("[".into(), "]"),
        };
        let rows = rows.into_iter().enumerate().map(move |(index, row)| {
            let mut text = if index == 0 { Vec::new() } else { vec![b','] };
            // Nothing can go wrong in writing a `Value` to memory.
            let _ = serde_json::to_writer(&mut text, &columns.build(|out| describe(&row, out)));
            text
        });
        [opening.into()].into_iter().chain(rows).chain([closing.into()])
    }
}

type Pieces = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// Returns the next part of the text, and the iterator if more may follow.
async fn next_piece(mut pieces: Pieces) -> Answer<(Vec<u8>, Option<Pieces>)> {
    offload(move || {
        let mut text = Vec::new();
        while text.len() < PIECE_BYTES {
            let Some(piece) = pieces.next() else { return (text, None) };
            text.extend(piece);
        }
        (text, Some(pieces))
    })
    .await
}
