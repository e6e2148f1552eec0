//! Lists of anything, with RabbitMQ's `page`, `page_size`, `name`, `use_regex`, `sort`,
//! `sort_reverse` and `columns`.

mod filter;
mod order;
mod page;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use self::filter::NameFilter;
use self::order::Key;
pub use self::order::cut;
pub use self::page::Page;
use self::page::{Paging, Summary};
use super::fields::{Columns, Fields};
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;

const MAX_PATHS: usize = 200;
const MAX_PATH_BYTES: usize = 255;

/// The fields by which a listing is sorted, after any that the client names.
pub type Order = &'static [&'static str];
pub const BY_NAME: Order = &["vhost", "name"];

/// What the client asks of a listing. Handlers take it as an argument.
#[derive(Clone)]
pub struct Listing {
    columns: Columns,
    sort: Vec<String>,
    is_reversed: bool,
    paging: Option<Paging>,
    name: Option<String>,
    name_is_pattern: bool,
    /// The fields in which `name` is looked for.
    searched: Order,
    is_always_paged: bool,
}

impl Listing {
    fn parse(query: &Query) -> Answer<Self> {
        let paging = Paging::parse(query)?;
        Ok(Self {
            columns: Columns::of(paths(query, "columns", MAX_PATHS)?),
            sort: paths(query, "sort", 4)?.into_iter().map(String::from).collect(),
            is_reversed: query.flag("sort_reverse"),
            // As in RabbitMQ, only pages are filtered.
            name: paging.and(query.text("name")).map(String::from),
            name_is_pattern: query.flag("use_regex"),
            searched: &["name"],
            is_always_paged: query.flag("paged"),
            paging,
        })
    }

    /// Turns paging off, for a list that RabbitMQ gives whole whatever `page` says. A client can
    /// still page it with `paged=true`.
    pub fn unpaged(self) -> Self {
        if self.is_always_paged { self } else { Self { paging: None, name: None, ..self } }
    }

    /// Has `name` search these fields instead, if the client gave `paged=true`.
    pub fn searching(self, searched: Order) -> Self {
        if self.is_always_paged { Self { searched, ..self } } else { self }
    }

    pub fn is_paged(&self) -> bool {
        self.paging.is_some()
    }

    /// Answers with one object, in the columns that were asked for.
    pub fn one(&self, describe: impl FnOnce(&mut Fields<'_>)) -> Response {
        Json(self.columns.build(describe)).into_response()
    }

    /// Lists JSON objects that are already built. This is only for lists that are never long.
    pub async fn of_values(self, order: Order, rows: Vec<Value>) -> Answer {
        self.answer(order, || rows, |row, out| out.put_all(row)).await
    }

    /// Lists rows of any number. Both closures run off the async threads.
    pub async fn answer<T: Send + 'static>(
        self,
        order: Order,
        rows: impl FnOnce() -> Vec<T> + Send + 'static,
        describe: impl Fn(&T, &mut Fields<'_>) + Send + 'static,
    ) -> Answer {
        let select = move || self.select(order, rows(), &describe).map(|page| (page, describe));
        let (page, describe) = offload(select).await??;
        page.answer(describe).await
    }

    /// Whether the client sorts by a field other than these.
    pub fn sorts_by_more_than(&self, names: &[&str]) -> bool {
        !self.sort.is_empty()
            && Columns::of(self.sort.iter().map(String::as_str)).wants_more_than(names)
    }

    /// Filters and sorts the rows, and cuts out the page. Only the fields that this needs are
    /// built.
    pub fn select<T>(
        self,
        order: Order,
        rows: Vec<T>,
        describe: impl Fn(&T, &mut Fields<'_>),
    ) -> Answer<Page<T>> {
        let mut filter = self.filter()?;
        let paths: Vec<_> =
            self.sort.iter().map(|path| &**path).chain(order.iter().copied()).collect();
        let searched = if filter.is_some() { self.searched } else { &[] };
        let needed = Columns::of(paths.iter().chain(searched).copied());

        let total_count = rows.len();
        let mut keyed: Vec<(Box<[Key]>, T)> = Vec::new();
        for row in rows {
            let fields = needed.build(|out| describe(&row, out));
            let names =
                searched.iter().map(|path| order::at(&fields, path).as_str().unwrap_or_default());
            if filter.as_mut().map_or(Ok(true), |filter| filter.admits_any(names))? {
                keyed.push((paths.iter().map(|path| Key::at(&fields, path)).collect(), row));
            }
        }
        let page =
            self.cut(total_count, keyed, |a, b| a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal))?;
        Ok(page.map(|(_, row)| row))
    }

    /// Like [`Self::select`] at a fraction of the cost, for rows whose fields are all text that
    /// `field` can lend.
    pub fn select_texts<'a, T>(
        self,
        order: Order,
        mut rows: Vec<T>,
        field: impl Fn(&T, &str) -> &'a [u8],
    ) -> Answer<Page<T>> {
        let total_count = rows.len();
        if let Some(mut filter) = self.filter()? {
            for row in std::mem::take(&mut rows) {
                let names =
                    self.searched.iter().filter_map(|path| str::from_utf8(field(&row, path)).ok());
                if filter.admits_any(names)? {
                    rows.push(row);
                }
            }
        }
        let sort = self.sort.clone();
        let paths: Vec<_> = sort.iter().map(String::as_str).chain(order.iter().copied()).collect();
        self.cut(total_count, rows, |a, b| {
            let mut orders = paths.iter().map(|path| field(a, path).cmp(field(b, path)));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }

    fn filter(&self) -> Answer<Option<NameFilter>> {
        self.name.as_deref().map(|name| NameFilter::new(name, self.name_is_pattern)).transpose()
    }

    fn cut<T>(
        self,
        total_count: usize,
        rows: Vec<T>,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> Answer<Page<T>> {
        let summary =
            self.paging.map(|paging| Summary::new(paging, total_count, rows.len())).transpose()?;
        let range = summary.as_ref().map_or(0..rows.len(), Summary::range);
        let rows = cut(rows, range, self.is_reversed, compare);
        Ok(Page {
            rows,
            summary: summary.map(|summary| serde_json::json!(summary)),
            columns: self.columns,
        })
    }
}

fn paths<'a>(query: &'a Query, key: &str, most: usize) -> Answer<Vec<&'a str>> {
    let paths = query.text(key).unwrap_or_default().split(',').map(str::trim);
    let paths: Vec<_> = paths.filter(|path| !path.is_empty()).collect();
    if paths.len() > most || paths.iter().any(|path| path.len() > MAX_PATH_BYTES) {
        let reason = format!("'{key}' takes up to {most} paths of up to {MAX_PATH_BYTES} bytes");
        return Err(ApiError::BadRequest(reason));
    }
    Ok(paths)
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Self::parse(&Query::parse(parts.uri.query().unwrap_or_default()))
    }
}
