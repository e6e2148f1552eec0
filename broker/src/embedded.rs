//! A broker inside another program, for its tests.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, JoinHandle};

use lebre_amqp091::Connection;
use lebre_engine::options::Options;
use lebre_engine::status::Endpoints;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::broker::Broker;

/// Serves AMQP on a free loopback port, from a temporary folder and on a thread of its own, until
/// it is dropped.
///
/// ```
/// let broker = lebre_broker::Embedded::start()?;
/// let url = broker.url(); // amqp://127.0.0.1:PORT/%2F, for guest with the password guest
/// # std::net::TcpStream::connect(broker.address())?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Embedded {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Embedded {
    pub fn start() -> io::Result<Self> {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> io::Result<Self> {
        let (tell, told) = std::sync::mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("lebre".into()).spawn(move || {
            let is_ready = |address| _ = tell.send(Ok(address));
            if let Err(error) = serve(options, is_ready, stopped) {
                tracing::error!("{error}");
                let _ = tell.send(Err(error));
            }
        })?;
        let address = told.recv().map_err(io::Error::other)??;
        Ok(Self { address, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("amqp://{}/%2F", self.address)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn serve(
    options: Options,
    is_ready: impl FnOnce(SocketAddr),
    stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let folder = TempDir::new()?;
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let broker = Broker::open(folder.path(), options).await.map_err(io::Error::other)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let local = listener.local_addr()?;
        let acceptor = broker.acceptor();
        is_ready(local);
        let accept = async move {
            while let Ok((socket, remote)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                acceptor.serve::<Connection>(socket, Endpoints { remote, local, tls: None });
            }
        };
        let until = async {
            tokio::select! {
                () = accept => {}
                _ = stop => {}
            }
        };
        broker.run_until(until).await.map_err(io::Error::other)
    })
}
