//! Reaching a broker on this machine without a password.
//!
//! The broker serves the API on a socket in its data folder, and enters that folder in a
//! [registry]. Each end asks the kernel who the other is.

mod listener;
mod registry;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

pub use self::listener::listen;
use crate::failure::{Code, Failure, Outcome};

const SOCKET: &str = "ctl.sock";
const ROOT: u32 = 0;
const NOT_ALLOWED: &str = "Run this as the broker's user or as root, or log in with --url.";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Broker {
    pub node: Option<String>,
    data_dir: PathBuf,
    /// Besides root and the caller, only this user may be at the other end.
    owner: u32,
}

impl Broker {
    pub fn using(data_dir: &Path) -> Outcome<Self> {
        let owner = data_dir.metadata().map_err(|cause| unreachable(data_dir, &cause))?.uid();
        Ok(Self { node: None, data_dir: data_dir.to_owned(), owner })
    }

    /// Finds the only running broker or, given a name, the broker that has it.
    pub fn find(node: Option<&str>) -> Outcome<Self> {
        let registry::Scan { brokers, obstacles } = registry::scan();
        let is_wanted = |broker: &Self| node.is_none_or(|node| is_named(broker.name(), node));
        let (mut wanted, others): (Vec<_>, Vec<_>) = brokers.into_iter().partition(is_wanted);
        if wanted.len() > 1 {
            let failure = Code::Usage.because("several brokers are running; choose one:");
            return Err(wanted
                .iter()
                .fold(failure, |failure, broker| failure.and(broker.choice())));
        }
        wanted.pop().ok_or_else(|| {
            let named = node.map(|node| format!(" named {node}")).unwrap_or_default();
            let failure = Code::Unavailable
                .because(format_args!("no running broker{named} was found on this machine"));
            let advice = if others.is_empty() {
                "For another user's broker give --data-dir DIR, and for another machine's, --url."
            } else {
                "These are running:"
            };
            let lines = obstacles.into_iter().chain([advice.to_owned()]);
            lines.chain(others.iter().map(Self::choice)).fold(failure, Failure::and)
        })
    }

    fn name(&self) -> &str {
        self.node.as_deref().unwrap_or_default()
    }

    fn choice(&self) -> String {
        format!("  --data-dir {}  (-n {})", self.data_dir.display(), self.name())
    }

    pub async fn connect(&self) -> Outcome<UnixStream> {
        let connect = async {
            let socket = UnixStream::connect(&SocketPath::new(&self.data_dir)?.path).await?;
            io::Result::Ok((socket.peer_cred()?.uid(), socket))
        };
        let (user, socket) = connect.await.map_err(|cause| unreachable(&self.data_dir, &cause))?;
        if [ROOT, own_user(), self.owner].contains(&user) {
            return Ok(socket);
        }
        Err(Code::NoPermission.because(format_args!(
            "the socket in {} is served by user {user}, who does not own that folder",
            self.data_dir.display()
        )))
    }
}

/// The brokers on this machine that the caller can find.
pub fn running() -> Vec<Broker> {
    registry::scan().brokers
}

fn unreachable(data_dir: &Path, cause: &io::Error) -> Failure {
    let folder = data_dir.display();
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            Code::Unavailable.because(format_args!("no broker is running in {folder}"))
        }
        ErrorKind::PermissionDenied => {
            Code::NoPermission.because(format_args!("cannot enter {folder}")).and(NOT_ALLOWED)
        }
        _ => {
            Code::Unavailable.because(format_args!("cannot reach the broker in {folder}: {cause}"))
        }
    }
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether `-n wanted` means this node. Scripts say `rabbit` for the one with the default name, and
/// call this machine by any of its names.
pub fn is_named(node: &str, wanted: &str) -> bool {
    let (name, host) = node.split_once('@').unwrap_or((node, "localhost"));
    let (wanted_name, wanted_host) = wanted.split_once('@').unwrap_or((wanted, host));
    let system = rustix::system::uname();
    let machine = system.nodename().to_string_lossy();
    let short = machine.split('.').next().unwrap_or_default();
    let is_here = |host| ["localhost", &machine, short].contains(&host);
    (wanted_name == name || (wanted_name, name) == ("rabbit", "lebre"))
        && (wanted_host == host || is_here(wanted_host) && is_here(host))
}

/// A socket's address holds about 100 bytes, so a longer path goes through the open folder.
struct SocketPath {
    path: PathBuf,
    _folder: Option<File>,
}

impl SocketPath {
    fn new(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(SOCKET);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(data_dir)?;
        let path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into();
        Ok(Self { path, _folder: Some(folder) })
    }
}
