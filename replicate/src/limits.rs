//! The sizes that gateways and cursors both hold to.

pub const MAX_REQUEST_BYTES: usize = 4 * 1024 * 1024;
pub const MAX_REPLY_BYTES: usize = 8 * 1024 * 1024;
/// The most requests in a group is bounded because Redis keeps all the replies of a transaction in
/// memory at once.
pub const MAX_GROUP_REQUESTS: usize = 1000;
pub const REPLY_TOO_LARGE: &str = "the request is applied, but its reply is larger than 8 MiB";
