//! What the handlers that change the catalog share.

use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{Actor, Catalog, Change, Command, Vhost, VhostRef};

use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError};
use crate::http::notices::Notices;

/// Makes a command that no permission pattern limits, for a change that the caller's tags allow.
pub fn in_vhost(vhost: &str, change: Change) -> Command {
    Command::In(VhostRef::Name(vhost.into()), Actor::owner(), change)
}

/// Returns the words by which errors and notices name an object.
pub fn label(kind: &str, name: &str, vhost: Option<&str>) -> String {
    match vhost {
        Some(vhost) => format!("{kind} '{name}' in vhost '{vhost}'"),
        None => format!("{kind} '{name}'"),
    }
}

/// Looks up the vhost that a write goes to.
pub fn target<'a>(catalog: &'a Catalog, vhost: &str) -> Answer<&'a Vhost> {
    catalog.vhost_named(vhost).ok_or_else(|| ApiError::MissingTarget("vhost_not_found".into()))
}

/// Commits the commands of one PUT together, and returns its response.
pub async fn put(
    node: &Node,
    condition: Condition,
    label: &str,
    commands: Vec<Command>,
    is_new: bool,
) -> Answer {
    put_with_notices(node, condition, label, commands, is_new, Notices::default()).await
}

pub async fn put_with_notices(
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

pub fn together(label: &str, commands: Vec<Command>) -> Command {
    match <[Command; 1]>::try_from(commands) {
        Ok([command]) => command,
        Err(commands) => {
            Command::All(commands.into_iter().map(|command| (label.into(), command)).collect())
        }
    }
}

/// RabbitMQ drops line breaks from a name that is being declared, over HTTP as over AMQP.
pub fn clean_name(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}
