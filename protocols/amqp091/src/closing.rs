//! The exchange of `connection.close` and `close-ok`.

use std::time::{Duration, Instant};

use lebre_codec::{Frame, FrameKind, Method};

const CLOSE_OK_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the application of a closing connection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// The application asked to close, and gets its answer once the client is released.
    AwaitsCloseOk,
    /// The broker has sent `close`. After a framing error the answer cannot be read.
    OwesCloseOk {
        deadline: Instant,
        is_readable: bool,
    },
    /// The application has been sent `close-ok`.
    Answered,
    Finished,
}

impl Closing {
    pub fn after_close(now: Instant) -> Self {
        Self::OwesCloseOk { deadline: now + CLOSE_OK_TIMEOUT, is_readable: true }
    }

    pub fn deadline(self) -> Option<Instant> {
        match self {
            Self::OwesCloseOk { deadline, .. } => Some(deadline),
            Self::AwaitsCloseOk | Self::Answered | Self::Finished => None,
        }
    }

    #[must_use]
    pub fn without_framing(self) -> Self {
        match self {
            Self::OwesCloseOk { deadline, .. } => {
                Self::OwesCloseOk { deadline, is_readable: false }
            }
            other => other,
        }
    }

    /// Discards input up to the application's `close-ok`, or its own `close` if the two crossed.
    #[must_use]
    pub fn discard(mut self, rest: &mut &[u8], frame_max: usize) -> Self {
        while let Self::OwesCloseOk { is_readable: true, .. } = self {
            let frame = match Frame::parse(rest, frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => return self,
                Err(_) => {
                    self = self.without_framing();
                    break;
                }
            };
            *rest = &rest[frame.wire_len()..];
            if (frame.kind, frame.channel) == (FrameKind::Method, 0) {
                match Method::parse(frame.payload) {
                    Ok(Method::ConnectionCloseOk(_)) => self = Self::Finished,
                    Ok(Method::ConnectionClose(_)) => self = Self::AwaitsCloseOk,
                    _ => {}
                }
            }
        }
        *rest = &[];
        self
    }
}
