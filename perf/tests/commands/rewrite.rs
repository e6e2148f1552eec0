//! Makes a sound broker look faulty to `lebre-perf`, by rewriting the frames that it sends.

use lebre_codec::Frame;
use lebre_conformance::Proxy;

/// Starts a proxy, and returns its address. `rewrite` appends to its second argument what the
/// client gets in place of each frame from the broker.
pub fn proxy(
    broker_address: &str,
    mut rewrite: impl FnMut(Frame<'_>, &mut Vec<u8>) + Send + 'static,
) -> String {
    let proxy = Proxy::to(broker_address).with_rewrite(move |pending, out| {
        while let Some(frame) = Frame::parse(pending, usize::MAX).unwrap() {
            rewrite(frame, out);
            pending.drain(..frame.wire_len());
        }
    });
    proxy.address().to_owned()
}
