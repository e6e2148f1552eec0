//! Starting a node of a cluster, and stopping it.

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lebre_broker::member::Member;
use lebre_broker::peers::Peers;
use lebre_broker::{Acceptor, Node};
use lebre_engine::options::Options;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{LeaderResponse, Op, calls, committer, leader};
use crate::context::Context;
use crate::error::{Error, Failure};
use crate::health::fence::Fence;
use crate::ids::Group;
use crate::net::{Mesh, Service};
use crate::raft::Rafts;
use crate::router::Router;
use crate::settings::Settings;
use crate::storage::{Disk, Origin};
use crate::tasks::{clocks, lease, monitor, replicas, reversion, versions};
use crate::version::VersionRange;
use crate::{admin, encoding};

/// How long a stopping node tries to end its lease, so that the others need not wait for it to
/// lapse.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// One node of a cluster, with its data folder.
pub struct Cluster {
    context: Arc<Context>,
    /// The broker refers to this weakly, because the context owns the broker.
    _admin: Arc<dyn Peers>,
}

impl Cluster {
    /// Opens or creates a data folder, and starts looking for the other nodes. It does not wait
    /// for them: [`Node::in_service`] does.
    pub fn open(
        data_dir: &Path,
        options: Options,
        settings: Settings,
        listener: TcpListener,
    ) -> Result<Self, Error> {
        Self::open_speaking(VersionRange::THIS_BUILD, data_dir, options, settings, listener)
    }

    /// Tests give other versions than this build's, to stand in for other releases.
    fn open_speaking(
        versions: VersionRange,
        data_dir: &Path,
        options: Options,
        settings: Settings,
        listener: TcpListener,
    ) -> Result<Self, Error> {
        let failure = Failure::default();
        let report = failure.clone();
        let has_peers = settings.peers.len() > 1;
        let disk = Disk::open(data_dir, has_peers, move |error| report.report(error.into()))?;
        if let Origin::Member(identity) = disk.origin()
            && identity.node != settings.node
        {
            let folder = data_dir.display();
            let node = identity.node;
            return Err(Error::Refused(format!("{folder} is the data folder of node {node}")));
        }
        let mesh = Mesh::start(settings.node.clone(), versions, &settings.secret, listener);
        if let Origin::Member(identity) = disk.origin() {
            mesh.set_cluster(identity.cluster);
        }
        let stager = disk.clone();
        let fence = Arc::new(Fence::new(mesh.clone(), disk.clone())?);
        let rafts = Rafts::new(mesh.clone(), fence.clone(), move |group, pages| {
            let disk = stager.clone();
            Box::pin(async move { disk.stage(group, pages).await })
        });
        let router = Router::new(mesh.clone());
        let (commits, jobs) = committer::channel();
        let stopping = failure.stopping.clone();
        let member =
            Member::new(data_dir, options, disk.store(), (commits, router.clone()), stopping);
        let _ = router.member.set(member.clone());

        let context = Arc::new(Context {
            settings,
            mesh,
            disk,
            fence,
            rafts,
            member,
            router,
            state: watch::Sender::default(),
            heartbeats: watch::Sender::default(),
            service: watch::Sender::default(),
            leader_epochs: watch::Sender::default(),

            skew: parking_lot::Mutex::default(),
            results: watch::Sender::default(),
            is_applying_heavy_entry: watch::Sender::default(),
            lease_table: parking_lot::Mutex::default(),
            heartbeat_changed: Notify::new(),
            is_handing_over: AtomicBool::new(false),
            failure,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        listen(&context);
        let admin = admin::listen(&context);
        clocks::listen(&context);
        let own = || context.clone();
        context.spawn(monitor::run(own()));
        context.spawn(clocks::run(own()));
        context.spawn(versions::run(own()));
        context.spawn(lease::run(own()));
        context.spawn(committer::run(own(), jobs));
        context.spawn(context.router.clone().keep_sessions_attached(context.member.clone()));
        context.spawn_vital(reversion::detect(own()));
        context.spawn(reversion::advance(own()));
        context.spawn_vital(replicas::run(own()));
        Ok(Self { context, _admin: admin })
    }

    pub fn node(&self) -> &Arc<Node> {
        self.context.member.node()
    }

    pub fn acceptor(&self) -> Acceptor {
        self.context.member.acceptor().clone()
    }

    /// Runs until `stop` completes or the node fails. The node then hands over what it leads and
    /// closes its clients with 320, and the call returns once everything is on disk.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let context = self.context;
        if context.failure.stopping.run_until_cancelled(stop).await.is_some() {
            context.is_handing_over.store(true, Ordering::Relaxed);
            monitor::handed_over(&context).await;
            reversion::advance_once_more(&context).await;
        } else if let Some((_, ended)) = context.serving() {
            ended.cancel();
        }
        context.member.acceptor().close_all().await;
        if let Some((lease_id, ended)) = context.serving() {
            ended.cancel();
            let _ =
                timeout(GOODBYE_TIMEOUT, calls::propose(&context, &Op::EndLease(lease_id))).await;
        }
        context.stop.cancel();
        context.tasks.close();
        context.mesh.shut_down().await;
        let _ = timeout(STOP_TIMEOUT, context.tasks.wait()).await;
        if let Some(error) = context.failure.take() {
            return Err(error);
        }
        for raft in Group::all().filter_map(|group| context.rafts.remove(group)) {
            let _ = timeout(STOP_TIMEOUT, raft.shutdown()).await;
        }
        context.disk.clone().close().await;
        Ok(())
    }
}

fn listen(context: &Arc<Context>) {
    let router = context.router.clone();
    let own = context.clone();
    context.mesh.on_message(move |from, bytes| router.receive(from, &bytes));
    context.mesh.serve(Service::Control, move |from, bytes| {
        let context = own.clone();
        async move {
            let Ok(request) = encoding::decode(&bytes) else {
                return encoding::encode(&LeaderResponse::Refused);
            };
            encoding::encode(&leader::answer(&context, &from, request).await)
        }
    });
}
