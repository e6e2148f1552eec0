//! Permissions and topic permissions.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{Catalog, Change, Name, Permission, TopicPermission, Vhost};
use serde::Deserialize;
use serde_json::{Value, json};

use super::changes::{self, in_vhost, label};
use super::path_filter::{PathFilter, located, show};
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, delete_status};
use crate::json::document::Document;
use crate::json::listing::{Listing, Order};

const ORDER: Order = &["vhost", "user", "exchange"];

#[derive(Deserialize)]
pub struct Grantee {
    vhost: String,
    user: Name,
    exchange: Option<Name>,
}

impl Grantee {
    fn vhost_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Vhost> {
        catalog.vhost_named(&self.vhost).filter(|_| catalog.user(&self.user).is_some())
    }

    fn has_topics_in(&self, vhost: &Vhost) -> bool {
        vhost.topic_permissions().any(|permission| permission.user == self.user)
    }

    async fn put(
        &self,
        node: &Node,
        condition: Condition,
        change: Change,
        exists: impl Fn(&Vhost) -> bool,
    ) -> Answer {
        let is_new = self.vhost_in(&node.catalog()).map(|vhost| !exists(vhost));
        let is_new = is_new.ok_or_else(|| ApiError::bad("vhost_or_user_not_found"))?;
        let label = label("permissions of user", &self.user, Some(&self.vhost));
        changes::put(node, condition, &label, vec![in_vhost(&self.vhost, change)], is_new).await
    }
}

fn pattern(body: &Document, key: &str) -> Answer<Name> {
    body.required(key, Document::text).map(Name::from)
}

pub fn parse(user: &str, body: &Document) -> Answer<Change> {
    Ok(Change::PutPermission(Permission {
        user: user.into(),
        configure: pattern(body, "configure")?,
        write: pattern(body, "write")?,
        read: pattern(body, "read")?,
    }))
}

pub fn parse_topic(user: &str, body: &Document) -> Answer<Change> {
    Ok(Change::PutTopicPermission(TopicPermission {
        user: user.into(),
        exchange: body.required("exchange", Document::text)?.into(),
        write: pattern(body, "write")?,
        read: pattern(body, "read")?,
    }))
}

pub fn render(Permission { user, configure, write, read }: &Permission) -> Value {
    json!({ "user": user, "configure": configure, "write": write, "read": read })
}

pub fn render_topic(TopicPermission { user, exchange, write, read }: &TopicPermission) -> Value {
    json!({ "user": user, "exchange": exchange, "write": write, "read": read })
}

pub async fn list(selected: PathFilter, listing: Listing) -> Answer {
    let rows = |selected: &PathFilter, vhost: &Vhost| {
        vhost
            .permissions()
            .filter(|permission| selected.has_user(&permission.user))
            .map(render)
            .collect()
    };
    selected.list(listing, ORDER, rows).await
}

pub async fn get(
    State(node): State<Arc<Node>>,
    Path(grantee): Path<Grantee>,
    listing: Listing,
) -> Answer {
    let find = |vhost: &Vhost| Some(located(render(vhost.permission(&grantee.user)?), vhost));
    show(&listing, grantee.vhost_in(&node.catalog()).and_then(find))
}

pub async fn put(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(grantee): Path<Grantee>,
    body: Document,
) -> Answer {
    let change = parse(&grantee.user, &body)?;
    grantee.put(&node, condition, change, |vhost| vhost.permission(&grantee.user).is_some()).await
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(grantee): Path<Grantee>,
) -> Answer<StatusCode> {
    grantee.vhost_in(&node.catalog()).ok_or(ApiError::NotFound)?;
    let change = Change::DeletePermission { user: grantee.user };
    delete_status(condition.commit(&node, in_vhost(&grantee.vhost, change)).await?)
}

pub async fn list_topics(selected: PathFilter, listing: Listing) -> Answer {
    let rows = |selected: &PathFilter, vhost: &Vhost| {
        vhost
            .topic_permissions()
            .filter(|permission| selected.has_user(&permission.user))
            .map(render_topic)
            .collect()
    };
    selected.list(listing, ORDER, rows).await
}

/// As in RabbitMQ, a user's topic permissions in a vhost are one resource, which exists if there
/// are any. An exchange in the path counts only in a DELETE.
pub async fn get_topics(
    Path(grantee): Path<Grantee>,
    selected: PathFilter,
    listing: Listing,
) -> Answer {
    let vhost = grantee.vhost_in(&selected.catalog);
    vhost.filter(|vhost| grantee.has_topics_in(vhost)).ok_or(ApiError::NotFound)?;
    list_topics(selected, listing).await
}

pub async fn put_topic(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(grantee): Path<Grantee>,
    body: Document,
) -> Answer {
    let change = parse_topic(&grantee.user, &body)?;
    grantee.put(&node, condition, change, |vhost| grantee.has_topics_in(vhost)).await
}

pub async fn delete_topics(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(grantee): Path<Grantee>,
) -> Answer<StatusCode> {
    let catalog = node.catalog();
    grantee
        .vhost_in(&catalog)
        .filter(|vhost| grantee.has_topics_in(vhost))
        .ok_or(ApiError::NotFound)?;
    let Grantee { vhost, user, exchange } = grantee;
    condition
        .commit(&node, in_vhost(&vhost, Change::DeleteTopicPermission { user, exchange }))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
