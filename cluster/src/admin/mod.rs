//! What operators ask of a cluster, and what its nodes ask each other in order to answer.

mod groups;
mod layout;
mod members;
mod membership;
mod node_status;
pub mod readiness;
mod status;
mod words;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use lebre_broker::peers::{
    ClusterStatus, Layout, MembershipRequest, Peers, Pending, Question, Refusal, Response,
};
use lebre_engine::data::records::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::node_status::{NodeStatus, StatusSnapshot};
use crate::context::Context;
use crate::encoding;
use crate::net::Service;

/// How long to wait for a node that sends heartbeats but does not answer. The link to a silent node
/// ends sooner.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
enum AdminRequest {
    Status,
    Broker(Question),
}

/// Answers other nodes' requests, and the broker's for as long as the result is kept.
pub fn listen(context: &Arc<Context>) -> Arc<dyn Peers> {
    let peers: Arc<dyn Peers> = Arc::new(Admin(context.clone()));
    context.member.node().set_peers(Arc::downgrade(&peers));
    let own = context.clone();
    context.mesh.serve(Service::Admin, move |_, bytes| {
        let context = own.clone();
        async move {
            match encoding::decode(&bytes) {
                Ok(AdminRequest::Status) => encoding::encode(&NodeStatus::of(&context)),
                Ok(AdminRequest::Broker(question)) => {
                    encoding::encode(&context.member.node().respond(&question).await)
                }
                Err(_) => Bytes::new(),
            }
        }
    });
    peers
}

pub async fn cluster_status(context: &Context) -> ClusterStatus {
    status::of(&StatusSnapshot::collect(context).await)
}

/// The answers of the other nodes that give one.
async fn ask_peers<T: DeserializeOwned>(
    context: &Context,
    request: AdminRequest,
) -> Vec<(Name, T)> {
    let request = encoding::encode(&request);
    let ask = async |node: Name| {
        let call = context.mesh.call(&node, Service::Admin, request.clone());
        let answer = timeout(ANSWER_TIMEOUT, call).await.ok()?.ok()?;
        Some((node, encoding::decode(&answer).ok()?))
    };
    join_all(context.mesh.peers().into_keys().map(ask)).await.into_iter().flatten().collect()
}

struct Admin(Arc<Context>);

impl Peers for Admin {
    fn layout(&self) -> Layout {
        layout::of(&self.0)
    }

    fn unavailable_reason(&self) -> String {
        members::unavailable_reason(&self.0)
    }

    fn not_ready_reason(&self) -> Option<String> {
        readiness::obstacle(&self.0)
    }

    fn ask(&self, question: Question) -> Pending<'_, Vec<(Name, Response)>> {
        Box::pin(ask_peers(&self.0, AdminRequest::Broker(question)))
    }

    fn status(&self) -> Pending<'_, ClusterStatus> {
        Box::pin(cluster_status(&self.0))
    }

    fn change_membership(
        &self,
        request: MembershipRequest,
    ) -> Pending<'_, Result<Option<String>, Refusal>> {
        Box::pin(membership::change(&self.0, request))
    }
}
