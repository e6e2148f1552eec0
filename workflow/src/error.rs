use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Each names the element at fault.
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
    /// Another connection may do better.
    #[error("no connection to the broker: {0}")]
    Lost(String),
    #[error("the broker refuses: {0}")]
    Refused(String),
    #[error("{0}")]
    Unable(String),
}

impl Error {
    pub(crate) fn invalid(fault: impl std::fmt::Display) -> Self {
        Self::Invalid(vec![fault.to_string()])
    }
}

/// Such as `"a", "b"`, for a message.
pub fn quoted_list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("\"{name}\"")).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}

impl From<lapin::Error> for Error {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            ErrorKind::ProtocolError(refusal)
                if matches!(
                    refusal.kind(),
                    AMQPErrorKind::Soft(
                        AMQPSoftError::ACCESSREFUSED | AMQPSoftError::PRECONDITIONFAILED
                    ) | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)
                ) =>
            {
                Self::Refused(refusal.get_message().to_string())
            }
            _ => Self::Lost(error.to_string()),
        }
    }
}
