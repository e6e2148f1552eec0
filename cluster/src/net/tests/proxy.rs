//! A network that fails on demand.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Closes every connection.
    Cut,
    HoldToTarget,
    HoldFromTarget,
    /// Holds the connection that came second, which is the first link's bulk lane.
    HoldBulk,
}

#[derive(Clone, Default)]
struct Settings {
    target: String,
    fault: Option<Fault>,
    resets: u64,
}

pub struct Proxy {
    pub address: String,
    settings: watch::Sender<Settings>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (settings, watched) =
            watch::channel(Settings { target: target.to_owned(), ..Settings::default() });
        let task = tokio::spawn(async move {
            for number in 1..u64::MAX {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(carry(client, number, watched.clone()));
            }
        });
        Self { address, settings, _task: AbortOnDropHandle::new(task) }
    }

    pub fn fail(&self, fault: Fault) {
        self.settings.send_modify(|settings| settings.fault = Some(fault));
    }

    pub fn heal(&self) {
        self.settings.send_modify(|settings| settings.fault = None);
    }

    /// Resets the open connections, and loses what they hold.
    pub fn reset(&self) {
        self.settings.send_modify(|settings| settings.resets += 1);
    }

    pub fn point_at(&self, target: &str) {
        self.settings.send_modify(|settings| target.clone_into(&mut settings.target));
    }
}

async fn carry(
    mut client: TcpStream,
    number: u64,
    mut settings: watch::Receiver<Settings>,
) -> io::Result<()> {
    let first = settings.borrow().clone();
    let mut server = TcpStream::connect(&first.target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let holds =
        |direction| move |fault| fault == direction || (fault == Fault::HoldBulk && number == 2);
    let up = pump(from_client, to_server, settings.clone(), holds(Fault::HoldToTarget));
    let down = pump(from_server, to_client, settings.clone(), holds(Fault::HoldFromTarget));
    tokio::select! {
        biased;
        _ = settings.wait_for(|now| now.resets != first.resets || now.fault == Some(Fault::Cut)) => {}
        result = up => return result,
        result = down => return result,
    }
    client.set_zero_linger()?;
    server.set_zero_linger()
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut settings: watch::Receiver<Settings>,
    holds: impl Fn(Fault) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await;
        settings.wait_for(|now| !now.fault.is_some_and(&holds)).await.map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
