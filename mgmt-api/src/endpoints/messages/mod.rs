//! Browsing and moving messages, which queues and delayed exchanges both allow.

pub mod browse;
pub mod relocate;
mod source;
