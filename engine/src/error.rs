//! Why the engine refuses something. The texts are RabbitMQ's, because client libraries match on them.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub kind: ErrorKind,
    pub detail: String,
}

/// Each protocol maps these to its own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A permission is missing.
    AccessRefused,
    NotFound,
    /// The queue is exclusive to another connection.
    Locked,
    /// A queue or an exchange of that name exists, and differs.
    Conflict,
    /// The request is invalid, or does not fit the state of what it names.
    PreconditionFailed,
    /// The client may not open the vhost, or has reached a limit on connections, channels or consumers.
    NotAllowed,
    NotImplemented,
    /// The broker ends the connection, or cannot serve it, through no fault of the request.
    Unavailable,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, detail: impl Display) -> Self {
        Self { kind, detail: detail.to_string() }
    }

    /// Says which of several things was refused.
    pub(crate) fn about(self, label: &str) -> Self {
        if label.is_empty() {
            return self;
        }
        Self { detail: format!("{label}: {}", self.detail), ..self }
    }

    pub(crate) fn conflict(detail: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, detail)
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self.kind, ErrorKind::Conflict | ErrorKind::Locked)
    }

    pub(crate) fn not_allowed(detail: impl Display) -> Self {
        Self::new(ErrorKind::NotAllowed, detail)
    }

    pub(crate) fn refused(detail: impl Display) -> Self {
        Self::new(ErrorKind::AccessRefused, detail)
    }

    pub fn precondition(detail: impl Display) -> Self {
        Self::new(ErrorKind::PreconditionFailed, detail)
    }

    pub(crate) fn not_implemented(detail: impl Display) -> Self {
        Self::new(ErrorKind::NotImplemented, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, detail)
    }

    pub fn stopping() -> Self {
        Self::unavailable("the broker is stopping")
    }

    /// Whatever was asked may or may not have been done.
    pub fn cut_off() -> Self {
        Self::unavailable(
            "this node is drained, or has lost touch with its cluster; connect to another",
        )
    }

    pub fn no_vhost(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format_args!("no vhost '{name}'"))
    }

    pub fn not_found(resource: Resource<'_>) -> Self {
        Self::new(ErrorKind::NotFound, format_args!("no {resource}"))
    }

    pub(crate) fn locked(queue: Resource<'_>) -> Self {
        let detail = format_args!(
            "cannot obtain exclusive access to locked {queue}. It could be originally declared \
             on another connection or the exclusive property value does not match that of the \
             original declaration."
        );
        Self::new(ErrorKind::Locked, detail)
    }

    pub(crate) fn default_exchange() -> Self {
        Self::refused("operation not permitted on the default exchange")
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

    pub(crate) fn name(self) -> &'a str {
        self.name
    }

    pub(crate) fn as_permissions_name_it(self) -> Self {
        let is_default = (self.kind, self.name) == ("exchange", "");
        Self { name: if is_default { "amq.default" } else { self.name }, ..self }
    }

    /// Refuses a new name that starts with `amq.`.
    pub(crate) fn check_not_reserved(self) -> Result<(), Error> {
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
