//! Verifies a certificate chain by the rules of `openssl verify`, which are stricter about trusted
//! certificates than those of rustls. The broker's listeners and `lebre ctl` both use it.

mod authority;
mod verifier;

pub use authority::{Authority, Purpose};
pub use verifier::{Rejection, Verifier};
