//! The broker's end of the local socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use lebre_broker::Node;
use lebre_mgmt_api::{Api, CallerAddress};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use super::registry::Entry;
use super::{ROOT, SOCKET, SocketPath, own_user};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Dropping this closes the socket. The socket's file stays, because by then another broker may
/// have taken over the data folder.
pub struct Listening {
    _entry: Option<Entry>,
    _accepting: JoinSet<()>,
}

/// Serves `lebre ctl` on the local socket. The broker works without it, so a failure is only
/// logged.
pub fn listen(node: &Node, api: Api) -> Option<Listening> {
    let listener = bind(node.data_dir())
        .inspect_err(|error| tracing::warn!(%error, "no local socket; lebre ctl will need --url"))
        .ok()?;
    let mut accepting = JoinSet::new();
    accepting.spawn(accept(listener, api));
    let entry = Entry::make(&node.options().node_name, node.data_dir()).unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot register this broker; lebre ctl will need --data-dir");
        None
    });
    Some(Listening { _entry: entry, _accepting: accepting })
}

fn bind(data_dir: &Path) -> io::Result<UnixListener> {
    // The broker holds the folder's lock, so a socket that is there is stale.
    let _ = fs::remove_file(data_dir.join(SOCKET));
    let listener = UnixListener::bind(&SocketPath::new(data_dir)?.path)?;
    fs::set_permissions(data_dir.join(SOCKET), Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn accept(listener: UnixListener, api: Api) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        // The peer's user is checked, because the file got its mode only after the socket began to
        // listen.
        if socket.peer_cred().is_ok_and(|peer| [ROOT, own_user()].contains(&peer.uid())) {
            tokio::spawn(api.serve(socket, CallerAddress::Local));
        }
    }
}
