//! `lebre serve`: wires the broker and the HTTP API to their sockets and to signals.

use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use lebre_broker::{Broker, Limits};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Options {
    /// Where queues and messages are kept. It is created if it is missing.
    #[arg(long, value_name = "DIR", default_value = "./lebre-data")]
    data_dir: PathBuf,
    /// Where to listen for AMQP clients.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5672")]
    amqp: String,
    /// Where to serve the HTTP API.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672")]
    http: String,
    /// The largest message body to accept.
    #[arg(
        long,
        value_name = "BYTES",
        default_value_t = Limits::default().max_message_bytes,
        value_parser = RangedU64ValueParser::<usize>::new()
            .range(1..=Limits::MAX_MESSAGE_BYTES_CEILING as u64),
    )]
    max_message_size: usize,
    /// How long a delivery may stay unacked before its channel is closed. 0 for ever.
    #[arg(long, value_name = "MS", default_value_t = Limits::default().consumer_timeout_ms.unwrap_or(0))]
    consumer_timeout: u64,
}

#[tokio::main]
pub async fn run(options: &Options) -> Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let limits = Limits {
        max_message_bytes: options.max_message_size,
        consumer_timeout_ms: Some(options.consumer_timeout).filter(|timeout| *timeout > 0),
        ..Limits::default()
    };
    let broker =
        Broker::open(&options.data_dir, lebre_broker::Options { limits, ..Default::default() })
            .await?;
    let (amqp, http) = (bind(&options.amqp).await?, bind(&options.http).await?);
    let banner = format!(
        "lebre {} listening on amqp://{} and http://{}, data in {}",
        env!("CARGO_PKG_VERSION"),
        amqp.local_addr()?,
        http.local_addr()?,
        options.data_dir.display()
    );
    let acceptor = broker.acceptor();
    tokio::spawn(async move {
        while let Ok((socket, remote)) = amqp.accept().await {
            if let Ok(local) = socket.set_nodelay(true).and(socket.local_addr()) {
                acceptor.serve(socket, lebre_broker::status::Peer { remote, local, tls: None });
            }
        }
    });
    let api = lebre_mgmt_api::Api::new(broker.node().clone());
    tokio::spawn(async move {
        while let Ok((socket, remote)) = http.accept().await {
            tokio::spawn(api.serve(socket, lebre_mgmt_api::Client::Remote(remote)));
        }
    });
    // Nobody may be reading, which is no reason not to serve.
    let _ = writeln!(io::stdout(), "{banner}");

    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    };
    Ok(broker.run_until(signalled).await?)
}

async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
