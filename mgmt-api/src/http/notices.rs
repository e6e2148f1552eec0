//! Warnings about a change that is accepted, but will not have the effect that it has in RabbitMQ
//! or that it seems to ask for.
//!
//! Tools expect 204, which has no body, so the warnings go in a header.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lebre_codec::Table;
use lebre_engine::auth;
use lebre_engine::catalog::{Change, Command, IgnoredKey, Password, ignored_keys};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use super::error::VALIDATION_FAILED;

/// The start of the notice for a definitions file that has no objects.
pub const NOTHING_IMPORTED: &str = "nothing was imported";
/// The component of the parameters that define shovels.
pub const SHOVEL: &str = "shovel";
const HEADER: &str = "lebre-notice";
/// These are percent-encoded in the header, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// A label in the header is cut to this length, because proxies refuse responses with large
/// headers.
const MAX_SHOWN_BYTES: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    Shovel,
    Federation,
    Mirroring,
    Tracing,
    UnusableHash,
    MisplacedQueueType,
    Reserved,
    NotForOneVhost,
    NothingDefined,
}

impl Notice {
    fn text(self) -> &'static str {
        match self {
            Self::Shovel => "shovels are kept but not run",
            Self::Federation => "federation settings are kept but not run",
            Self::Mirroring => "ha-* keys are kept but not needed",
            Self::Tracing => "tracing is not available",
            Self::UnusableHash => {
                "no password will match, as the hash's length does not suit its hashing_algorithm"
            }
            Self::MisplacedQueueType => "default_queue_type counts only within metadata",
            Self::Reserved => "what only the broker may declare is skipped",
            Self::NotForOneVhost => "an import into one vhost skips what belongs to the node",
            Self::NothingDefined => NOTHING_IMPORTED,
        }
    }
}

/// The labels of the objects that each notice is about. A label never holds a value, and so no
/// secret.
#[derive(Debug, Default)]
pub struct Notices(BTreeMap<Notice, Vec<String>>);

impl Notices {
    pub fn add(&mut self, notice: Notice, label: &str) {
        let labels = self.0.entry(notice).or_default();
        if labels.last().is_none_or(|last| last != label) {
            labels.push(label.into());
        }
    }

    /// Adds the notices that a command calls for.
    pub fn examine(&mut self, label: &str, command: &Command) {
        match command {
            Command::PutUser { password: Some(password), .. } if has_wrong_length(password) => {
                self.add(Notice::UnusableHash, label);
            }
            Command::In(_, _, Change::SetParameter { component, json: Some(_), .. }) => {
                let is_shovel = &**component == SHOVEL;
                self.add(if is_shovel { Notice::Shovel } else { Notice::Federation }, label);
            }
            Command::In(_, _, Change::PutPolicy(policy)) => {
                for (_, reason) in ignored_keys(Table::trusted(&policy.definition)) {
                    match reason {
                        IgnoredKey::Mirroring => self.add(Notice::Mirroring, label),
                        IgnoredKey::Federation => self.add(Notice::Federation, label),
                    }
                }
            }
            _ => {}
        }
    }

    pub fn log(&self) {
        for (notice, labels) in &self.0 {
            for label in labels {
                tracing::warn!("{}: {}", notice.text(), one_line(label));
            }
        }
    }

    /// Makes a response with the notices in a header and, if the status allows one, in the body
    /// too.
    pub fn answer(&self, status: StatusCode) -> Response {
        let lines: Vec<_> =
            self.0.iter().map(|(notice, labels)| summary(*notice, labels)).collect();
        if lines.is_empty() {
            return status.into_response();
        }
        let header = header(&lines.join("; "));
        if status == StatusCode::NO_CONTENT {
            (status, header).into_response()
        } else {
            (status, header, Json(json!({ "notices": lines }))).into_response()
        }
    }
}

pub fn header(text: &str) -> [(&'static str, String); 1] {
    [(HEADER, utf8_percent_encode(text, ESCAPED).to_string())]
}

/// Names only the first object. The log names them all.
fn summary(notice: Notice, labels: &[String]) -> String {
    let mut first = one_line(labels.first().map_or("", String::as_str));
    if first.len() > MAX_SHOWN_BYTES {
        first.truncate(first.floor_char_boundary(MAX_SHOWN_BYTES));
        first.push_str("...");
    }
    match labels.len().saturating_sub(1) {
        0 => format!("{}: {first}", notice.text()),
        more => format!("{}: {first}, and {more} more that the log names", notice.text()),
    }
}

/// Escapes text for a log or a terminal, where a name must not start a line of its own.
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

/// Whether the hash is not empty and has the wrong length for its algorithm.
fn has_wrong_length(Password { hashing, hash }: &Password) -> bool {
    !hash.is_empty() && hash.len() != auth::hash_password(*hashing, b"").hash.len()
}
