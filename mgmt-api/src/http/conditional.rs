//! Conditional requests: `ETag` on a read, and `If-Match` or `If-None-Match` on a change.
//!
//! The condition is tested here, and again as the change is committed, so that of two who save
//! at once only one succeeds.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use headers::{ETag, HeaderMapExt, IfMatch, IfNoneMatch};
use lebre_broker::Node;
use lebre_engine::ErrorKind;
use lebre_engine::catalog::{Command, CommandOutcome, Expectation, Name, Object, PolicyKind};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use super::error::{Answer, ApiError};

/// The kind of object that a route's path names.
#[derive(Clone, Copy)]
pub enum Versioned {
    User,
    Vhost,
    Permission,
    TopicPermissions,
    Policy(PolicyKind),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Segments {
    vhost: Name,
    user: Name,
    name: Name,
}

/// What a request expects of the object that it changes. Handlers commit through it.
#[derive(Clone, Default)]
pub struct Condition(Option<Expectation>);

impl Versioned {
    fn object(self, Segments { vhost, user, name }: Segments) -> Object {
        match self {
            Self::User => Object::User(user),
            Self::Vhost => Object::Vhost(vhost),
            Self::Permission => Object::Permission { vhost, user },
            Self::TopicPermissions => Object::TopicPermissions { vhost, user },
            Self::Policy(kind) => Object::Policy { vhost, kind, name },
        }
    }
}

pub async fn pass(
    State((node, versioned)): State<(Arc<Node>, Versioned)>,
    Path(segments): Path<Segments>,
    mut request: Request,
    next: Next,
) -> Answer {
    let object = versioned.object(segments);
    let records = object.records(&node.catalog());
    let text = serde_json::to_vec(&records).ok().filter(|_| !records.is_empty());
    let tag = text.and_then(|text| format!("\"{:x}\"", xxh3_128(&text)).parse::<ETag>().ok());
    if request.method().is_safe() {
        let mut response = next.run(request).await;
        if let Some(tag) = tag.filter(|_| response.status().is_success()) {
            response.headers_mut().typed_insert(tag);
        }
        return Ok(response);
    }
    let wanted = request.headers().typed_get::<IfMatch>();
    let unwanted = request.headers().typed_get::<IfNoneMatch>();
    if wanted.is_some() || unwanted.is_some() {
        let error = match &tag {
            None if wanted.is_some() => Some("it has been deleted since it was read"),
            Some(tag) if wanted.is_some_and(|tags| !tags.precondition_passes(tag)) => {
                Some(Expectation::UNMET)
            }
            Some(tag) if unwanted.is_some_and(|tags| !tags.precondition_passes(tag)) => {
                Some("it exists already")
            }
            _ => None,
        };
        if let Some(error) = error {
            return Err(ApiError::PreconditionFailed(error.into()));
        }
        request.extensions_mut().insert(Condition(Some(Expectation { object, records })));
    }
    Ok(next.run(request).await)
}

impl Condition {
    /// The condition that the object stays as it is now.
    pub fn unchanged(catalog: &lebre_engine::catalog::Catalog, object: Object) -> Self {
        Self(Some(Expectation { records: object.records(catalog), object }))
    }

    pub async fn commit(self, node: &Node, command: Command) -> Answer<CommandOutcome> {
        let is_deletion_of_vhost = matches!(command, Command::DeleteVhost(_));
        let command = match (self.0, command) {
            (None, command) => command,
            (Some(expectation), command) => {
                let mut steps = match command {
                    Command::All(steps) => steps,
                    command => vec![(String::new(), command)],
                };
                steps.insert(0, (String::new(), Command::Expect(expectation)));
                Command::All(steps)
            }
        };
        node.commit(command).await.map_err(|error| {
            // RabbitMQ also answers 412 for a vhost that is protected from deletion.
            let is_protected = is_deletion_of_vhost && error.kind == ErrorKind::PreconditionFailed;
            if is_protected || error.detail == Expectation::UNMET {
                ApiError::PreconditionFailed(error.detail)
            } else {
                error.into()
            }
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Condition {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.remove().unwrap_or_default())
    }
}
