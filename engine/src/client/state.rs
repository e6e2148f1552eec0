//! How far a client has come from its creation to its release.

use super::open_vhost::OpenVhost;

#[derive(Debug)]
pub enum State {
    New,
    Open(OpenVhost),
    Closing {
        /// An application waits to hear that its publishes have been handled.
        is_awaited: bool,
        is_released: bool,
    },
}

impl State {
    pub fn vhost(&self) -> Option<&OpenVhost> {
        if let Self::Open(vhost) = self { Some(vhost) } else { None }
    }
}
