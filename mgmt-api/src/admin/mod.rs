//! Users, vhosts and the rules that hold in them.
//!
//! Each kind of object has one `parse`, from JSON to commands, and one `render`. Its endpoints and
//! [definitions](crate::definitions) share them.

pub mod global_parameters;
pub mod limits;
pub mod notices;
pub mod parameters;
pub mod permissions;
pub mod policies;
pub mod shovels;
pub mod users;
pub mod vhosts;

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use lebre_broker::Node;
use lebre_broker::catalog::{Actor, Catalog, Change, Command, Name, Vhost, VhostRef};
use serde::Deserialize;
use serde_json::Value;

use self::notices::Notices;
use crate::body::Document;
use crate::conditional::Condition;
use crate::error::{Answer, ApiError};
use crate::listing::{Listing, Order};
use crate::server::Context;

const VALIDATION_FAILED: &str = "Validation failed\n\n";

/// How far a listing's path narrows it. A vhost or user that it names exists. What the caller may
/// see of it differs from one kind of object to the next, so each handler decides that.
pub struct Extent {
    catalog: Arc<Catalog>,
    path: ExtentPath,
}

#[derive(Deserialize)]
struct ExtentPath {
    vhost: Option<String>,
    user: Option<String>,
    component: Option<String>,
}

impl FromRequestParts<Context> for Extent {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Answer<Self> {
        let path = Path::<ExtentPath>::from_request_parts(parts, context).await;
        let Path(path) = path.map_err(ApiError::bad)?;
        let catalog = context.node.catalog();
        let exists = path.vhost.as_ref().is_none_or(|name| catalog.vhost_named(name).is_some())
            && path.user.as_ref().is_none_or(|name| catalog.user(name).is_some());
        exists.then_some(Self { catalog, path }).ok_or(ApiError::NotFound)
    }
}

impl Extent {
    fn has_user(&self, name: &str) -> bool {
        self.path.user.as_ref().is_none_or(|user| user == name)
    }

    /// Lists what `rows` finds in each of its vhosts.
    async fn list(
        self,
        listing: Listing,
        order: Order,
        rows: impl Fn(&Self, &Vhost) -> Vec<Value> + Send + 'static,
    ) -> Answer {
        let gather = move || {
            let vhosts: Vec<_> = match &self.path.vhost {
                Some(name) => self.catalog.vhost_named(name).into_iter().collect(),
                None => self.catalog.vhosts().collect(),
            };
            let rows_of = |vhost| rows(&self, vhost).into_iter().map(move |it| located(it, vhost));
            vhosts.into_iter().flat_map(rows_of).collect()
        };
        listing.unpaged().answer(order, gather, |row, out| out.put_all(row)).await
    }
}

/// Renderers leave the vhost out, since one vhost's export has none.
pub fn located(mut object: Value, vhost: &Vhost) -> Value {
    object["vhost"] = (*vhost.record.name).into();
    object
}

/// A change that tags allow, and no permission pattern limits.
pub fn in_vhost(vhost: &str, change: Change) -> Command {
    Command::In(VhostRef::Name(vhost.into()), Actor::default(), change)
}

/// How errors and notices name an object.
pub fn label(kind: &str, name: &str, vhost: Option<&str>) -> String {
    match vhost {
        Some(vhost) => format!("{kind} '{name}' in vhost '{vhost}'"),
        None => format!("{kind} '{name}'"),
    }
}

/// For a log or a terminal, where a name must not start a line of its own.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.replace(VALIDATION_FAILED, "").trim_end().chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

fn invalid(reason: impl Display) -> ApiError {
    ApiError::bad(format_args!("{VALIDATION_FAILED}{reason}\n"))
}

fn show(listing: &Listing, object: Option<Value>) -> Answer {
    object.map(|object| listing.one(|out| out.put_all(&object))).ok_or(ApiError::NotFound)
}

/// The vhost that a write goes to.
pub fn target<'a>(catalog: &'a Catalog, vhost: &str) -> Answer<&'a Vhost> {
    catalog.vhost_named(vhost).ok_or_else(|| ApiError::MissingTarget("vhost_not_found".into()))
}

/// Commits all that one PUT comes to, and answers it.
async fn put(
    node: &Node,
    condition: Condition,
    label: &str,
    commands: Vec<Command>,
    is_new: bool,
) -> Answer {
    put_noting(node, condition, label, commands, is_new, Notices::default()).await
}

async fn put_noting(
    node: &Node,
    condition: Condition,
    label: &str,
    commands: Vec<Command>,
    is_new: bool,
    mut notices: Notices,
) -> Answer {
    for command in &commands {
        notices.examine(label, command);
    }
    condition.commit(node, together(label, commands)).await?;
    notices.log();
    Ok(notices.answer(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT }))
}

fn together(label: &str, commands: Vec<Command>) -> Command {
    match <[Command; 1]>::try_from(commands) {
        Ok([command]) => command,
        Err(commands) => Command::All(commands.into_iter().map(|it| (label.into(), it)).collect()),
    }
}

/// Tags are a list, or one string with commas.
fn tags(body: &Document) -> Answer<Option<Vec<Name>>> {
    let tags: Option<Vec<_>> = match body.get("tags") {
        None => return Ok(None),
        Some(Value::String(tags)) => Some(tags.split(',').collect()),
        Some(Value::Array(tags)) => tags.iter().map(Value::as_str).collect(),
        Some(_) => None,
    };
    let tags = tags.ok_or_else(|| ApiError::bad("'tags' must be a string or a list of strings"))?;
    Ok(Some(tags.into_iter().map(str::trim).filter(|it| !it.is_empty()).map(Name::from).collect()))
}

/// The object under `key`, which has no fields if it is absent. RabbitMQ writes that as `[]`.
fn nested(body: &Document, key: &str) -> Answer<Document> {
    match body.get(key) {
        None => Ok(Document::default()),
        Some(Value::Array(items)) if items.is_empty() => Ok(Document::default()),
        Some(Value::Object(fields)) => Ok(Document(fields.clone())),
        Some(_) => Err(ApiError::bad(format_args!("'{key}' must be an object"))),
    }
}

/// The `value` of a parameter or a limit, for which a null is not the same as none.
fn value_of(body: &Document) -> Answer<&Value> {
    body.0.get("value").ok_or_else(|| ApiError::bad("'value' is missing"))
}

/// A priority or a limit, which RabbitMQ does not take as a string.
fn whole_number(name: &str, value: &Value) -> Answer<i64> {
    let with_point = || value.to_string().strip_suffix(".0")?.parse().ok();
    let refusal = || invalid(format_args!("{name} should be a whole number, without quotes"));
    value.as_i64().or_else(with_point).ok_or_else(refusal)
}
