//! Refusals, with RabbitMQ's codes and texts. Client libraries match on those texts.

use std::fmt::{self, Display};

use lebre_codec::{MethodId, ReplyCode};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} - {detail}", code.name())]
pub struct Error {
    pub code: ReplyCode,
    pub detail: String,
    /// Whether the close names the method that was being handled.
    names_method: bool,
    is_conflict: bool,
}

impl Error {
    #[cold]
    pub fn new(code: ReplyCode, detail: impl Display) -> Self {
        Self { code, detail: detail.to_string(), names_method: true, is_conflict: false }
    }

    #[must_use]
    pub fn without_method(self) -> Self {
        Self { names_method: false, ..self }
    }

    /// The ids for the close, given the method that was being handled.
    pub fn method(&self, handled: MethodId) -> MethodId {
        if self.names_method { handled } else { MethodId::default() }
    }

    /// Says which of several things was refused.
    pub(crate) fn about(self, label: &str) -> Self {
        if label.is_empty() {
            return self;
        }
        Self { detail: format!("{label}: {}", self.detail), ..self }
    }

    /// A queue or an exchange of that name exists, and differs.
    pub fn conflict(detail: impl Display) -> Self {
        Self { is_conflict: true, ..Self::precondition(detail) }
    }

    pub fn is_conflict(&self) -> bool {
        self.is_conflict || self.code == ReplyCode::ResourceLocked
    }

    pub fn not_allowed(detail: impl Display) -> Self {
        Self::new(ReplyCode::NotAllowed, detail)
    }

    pub fn refused(detail: impl Display) -> Self {
        Self::new(ReplyCode::AccessRefused, detail)
    }

    pub fn precondition(detail: impl Display) -> Self {
        Self::new(ReplyCode::PreconditionFailed, detail)
    }

    pub fn not_implemented(detail: impl Display) -> Self {
        Self::new(ReplyCode::NotImplemented, detail)
    }

    pub fn forced(detail: impl Display) -> Self {
        Self::new(ReplyCode::ConnectionForced, detail).without_method()
    }

    pub fn stopping() -> Self {
        Self::forced("the broker is stopping")
    }

    /// What was asked may or may not have been done.
    pub fn cut_off() -> Self {
        Self::forced("this node is drained, or has lost touch with its cluster; connect to another")
    }

    pub fn no_vhost(name: &str) -> Self {
        Self::new(ReplyCode::NotFound, format_args!("no vhost '{name}'"))
    }

    pub fn not_found(resource: Resource<'_>) -> Self {
        Self::new(ReplyCode::NotFound, format_args!("no {resource}"))
    }

    pub fn locked(queue: Resource<'_>) -> Self {
        let detail = format_args!(
            "cannot obtain exclusive access to locked {queue}. It could be originally declared \
             on another connection or the exclusive property value does not match that of the \
             original declaration."
        );
        Self::new(ReplyCode::ResourceLocked, detail)
    }

    pub fn default_exchange() -> Self {
        Self::refused("operation not permitted on the default exchange")
    }

    /// The text on the wire, which is a short string.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }
}

/// Reads as `queue 'q' in vhost '/'`.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn name(self) -> &'a str {
        self.name
    }

    pub(crate) fn as_permissions_name_it(self) -> Self {
        let is_default = (self.kind, self.name) == ("exchange", "");
        Self { name: if is_default { "amq.default" } else { self.name }, ..self }
    }

    /// Refuses a new name that starts with `amq.`.
    pub fn check_not_reserved(self) -> Result<(), Error> {
        let Self { kind, name, .. } = self;
        if name.starts_with("amq.") {
            let detail = format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'");
            return Err(Error::refused(detail));
        }
        Ok(())
    }
}

impl Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
