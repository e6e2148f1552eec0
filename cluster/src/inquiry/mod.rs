//! What operators ask of a cluster, and what its nodes ask each other in order to answer.

mod groups;
mod layout;
mod members;
pub mod readiness;
mod reforms;
mod status;
mod testimony;
mod words;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use lebre_broker::peers::{
    ClusterStatus, Layout, Peers, Pending, Question, Reform, Refusal, Response,
};
use lebre_store::catalog::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::testimony::{Hearing, Testimony};
use crate::context::Context;
use crate::net::{self, Service};

/// For a node that is heard and does not answer. The link to a silent one ends sooner.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
enum Inquiry {
    Testify,
    Broker(Question),
}

pub fn listen(context: &Arc<Context>) {
    let peers: Arc<dyn Peers> = context.clone();
    context.member.node().set_peers(Arc::downgrade(&peers));
    let own = context.clone();
    context.mesh.serve(Service::Inquiry, move |_, bytes| {
        let context = own.clone();
        async move {
            match net::decode(&bytes) {
                Ok(Inquiry::Testify) => net::encode(&Testimony::of(&context)),
                Ok(Inquiry::Broker(it)) => net::encode(&context.member.node().respond(&it).await),
                Err(_) => Bytes::new(),
            }
        }
    });
}

impl Context {
    /// The answers of the other nodes that give one.
    async fn inquire<T: DeserializeOwned>(&self, inquiry: Inquiry) -> Vec<(Name, T)> {
        let request = net::encode(&inquiry);
        let ask = async |node: Name| {
            let call = self.mesh.call(&node, Service::Inquiry, request.clone());
            let answer = timeout(PATIENCE, call).await.ok()?.ok()?;
            Some((node, net::decode(&answer).ok()?))
        };
        join_all(self.mesh.peers().into_keys().map(ask)).await.into_iter().flatten().collect()
    }
}

impl Peers for Context {
    fn layout(&self) -> Layout {
        layout::of(self)
    }

    fn hindrance(&self) -> String {
        members::hindrance(self)
    }

    fn unreadiness(&self) -> Option<String> {
        readiness::obstacle(self)
    }

    fn ask(&self, question: Question) -> Pending<'_, Vec<(Name, Response)>> {
        Box::pin(self.inquire(Inquiry::Broker(question)))
    }

    fn status(&self) -> Pending<'_, ClusterStatus> {
        Box::pin(async { status::of(&Hearing::hold(self).await) })
    }

    fn reform(&self, reform: Reform) -> Pending<'_, Result<Option<String>, Refusal>> {
        Box::pin(reforms::make(self, reform))
    }
}
