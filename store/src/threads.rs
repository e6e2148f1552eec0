//! What the store's threads have in common.

use std::thread::{self, JoinHandle};

use crate::error::Error;

/// Runs on one of the store's threads when a job is complete.
pub type Done = Box<dyn FnOnce() + Send>;

/// A thread that is waited for when this is dropped.
pub struct JoinOnDrop(Option<JoinHandle<()>>);

impl JoinOnDrop {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self, Error> {
        match thread::Builder::new().name(name.into()).spawn(work) {
            Ok(thread) => Ok(Self(Some(thread))),
            Err(error) => Err(Error::Failed(format!("cannot start a thread: {error}"))),
        }
    }
}

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
