//! The connections between nodes.
//!
//! Two nodes share one *link*: two TLS connections, its *lanes*, that begin and end together. The
//! urgent lane carries only small frames, so that nothing on it waits behind the bulk lane's data.
//!
//! Lock order: the mesh's map of remotes, a remote's state, then a link's channels or outboxes.

mod accept;
mod channel;
mod dial;
mod encoding;
mod frame;
mod hello;
mod inbox;
mod link;
mod mesh;
mod outbox;
mod raft;
mod relay;
mod remote;
mod secret;
mod session;
#[cfg(test)]
mod tests;
mod tls;

pub use channel::{CallError, Service};
pub use encoding::{decode, encode};
pub use hello::{NOT_A_MEMBER, PROTOCOL_VERSION};
pub use mesh::{Mesh, Peer};
pub use raft::{Guard, Network, Rafts, SnapshotCopy, left_behind};
pub use secret::{Secret, SecretError};

#[cfg(feature = "fuzzing")]
pub(crate) fn read_any(bytes: &bytes::Bytes) {
    use raft::wire::{Appended, Request, Target, decode_append};
    let _ =
        (decode::<hello::Hello>(bytes), decode::<(Target, Request)>(bytes), decode_append(bytes));
    let _ = decode(bytes).map(Appended::into_result);
    let _ = bytes.first_chunk().map(frame::Header::parse);
}
