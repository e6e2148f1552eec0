//! Proxies that carry every link between two nodes.
//!
//! A cut direction holds back all bytes and the close, as TCP does while packets are dropped, and
//! delivers them late if it is mended. A reset closes both ends, and loses what was under way.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::history::Node;

/// From one node to another.
type Way = (Node, Node);

#[derive(Default)]
struct State {
    cut: BTreeSet<Way>,
    resets: BTreeMap<Node, u32>,
}

pub struct Links {
    state: watch::Sender<State>,
    runtime: Runtime,
}

impl Links {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { state: watch::Sender::default(), runtime })
    }

    /// Passes what the first node dials at `address` to the second, which listens at `target`.
    pub fn carry(&self, way: Way, address: &str, target: String) -> io::Result<()> {
        let listener = self.runtime.block_on(TcpListener::bind(address))?;
        let state = self.state.subscribe();
        self.runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(way, socket, target.clone(), state.clone()));
            }
        });
        Ok(())
    }

    pub fn cut(&self, ways: impl IntoIterator<Item = Way>) {
        self.state.send_modify(|state| state.cut.extend(ways));
    }

    pub fn mend(&self) {
        self.state.send_modify(|state| state.cut.clear());
    }

    /// Resets every connection of this node.
    pub fn reset(&self, node: Node) {
        self.state.send_modify(|state| *state.resets.entry(node).or_default() += 1);
    }
}

async fn relay(
    (from, to): Way,
    mut near: TcpStream,
    target: String,
    state: watch::Receiver<State>,
) -> io::Result<()> {
    let resets = |state: &State| [from, to].map(|node| state.resets.get(&node).copied());
    let before = resets(&state.borrow());
    let mut changes = state.clone();
    let carry = async {
        passage((from, to), &mut state.clone()).await?;
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let (near_in, near_out) = near.split();
        let (far_in, far_out) = far.split();
        let there = pump((from, to), near_in, far_out, state.clone());
        let (there, back) = tokio::join!(there, pump((to, from), far_in, near_out, state.clone()));
        there.and(back)
    };
    tokio::select! {
        result = carry => result,
        _ = changes.wait_for(|state| resets(state) != before) => Ok(()),
    }
}

async fn passage(way: Way, state: &mut watch::Receiver<State>) -> io::Result<()> {
    state.wait_for(|state| !state.cut.contains(&way)).await.map(drop).map_err(io::Error::other)
}

async fn pump(
    way: Way,
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = source.read(&mut buffer).await.unwrap_or(0);
        passage(way, &mut state).await?;
        if count == 0 {
            return sink.shutdown().await;
        }
        sink.write_all(&buffer[..count]).await?;
    }
}
