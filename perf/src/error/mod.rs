//! Why a run failed.

mod fault;
mod stall;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use lebre_codec::{FrameError, SyntaxError};

pub use self::fault::Fault;
pub use self::stall::Stall;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection was lost: {0}")]
    Disconnected(io::Error),
    #[error("the broker closed the {scope}: {code} {text}")]
    Closed { scope: &'static str, code: u16, text: String },
    #[error("the broker did not answer within {0:?}")]
    NoAnswer(Duration),
    #[error("{0}")]
    Stalled(Stall),
    #[error("the peer does not speak AMQP 0-9-1: {0}")]
    Framing(#[from] FrameError),
    #[error("the broker sent a malformed frame: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the broker broke the protocol: {0}")]
    Protocol(String),
    #[error("over AMQP 1.0: {0}")]
    Amqp10(String),
    #[error("cannot measure the ceiling: {0}")]
    Ceiling(io::Error),
    #[error("the broker cancelled a consumer")]
    Cancelled,
    #[error("{0}")]
    Fault(#[from] Fault),
    #[error("queue {queue} already holds {messages} messages")]
    QueueInUse { queue: String, messages: u32 },
    #[error("{0}")]
    Plan(&'static str),
    #[error("{0}")]
    WrongOutcome(String),
    #[error("cannot measure process {pid}: {cause}")]
    Process { pid: u32, cause: io::Error },
    #[error("cannot use {}: {what}", folder.display())]
    Folder { folder: PathBuf, what: &'static str },
    #[error("interrupted")]
    Interrupted,
    #[error("{cause}; {prefix}* may be left on the broker")]
    NotCleanedUp { prefix: String, cause: Box<Error> },
}
