//! The errors that close a channel or a connection. Their codes and texts are RabbitMQ's.

use std::fmt::Display;

use lebre_codec::{Frame, MethodId, ReplyCode, SyntaxError};
use lebre_engine::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    pub code: ReplyCode,
    detail: String,
    /// Whether the close names the method that was being handled.
    names_method: bool,
}

impl From<Error> for Exception {
    #[cold]
    fn from(Error { kind, detail }: Error) -> Self {
        let code = match kind {
            ErrorKind::AccessRefused => ReplyCode::AccessRefused,
            ErrorKind::NotFound => ReplyCode::NotFound,
            ErrorKind::Locked => ReplyCode::ResourceLocked,
            ErrorKind::Conflict | ErrorKind::PreconditionFailed => ReplyCode::PreconditionFailed,
            ErrorKind::NotAllowed => ReplyCode::NotAllowed,
            ErrorKind::NotImplemented => ReplyCode::NotImplemented,
            ErrorKind::Unavailable => ReplyCode::ConnectionForced,
        };
        Self { code, detail, names_method: kind != ErrorKind::Unavailable }
    }
}

impl Exception {
    #[cold]
    pub(crate) fn new(code: ReplyCode, detail: impl Display) -> Self {
        Self { code, detail: detail.to_string(), names_method: true }
    }

    pub(crate) fn without_method(self) -> Self {
        Self { names_method: false, ..self }
    }

    /// The ids for the close, given the method that was being handled.
    pub(crate) fn method(&self, handled: MethodId) -> MethodId {
        if self.names_method { handled } else { MethodId::default() }
    }

    /// The text on the wire, which is a short string.
    pub fn reply_text(&self) -> String {
        let mut text = format!("{} - {}", self.code.name(), self.detail);
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }

    pub(crate) fn not_implemented(detail: impl Display) -> Self {
        Self::new(ReplyCode::NotImplemented, detail)
    }

    pub(crate) fn undecodable(error: SyntaxError) -> Self {
        Self::new(ReplyCode::FrameError, format_args!("cannot decode the frame: {error}"))
    }

    pub(crate) fn expected(detail: impl Display) -> Self {
        Self::new(ReplyCode::UnexpectedFrame, format_args!("expected {detail} instead"))
    }

    pub(crate) fn expected_method() -> Self {
        Self::expected("method frame, got non method frame")
    }

    pub(crate) fn unexpected_frame(Frame { kind, channel, .. }: Frame<'_>) -> Self {
        let detail = format_args!("type {}, not expected on channel {channel}", kind as u8);
        Self::new(ReplyCode::UnexpectedFrame, detail).without_method()
    }

    pub(crate) fn unexpected_method(state: &str) -> Self {
        let detail = format_args!("unexpected method in connection state {state}");
        Self::new(ReplyCode::ChannelError, detail)
    }

    pub(crate) fn second_open() -> Self {
        Self::new(ReplyCode::ChannelError, "second 'channel.open' seen")
    }
}
