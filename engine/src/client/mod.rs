//! A client of the shards, in no protocol.

mod resume_state;

pub use self::resume_state::{Failover, ResumeState};
