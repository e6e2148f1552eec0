//! One AMQP 1.0 connection, with a runtime of its own that runs on whichever thread uses it.

use std::fmt::Display;
use std::time::Duration;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use super::route::Route;
use crate::Broker;
use crate::error::{Error, Result};

const PIPE_BYTES: usize = 128 * 1024;

pub struct Client {
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
    runtime: Runtime,
    timeout: Duration,
}

pub async fn within<T>(
    timeout: Duration,
    step: impl Future<Output = std::result::Result<T, impl Display>>,
) -> Result<T> {
    let result = tokio::time::timeout(timeout, step).await.map_err(|_| Error::NoAnswer(timeout))?;
    result.map_err(|error| Error::Amqp10(error.to_string()))
}

/// Lets deliveries start, and keeps up to `prefetch` of them coming.
pub async fn grant(receiver: &mut Receiver, prefetch: u16, timeout: Duration) -> Result<()> {
    if matches!(receiver.credit_mode(), CreditMode::Manual) {
        receiver.set_credit_mode(CreditMode::Auto(prefetch.into()));
        within(timeout, receiver.set_credit(prefetch.into())).await?;
    }
    Ok(())
}

impl Client {
    /// A durable subscription belongs to the `container`.
    pub fn open(broker: &Broker, container: &str, timeout: Duration) -> Result<Self> {
        let failed = |cause| Error::Connect { address: broker.address.clone(), cause };
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let login =
            SaslProfile::Plain { username: text(&broker.user), password: text(&broker.password) };
        let (connection, session) = runtime.block_on(async {
            let mut socket = within(timeout, TcpStream::connect(&broker.address)).await?;
            socket.set_nodelay(true).map_err(failed)?;
            // fe2o3 writes each frame by itself. Through a pipe, all that are ready go in one write.
            let (piped, mut pipe) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional_with_sizes(
                    &mut pipe,
                    &mut socket,
                    PIPE_BYTES,
                    PIPE_BYTES,
                )
                .await
            });
            let builder = Connection::builder().container_id(container).sasl_profile(login);
            let mut connection = within(timeout, builder.open_with_stream(piped)).await?;
            let session = within(timeout, Session::begin(&mut connection)).await?;
            Ok::<_, Error>((connection, session))
        })?;
        Ok(Self { session, connection, runtime, timeout })
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn run<T>(
        &self,
        step: impl Future<Output = std::result::Result<T, impl Display>>,
    ) -> Result<T> {
        self.block_on(within(self.timeout, step))
    }

    pub fn sender(&mut self, route: &Route, confirms: bool) -> Result<Sender> {
        let mode = if confirms { SenderSettleMode::Unsettled } else { SenderSettleMode::Settled };
        let link = Sender::builder().name("out").target(&*route.target).sender_settle_mode(mode);
        self.runtime.block_on(within(self.timeout, link.attach(&mut self.session)))
    }

    /// A receiver that has no credit until [`grant`].
    pub fn receiver(&mut self, route: &Route) -> Result<Receiver> {
        let link = Receiver::builder().name("in").source(route.source());
        let link = link.credit_mode(CreditMode::Manual);
        self.runtime.block_on(within(self.timeout, link.attach(&mut self.session)))
    }

    pub fn close(self) -> Result<()> {
        let Self { mut session, mut connection, runtime, timeout } = self;
        runtime.block_on(async {
            within(timeout, session.end()).await?;
            within(timeout, connection.close()).await
        })
    }
}
