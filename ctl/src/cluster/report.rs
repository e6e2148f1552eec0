//! A cluster's status in words.

use indicatif::HumanBytes;
use lebre_broker::peers::{ClusterStatus, CopyStatus, MemberState, MemberStatus};
use lebre_client_common::terminal::printable;
use serde_json::json;

use crate::context::Context;
use crate::failure::Outcome;
use crate::output::{self, Formatter};
use crate::table::{Column, Table};
use crate::terms::plain;

const COLUMNS: [&str; 5] = ["name", "address", "state", "leaders", "replicas"];

pub fn print(context: &Context, status: &ClusterStatus) -> Outcome {
    if context.output.is_json() {
        return output::json(&json!(status));
    }
    if status.nodes.iter().all(|node| node.address.is_none()) {
        return output::line(format_args!("Node {} runs alone, and mirrors nothing.", status.node));
    }
    context.announce(format_args!("The cluster, as node {} sees it ...", status.node));
    if context.output.formatter == Formatter::PrettyTable {
        let columns = COLUMNS.map(Column::plain);
        let mut table = Table::new(&context.output, &columns);
        status.nodes.iter().try_for_each(|node| table.push(&json!(node)))?;
        table.finish()?;
    } else {
        aligned(context, &status.nodes)?;
    }
    let problems = status.problems.iter().map(|problem| format!("- {problem}"));
    // A copy that has sent nothing is still queued, and is not shown.
    let copies = status
        .copies
        .iter()
        .filter(|copying| copying.sent_bytes > 0)
        .map(|copying| format!("- {}", copy(copying)));
    let mut findings: Vec<_> = problems.chain(copies).collect();
    if findings.is_empty() {
        let rest = if status.is_balanced { "" } else { ", and leaders are being spread" };
        findings.push(format!("Every replica is in place and up to date{rest}."));
    }
    [String::new(), safety(status)].into_iter().chain(findings).try_for_each(output::line)
}

fn aligned(context: &Context, nodes: &[MemberStatus]) -> Outcome {
    let cells = |node: &MemberStatus| {
        let node = json!(node);
        COLUMNS.map(|column| printable(&plain(&node[column])).into_owned())
    };
    let header = context.output.shows_headers().then(|| COLUMNS.map(str::to_owned));
    let rows: Vec<_> = header.into_iter().chain(nodes.iter().map(cells)).collect();
    let width = |index: usize| rows.iter().map(|row| row[index].len()).max().unwrap_or(0);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().enumerate().map(|(index, cell)| format!("{cell:0$}", width(index)));
        output::line(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

pub fn safety(status: &ClusterStatus) -> String {
    let is_removed =
        status.member(&status.node).is_some_and(|member| member.state == MemberState::Removed);
    match status.tolerates_losses {
        _ if is_removed => "This node is no longer a member. Ask another.".into(),
        None => "This node is not part of a cluster yet.".into(),
        Some(..0) => "Some or all queues have stopped, because they have no majority.".into(),
        Some(0) => {
            "The cluster cannot lose another node without stopping some or all queues.".into()
        }
        Some(1) => "The cluster can lose 1 more node.".into(),
        Some(count) => format!("The cluster can lose {count} more nodes."),
    }
}

fn copy(copy: &CopyStatus) -> String {
    let CopyStatus { group, from, to, sent_bytes, estimated_bytes } = copy;
    let sent = HumanBytes(*sent_bytes);
    let all = HumanBytes(*estimated_bytes.max(sent_bytes));
    format!("{group} is being copied from {from} to {to}: {sent} of about {all}")
}
