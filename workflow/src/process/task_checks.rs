//! The faults of roles, defaults and auxiliary tasks. An auxiliary task is a compensation, or a
//! task that settles conflicts.

use super::role::{MAX_REPLICAS, check_name};
use super::{Graph, Process, Task};
use crate::pins::{self, MAX_VALUE_BYTES};

const SHORTEST_LEASE_MS: u64 = 1000;
const MAX_DESCRIPTION_BYTES: usize = 10_000;

pub fn faults(process: &Process, graph: &Graph) -> Vec<String> {
    let mut faults = Vec::new();
    for (index, node) in process.nodes.iter().enumerate() {
        let Some(task) = node.task() else { continue };
        let has_edges = !(graph.incoming[index].is_empty() && graph.outgoing[index].is_empty());
        let has_auxiliaries = graph.auxiliaries(index).next().is_some();
        let as_auxiliary = graph.owners[index].first().filter(|_| has_edges || has_auxiliaries);
        let as_auxiliary = as_auxiliary.map(|owner| {
            format!(
                "it serves {}, so it can have no edges, no compensation and no task for conflicts",
                process.nodes[*owner]
            )
        });
        let resolver = graph.resolvers[index].and_then(|resolver| process.nodes[resolver].task());
        let found = [
            as_auxiliary,
            task.default
                .as_ref()
                .filter(|_| graph.compensations.contains(&Some(index)))
                .map(|_| "it is a compensation, which a default would leave undone".into()),
            fault_of_role(task),
            fault_of_default(task),
            resolver.and_then(|resolver| fault_of_resolver(task, resolver)),
        ];
        faults.extend(found.into_iter().flatten().map(|why| format!("{node}: {why}")));
    }
    faults
}

fn fault_of_role(task: &Task) -> Option<String> {
    let role = task.role.as_ref()?;
    Some(match check_name(&role.name) {
        Err(error) => error.to_string(),
        _ if !(1..=MAX_REPLICAS).contains(&role.replicas) => {
            format!("it may have 1 to {MAX_REPLICAS} replicas")
        }
        _ if role.joint.is_some() && role.replicas == 1 => {
            "it is joint, and so needs replicas = 2 or more".into()
        }
        _ if role.lease_ms < SHORTEST_LEASE_MS => "its lease must be a second or more".into(),
        _ if role.description.len() > MAX_DESCRIPTION_BYTES => {
            format!("its description is longer than {MAX_DESCRIPTION_BYTES} bytes")
        }
        _ if task.find.is_some() => "it has a role, so no service is found for it".into(),
        Ok(()) => return None,
    })
}

fn fault_of_default(task: &Task) -> Option<String> {
    let default = task.default.as_ref()?;
    if task.wait_ms.is_none() {
        return Some("it has a default, and no wait after which to use it".into());
    }
    let checked = match &task.outputs {
        Some(outputs) => pins::check_exactly("its default's", default, outputs),
        None => Ok(()),
    };
    checked
        .and_then(|()| pins::check_size("its default", &default.clone().into(), MAX_VALUE_BYTES))
        .err()
}

fn fault_of_resolver(task: &Task, resolver: &Task) -> Option<String> {
    let given = resolver.outputs.as_ref()?;
    task.outputs.iter().flatten().find_map(|(name, wanted)| {
        let fits = given.get(name).map_or(wanted.is_optional, |pin| {
            pin.kind.fits(wanted.kind) && (wanted.is_optional || !pin.is_optional)
        });
        (!fits)
            .then(|| format!("the task for its conflicts gives no \"{name}\" as {}", wanted.kind))
    })
}
