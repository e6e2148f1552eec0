//! The limits of vhosts and of users.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::auth::Tag;
use lebre_engine::catalog::{Change, Command, Limit, LimitValues, Vhost};
use serde_json::{Value, json};

use super::changes::{in_vhost, target};
use super::path_filter::PathFilter;
use crate::http::access::Caller;
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, invalid};
use crate::json::document::{Document, value_of, whole_number};
use crate::json::listing::{BY_NAME, Listing};

/// The limits that one kind of object can have.
pub struct Limits(pub [Limit; 2]);

pub const VHOST: Limits = Limits([Limit::Connections, Limit::Queues]);
pub const USER: Limits = Limits([Limit::Connections, Limit::Channels]);

pub fn name(limit: Limit) -> &'static str {
    match limit {
        Limit::Connections => "max-connections",
        Limit::Channels => "max-channels",
        Limit::Queues => "max-queues",
    }
}

impl Limits {
    fn named(&self, text: &str) -> Option<Limit> {
        self.0.into_iter().find(|limit| name(*limit) == text)
    }

    fn parse_one(&self, text: &str, value: &Value) -> Answer<(Limit, i64)> {
        let limit = self.named(text).ok_or_else(|| {
            let known = self.0.map(name).join(" and ");
            invalid(format_args!("Unrecognised limit '{text}'; the limits are {known}"))
        })?;
        Ok((limit, whole_number(text, value)?))
    }

    pub fn parse(&self, limits: &Document) -> Answer<LimitValues> {
        limits.0.iter().map(|(name, value)| self.parse_one(name, value)).collect()
    }
}

pub fn render(limits: &LimitValues) -> Value {
    limits.iter().map(|(limit, value)| (name(*limit), *value)).collect()
}

pub fn of_user(user: &str, limit: Limit, value: Option<i64>) -> Command {
    Command::SetUserLimit { user: user.into(), limit, value }
}

pub async fn list_of_vhosts(selected: PathFilter, caller: Caller, listing: Listing) -> Answer {
    let rows = move |_: &PathFilter, vhost: &Vhost| {
        let limits = &vhost.record.limits;
        let is_listed = !limits.is_empty() && caller.may_observe(vhost);
        is_listed.then(|| json!({ "value": render(limits) })).into_iter().collect()
    };
    selected.list(listing, BY_NAME, rows).await
}

pub async fn put_of_vhost(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((vhost, name)): Path<(String, String)>,
    body: Document,
) -> Answer<StatusCode> {
    target(&node.catalog(), &vhost)?;
    let (limit, value) = VHOST.parse_one(&name, value_of(&body)?)?;
    condition.commit(&node, in_vhost(&vhost, Change::SetLimit(limit, Some(value)))).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_of_vhost(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((vhost, name)): Path<(String, String)>,
) -> Answer<StatusCode> {
    target(&node.catalog(), &vhost)?;
    if let Some(limit) = VHOST.named(&name) {
        condition.commit(&node, in_vhost(&vhost, Change::SetLimit(limit, None))).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list_of_users(selected: PathFilter, listing: Listing) -> Answer {
    let rows = move || {
        let users = selected.catalog.users();
        let users = users.filter(|user| !user.limits.is_empty() && selected.has_user(&user.name));
        users.map(|user| json!({ "user": user.name, "value": render(&user.limits) })).collect()
    };
    listing.unpaged().answer(&["user"], rows, |row, out| out.put_all(row)).await
}

/// The caller is checked first, or a 404 would tell which users exist.
pub async fn list_of_user(
    Path(user): Path<String>,
    caller: Caller,
    selected: Answer<PathFilter>,
    listing: Listing,
) -> Answer {
    caller.check_is_or_has(&user, Tag::Monitoring)?;
    list_of_users(selected?, listing).await
}

pub async fn put_of_user(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((user, name)): Path<(String, String)>,
    body: Document,
) -> Answer<StatusCode> {
    let (limit, value) = USER.parse_one(&name, value_of(&body)?)?;
    condition.commit(&node, of_user(&user, limit, Some(value))).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_of_user(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((user, name)): Path<(String, String)>,
) -> Answer<StatusCode> {
    node.catalog().user(&user).ok_or_else(|| ApiError::MissingTarget("user_not_found".into()))?;
    if let Some(limit) = USER.named(&name) {
        condition.commit(&node, of_user(&user, limit, None)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
