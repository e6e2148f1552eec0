//! `/api/workflows` and `/api/worklist`. What the streams of workflows mean is worked out by the very
//! code that runs them.

pub mod instance;
pub mod lists;
pub mod worklist;

use std::ops::Range;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use lebre_broker::operator::{Operator, StreamReader};
use lebre_engine::ErrorKind;
use lebre_engine::catalog::Catalog;
use lebre_engine::data::Message;
use serde::Deserialize;

use crate::context::Context;
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};

/// How many messages of a shared stream are read at a time, when it is searched from its end.
const WINDOW: u64 = 1000;

/// The streams of the vhost in the path, as the caller may read them.
pub struct Streams {
    vhost: String,
    operator: Operator,
    catalog: Arc<Catalog>,
}

impl Streams {
    async fn open(&self, name: &str) -> Answer<Option<StreamReader>> {
        match self.operator.open_stream(name.into()).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    async fn existing(&self, name: &str) -> Answer<StreamReader> {
        self.open(name).await?.ok_or(ApiError::NotFound)
    }
}

/// Splits the offsets into windows, the latest first.
fn windows(offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let ends = std::iter::successors(Some(offsets.end), |end| end.checked_sub(WINDOW));
    ends.take_while(move |end| *end > offsets.start).map(|end| end.saturating_sub(WINDOW)..end)
}

fn header<'a>(message: &Message<'a>, name: &str) -> Option<&'a [u8]> {
    lebre_engine::message::properties(message).headers?.get(name)?.as_string()
}

impl FromRequestParts<Context> for Streams {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Segments {
            vhost: String,
        }
        let caller = Caller::from_request_parts(parts, context).await?;
        let Path(Segments { vhost }) =
            Path::from_request_parts(parts, context).await.map_err(ApiError::bad)?;
        let operator = Operator::new(&context.node, &vhost, caller.principal())?;
        Ok(Self { vhost, operator, catalog: context.node.catalog() })
    }
}
