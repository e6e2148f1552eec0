//! Changing the roster on an operator's word, and saying what that does to safety.

use std::time::Instant;

use lebre_broker::peers::{Reform, Refusal};
use lebre_store::catalog::Name;

use super::groups::margin;
use super::testimony::Hearing;
use super::{PATIENCE, status};
use crate::catalog::Op;
use crate::catalog::client::NoLeader;
use crate::context::Context;
use crate::roster::{Amendment, Placement, Roster};
use crate::settings::{RETRY, parse_peer};

pub async fn make(context: &Context, reform: Reform) -> Result<Option<String>, Refusal> {
    let amendment = match reform {
        Reform::Join { node, address } => {
            let (node, address) =
                parse_peer(&format!("{node}={address}")).map_err(Refusal::Invalid)?;
            Amendment::Admit { node, address }
        }
        Reform::Remove(node) => Amendment::Remove(node),
        Reform::Drain(node, is_drained) => Amendment::Drain(node, is_drained),
        Reform::Rebalance { replicas } => Amendment::Rebalance(replicas),
    };
    persist(|| context.catch_up()).await?;
    let before = context.state();
    let after = amended(&before.roster, &amendment)?;
    let warning = warning(&Hearing::hold(context).await, &amendment, &before.roster, &after);
    let op = Op::Amend(amendment.clone());
    persist(|| context.propose(&op)).await?;
    // Another change may have come first, and made this one void. A repeat is refused as it was.
    match amended(&context.state().roster, &amendment) {
        Err(refusal @ Refusal::Invalid(_)) => Err(refusal),
        _ => Ok(warning),
    }
}

/// Outlasts an election, which the operator's last change may well have caused.
async fn persist<F: Future<Output = Result<u64, NoLeader>>>(
    attempt: impl Fn() -> F,
) -> Result<(), Refusal> {
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = attempt().await {
        if Instant::now() > deadline {
            return Err(Refusal::Unavailable(error.to_string()));
        }
        tokio::time::sleep(RETRY).await;
    }
    Ok(())
}

fn amended(roster: &Roster, amendment: &Amendment) -> Result<Roster, Refusal> {
    roster.amended(amendment).map_err(|why| match amendment {
        Amendment::Remove(node) | Amendment::Drain(node, _) if !roster.nodes.contains_key(node) => {
            Refusal::NoSuchNode(why)
        }
        _ => Refusal::Invalid(why),
    })
}

/// How many nodes can be lost once the replicas are where the roster wants them.
fn tolerance(hearing: &Hearing, roster: &Roster) -> Option<i64> {
    let spare = |placement: &Placement| {
        let is_up = |node: &&Name| hearing.testimonies.contains_key(*node);
        margin(placement.wanted.len(), placement.wanted.keys().filter(is_up).count())
    };
    roster.groups.values().map(spare).min()
}

fn warning(
    hearing: &Hearing,
    amendment: &Amendment,
    before: &Roster,
    after: &Roster,
) -> Option<String> {
    if let Amendment::Drain(node, true) = amendment {
        let is_critical = status::of(hearing).groups_that_need(node).next().is_some();
        return is_critical.then(|| {
            format!("do not stop {node} yet: without its votes some queues would have no majority")
        });
    }
    let now = tolerance(hearing, before)?;
    let then = tolerance(hearing, after)?;
    let is_removal = matches!(amendment, Amendment::Remove(_));
    let hosts = after.nodes.values().filter(|it| !it.is_leaving).count();
    if then < 0 && then < now {
        Some("this cannot be completed until the nodes that are down are back or removed".into())
    } else if then == 0 && then < now {
        Some("after this, the cluster cannot lose any node without stopping some queues".into())
    } else if then < now {
        Some(format!("after this, the cluster can lose only {then} of its nodes, and not {now}"))
    } else if hosts < after.copies && (is_removal || after.copies != before.copies) {
        Some(format!("there are nodes for only {hosts} of each queue's {} replicas", after.copies))
    } else {
        None
    }
}
