//! The connections between nodes.
//!
//! Two nodes share one *link*: two TLS connections, one for each traffic class, that begin and end
//! together. The urgent connection carries only small frames, so that nothing on it waits behind
//! the data of the bulk connection. The two nodes agree on the link's version in their hellos.
//!
//! Lock order: the mesh's map of remotes, a remote's state, then a link's channels or send queues.

mod accept;
pub(crate) mod channel;
mod dial;

mod frame;
mod hello;
mod inbox;
pub(crate) mod link;
mod link_task;
mod mesh;

mod relay;
mod remote;
mod secret;
mod send_queue;
#[cfg(test)]
mod tests;
mod tls;

pub use channel::{CallError, Service};

pub(crate) use hello::NOT_A_MEMBER;
pub use mesh::{Mesh, Peer};

pub use secret::Secret;

#[cfg(feature = "fuzzing")]
pub(crate) fn read_any(bytes: &bytes::Bytes) {
    let _ = hello::Hello::decode(bytes);
    let _ = bytes
        .first_chunk()
        .map(|header| frame::Header::parse(header, crate::version::Version::FIRST_NEGOTIATED));
}
