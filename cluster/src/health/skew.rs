//! How far a node's clock is from the cluster's time.

use lebre_broker::member::{WallTime, span_in_words};
use lebre_engine::data::Millis;
use serde::{Deserialize, Serialize};

/// Two clocks agree if they are at most this far apart.
pub const TOLERANCE_MS: Millis = 10_000;

/// How a node's clock compares with the cluster's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skew {
    #[default]
    None,
    Fast {
        seconds: u64,
    },
    Slow {
        seconds: u64,
    },
    /// No majority has agreed yet, and the clock is this far ahead of the earliest one.
    Disputed {
        seconds: u64,
    },
}

impl Skew {
    pub fn of(own: Millis, cluster: WallTime) -> Self {
        let distance = own.abs_diff(cluster.time);
        let seconds = distance.saturating_add(500) / 1000;
        match (cluster.is_agreed, own > cluster.time) {
            _ if distance <= TOLERANCE_MS => Self::None,
            (true, true) => Self::Fast { seconds },
            (true, false) => Self::Slow { seconds },
            (false, _) => Self::Disputed { seconds },
        }
    }

    pub fn bars_leading(self) -> bool {
        matches!(self, Self::Fast { .. } | Self::Slow { .. })
    }

    /// Describes the skew in words that follow "its clock".
    pub fn in_words(self) -> Option<String> {
        const BARRED: &str = "the majority's, so the node leads nothing that another can";
        let (seconds, rest) = match self {
            Self::None => return None,
            Self::Fast { seconds } => (seconds, format!("ahead of {BARRED}")),
            Self::Slow { seconds } => (seconds, format!("behind {BARRED}")),
            Self::Disputed { seconds } => {
                (seconds, "ahead of another node's, and no majority agrees on the time".into())
            }
        };
        Some(format!("is {} {rest}", span_in_words(seconds.saturating_mul(1000))))
    }
}
