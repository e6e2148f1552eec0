//! Starting a node of a cluster, and stopping it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lebre_broker::member::Member;
use lebre_broker::{Acceptor, Node, Options};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::catalog::{Op, Told, committer};
use crate::context::Context;
use crate::ids::Group;
use crate::net::{self, Mesh, Rafts, Service};
use crate::router::Router;
use crate::storage::{Disk, Origin};
use crate::watch::clocks;
use crate::watch::reversion::{self, Fence};
use crate::{Error, Failure, Settings, inquiry, replicas, service, watch};

/// For telling the others that this node's epoch is over, which spares them its lease.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// One node of a cluster, with its data folder.
pub struct Cluster(Arc<Context>);

impl Cluster {
    /// Opens or creates a data folder, and starts looking for the other nodes. It does not wait
    /// for them: [`Node::in_service`] does.
    pub fn open(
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
        let mesh = Mesh::start(settings.node.clone(), &settings.secret, listener);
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
        let (state, pulses, service, tenures, verdicts, is_toiling) = Default::default();
        let (grants, news, is_handing_over, tasks, stop) = Default::default();
        let context = Arc::new(Context {
            settings,
            mesh,
            disk,
            fence,
            rafts,
            member,
            router,
            state,
            pulses,
            service,
            tenures,
            last_open: parking_lot::Mutex::default(),
            skew: parking_lot::Mutex::default(),
            verdicts,
            is_toiling,
            grants,
            news,
            is_handing_over,
            failure,
            tasks,
            stop,
        });
        listen(&context);
        inquiry::listen(&context);
        clocks::listen(&context);
        let own = || context.clone();
        context.spawn(watch::run(own()));
        context.spawn(clocks::run(own()));
        context.spawn(service::run(own()));
        context.spawn(committer::run(own(), jobs));
        context.spawn(context.router.clone().keep_sessions_attached(context.member.clone()));
        context.spawn_vital(reversion::judge(own()));
        context.spawn(reversion::advance(own()));
        context.spawn_vital(replicas::run(own()));
        Ok(Self(context))
    }

    pub fn node(&self) -> &Arc<Node> {
        self.0.member.node()
    }

    pub fn acceptor(&self) -> Acceptor {
        self.0.member.acceptor().clone()
    }

    /// Runs until `stop` completes or the node fails. It hands over what it leads, closes clients
    /// with 320, and returns once everything is on disk.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let context = self.0;
        if context.failure.stopping.run_until_cancelled(stop).await.is_some() {
            context.is_handing_over.store(true, Ordering::Relaxed);
            watch::handed_over(&context).await;
            reversion::advance_once_more(&context).await;
        } else if let Some((_, ended)) = context.serving() {
            ended.cancel();
        }
        context.member.acceptor().close_all().await;
        if let Some((epoch, ended)) = context.serving() {
            ended.cancel();
            let _ = timeout(FAREWELL_TIMEOUT, context.propose(&Op::EndEpoch(epoch))).await;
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
            let Ok(ask) = net::decode(&bytes) else { return net::encode(&Told::Refused) };
            net::encode(&context.answer(&from, ask).await)
        }
    });
}
