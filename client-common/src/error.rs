use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is wrong. Each message names the element at fault.
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
    /// The connection failed, so a retry on a new one may succeed.
    #[error("no connection to the broker: {0}")]
    Lost(String),
    #[error("the broker refuses: {0}")]
    Refused(String),
    #[error("{0}")]
    Unable(String),
}

impl Error {
    pub fn invalid(fault: impl std::fmt::Display) -> Self {
        Self::Invalid(vec![fault.to_string()])
    }
}

/// The error for a connection or a channel that has ended without giving a reason.
pub fn closed() -> Error {
    Error::Lost("it has closed".into())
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
