//! Who may do what, and how much of it.

mod limits;
mod permissions;
mod revocation;
mod topics;

use lebre_conformance::User;
use lebre_conformance::raw::{Raw, Request};

/// Asserts the refusal of `access`, such as "read access to queue 'q'".
#[track_caller]
fn assert_denied(raw: &mut Raw, user: &User, request: impl Into<Request>, access: &str) {
    let text = format!("ACCESS_REFUSED - {access} in vhost 'V' refused for user '{}'", user.name);
    raw.assert_channel_error(request, 403, &text);
}
