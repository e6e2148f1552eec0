//! How a data folder becomes a member's: it founds a cluster, or enters one that exists.

use lebre_engine::data::records::{CatalogWrite, Leases, Name, Record};

use crate::cluster_map::ClusterMap;
use crate::context::Context;
use crate::error::Error;
use crate::health::heartbeat::{Folder, Heartbeats};
use crate::ids::Group;
use crate::storage::{Identity, Origin};
use crate::version::ClusterVersion;

#[derive(Debug, PartialEq, Eq)]
enum Decision {
    Found,
    Enter { cluster: u64 },
    Wait(String),
    Refuse(String),
}

fn list<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().map(|name| &**name).collect::<Vec<_>>().join(", ")
}

/// A cluster is founded only if every listed node says that it belongs to none.
fn decide(node: &Name, heartbeats: &Heartbeats) -> Option<Decision> {
    let own = heartbeats.get(node)?;
    let with_data =
        heartbeats.iter().filter(|(_, heartbeat)| heartbeat.folder == Folder::Standalone);
    let with_data: Vec<_> = with_data.map(|(name, _)| name).collect();
    let cluster = heartbeats.values().find_map(|heartbeat| match heartbeat.folder {
        Folder::Member { cluster, .. } => Some(cluster),
        _ => None,
    });
    let listed = || own.directory.1.keys();
    let missing: Vec<_> = listed().filter(|name| !heartbeats.contains_key(*name)).collect();
    let mismatched =
        heartbeats.iter().find(|(_, heartbeat)| !heartbeat.directory.1.keys().eq(listed()));
    Some(match (cluster, mismatched) {
        (Some(_), _) if own.folder == Folder::Standalone => Decision::Refuse(
            "this data folder has a single node's data, and the other nodes already form a \
             cluster; start this node with an empty folder"
                .into(),
        ),
        (Some(cluster), _) => Decision::Enter { cluster },
        // This node may be a member that has lost its disk. If it founded a cluster, it would take
        // clients as a second one.
        _ if listed().count() == 1 && own.folder == Folder::Empty => Decision::Refuse(
            "this node has no data, and no peer but itself; list the cluster's other nodes in \
             --peers too, or leave --peers out to run alone"
                .into(),
        ),
        _ if with_data.len() > 1 => Decision::Wait(format!(
            "{} each have data of their own, and a cluster can grow from one only; start the \
             others with empty folders",
            list(with_data)
        )),
        (_, Some((other, heartbeat))) => Decision::Wait(format!(
            "{other} lists the peers {}, and this node {}",
            list(heartbeat.directory.1.keys()),
            list(listed())
        )),
        _ if !missing.is_empty() => Decision::Wait(format!("waiting for {}", list(missing))),
        _ => match with_data.first().copied().or(listed().next())? {
            founder if founder == node => Decision::Found,
            founder => Decision::Wait(format!("waiting for {founder} to found the cluster")),
        },
    })
}

/// What keeps a cluster from being founded, on a node that is in none.
pub fn obstacle(node: &Name, heartbeats: &Heartbeats) -> Option<String> {
    match decide(node, heartbeats)? {
        Decision::Wait(why) | Decision::Refuse(why) => Some(why),
        Decision::Found | Decision::Enter { .. } => None,
    }
}

/// Returns once the folder is a member's.
pub async fn establish(context: &Context) -> Result<Identity, Error> {
    let mut heartbeats = context.heartbeats.subscribe();
    let mut logged = String::new();
    let identity =
        |cluster| Identity { cluster, node: context.name().clone(), folder: rand::random() };
    loop {
        if let Origin::Member(identity) = context.disk.origin() {
            return Ok(identity);
        }
        let decision = decide(context.name(), &heartbeats.borrow_and_update());
        match decision {
            Some(Decision::Found) => found(context, identity(rand::random())).await?,
            Some(Decision::Enter { cluster }) => context.disk.enter(identity(cluster)).await?,
            Some(Decision::Refuse(why)) => return Err(Error::Refused(why)),
            Some(Decision::Wait(why)) if why != logged => {
                tracing::info!("no cluster yet: {why}");
                logged = why;
            }
            _ => _ = heartbeats.changed().await,
        }
    }
}

async fn found(context: &Context, identity: Identity) -> Result<(), Error> {
    let settings = &context.settings;
    let mut cluster_map =
        ClusterMap::founded(&identity.node, identity.folder, &settings.peers, settings.replicas);
    // The version rises once every node has stated its range.
    cluster_map.version = ClusterVersion::new(context.mesh.versions().oldest);
    let mut writes = Vec::new();
    if matches!(context.disk.origin(), Origin::Empty) {
        let initial = context.member.node().options().initial_catalog();
        writes = initial
            .map_err(|error| Error::Refused(format!("cannot create {}", error.detail)))?
            .1
            .writes;
    }
    let records = [Record::Leases(Leases::default()), Record::ClusterMap(cluster_map.to_stored())];
    writes.extend(records.map(CatalogWrite::Put));
    let replica = |group| Some((group, cluster_map.replica(group, &identity.node)?));
    let replicas = Group::all().filter_map(replica).collect();
    tracing::info!("founding a cluster of {}", list(settings.peers.keys()));
    Ok(context.disk.found(identity, replicas, writes).await?)
}
