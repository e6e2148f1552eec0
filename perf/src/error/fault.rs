//! The ways in which a broker can mishandle messages.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error(
        "lost or out of order: message {got} of publisher {publisher} arrived when {due} was due"
    )]
    Skipped { publisher: u16, due: u64, got: u64 },
    #[error("lost: {0} messages are not in the queue")]
    Lost(u64),
    #[error("duplicate: message {sequence} of publisher {publisher} arrived again")]
    Duplicate { publisher: u16, sequence: u64 },
    #[error("wrong size: a body of {got} bytes arrived, and {sent} were sent")]
    WrongSize { sent: usize, got: u64 },
    #[error("damaged: a body does not start with what any publisher sent")]
    DamagedStamp,
    #[error("damaged: the body of message {sequence} of publisher {publisher} has changed")]
    DamagedFiller { publisher: u16, sequence: u64 },
    #[error("misrouted: a message for queue {route} came from queue {queue}")]
    Misrouted { route: u16, queue: u16 },
    #[error("surplus: {delivered} messages arrived, and {expected} were expected")]
    Surplus { expected: u64, delivered: u64 },
    #[error("surplus: queue {queue} holds {messages} messages after all have arrived")]
    LeftInQueue { queue: String, messages: u32 },
    #[error("refused: the broker nacked publish {tag}")]
    Nacked { tag: u64 },
    #[error("refused: the broker returned a message: {code} {text}")]
    Returned { code: u16, text: String },
    #[error("stray confirm: publish {tag} was not waiting for one")]
    StrayConfirm { tag: u64 },
}
