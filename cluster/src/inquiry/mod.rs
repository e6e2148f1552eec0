//! What operators ask of a cluster, and what its nodes ask each other in order to answer.

mod groups;
mod layout;
mod members;
mod reforms;
mod status;
mod testimony;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lebre_broker::peers::{ClusterStatus, Layout, Peers, Pending, Reform, Refusal};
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
                Err(_) => Bytes::new(),
            }
        }
    });
}

impl Context {
    async fn inquire<T: DeserializeOwned>(&self, node: &Name, inquiry: &Inquiry) -> Option<T> {
        let call = self.mesh.call(node, Service::Inquiry, net::encode(inquiry));
        net::decode(&timeout(PATIENCE, call).await.ok()?.ok()?).ok()
    }
}

impl Peers for Context {
    fn layout(&self) -> Layout {
        layout::of(self)
    }

    fn hindrance(&self) -> String {
        members::hindrance(self)
    }

    fn status(&self) -> Pending<'_, ClusterStatus> {
        Box::pin(async { status::of(&Hearing::hold(self).await) })
    }

    fn reform(&self, reform: Reform) -> Pending<'_, Result<Option<String>, Refusal>> {
        Box::pin(reforms::make(self, reform))
    }
}
