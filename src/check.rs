//! `lebre check`

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use lebre_cluster::salvage::{ClusterEntries, replica_nodes};
use lebre_store::member::Extent;
use lebre_store::{Findings, MemberSummary, ShardSummary};

use crate::monitor;

/// How many queues are named for a shard that was salvaged. All are named for one that was not.
const QUEUES_NAMED: usize = 5;
/// Later times cannot be written as a date, so they are shown as this one.
const LATEST_MS: u64 = 1 << 47;

/// Verify a data folder that no broker is using, or salvage it. The folder is not changed.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_name = "DIR", default_value = "./lebre-data")]
    data_dir: PathBuf,
    /// Copy all that is whole into this new folder for a single node, and list what may be lost.
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

pub fn run(Options { data_dir, salvage }: &Options) -> Result<()> {
    monitor::raise_file_limit();
    let bar = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} read {bytes}")?);
    let progress = |bytes: usize| bar.inc(bytes as u64);
    let findings = match salvage {
        Some(target) => lebre_store::salvage(data_dir, target, &ClusterEntries, &progress),
        None => lebre_store::check(data_dir, &progress),
    };
    bar.finish_and_clear();
    let mut out = io::stdout().lock();
    list_set_aside(&mut out, data_dir)?;
    let Findings { damage, queues, messages, changes, summary } = findings?;

    for (label, lines) in [("damaged", &damage), ("changed", &changes)] {
        lines.iter().try_for_each(|line| writeln!(out, "{label}: {line}"))?;
    }
    if let Some(summary) = &summary {
        describe_member(&mut out, summary)?;
    }
    let folder = data_dir.display();
    let holds = format!("queues: {queues}, messages: {messages}");
    match salvage {
        Some(target) => writeln!(out, "{} is ready to serve; {holds}", target.display())?,
        None if damage.is_empty() => writeln!(out, "{folder} is sound; {holds}")?,
        None => bail!(
            "{folder} is damaged. A cluster's node is rebuilt when it starts, if a majority has the data. Otherwise restore a backup, or add --salvage NEW_DIR to keep what is whole"
        ),
    }
    Ok(())
}

/// Names the `damaged-` folders. A member that found damage has moved its data into one, which may
/// be the last copy.
fn list_set_aside(out: &mut impl Write, data_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(data_dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("damaged-") {
            let path = entry.path();
            writeln!(out, "not read: {}, which --data-dir can name instead", path.display())?;
        }
    }
    Ok(())
}

fn describe_member(out: &mut impl Write, summary: &MemberSummary) -> io::Result<()> {
    match summary.catalog {
        Some(extent) => writeln!(out, "catalog: {}", describe_extent(extent))?,
        None => writeln!(out, "missing: the catalog, so import your definitions")?,
    }
    let seen_by_shards = summary.shards.values().map(|shard| shard.catalog_index).max();
    if let Some((extent, seen)) = summary.catalog.zip(seen_by_shards)
        && seen > extent.last_index
    {
        writeln!(out, "missing: the catalog's entries up to {seen}, so import your definitions")?;
    }
    for (&number, shard) in &summary.shards {
        if shard.extent.is_some() || shard.messages > 0 {
            writeln!(out, "shard {number}: {}", describe_shard(shard))?;
            continue;
        }
        let nodes =
            summary.cluster_map.iter().flat_map(|cluster_map| replica_nodes(cluster_map, number));
        let nodes = nodes.collect::<Vec<_>>().join(", ");
        writeln!(out, "shard {number}: no copy here; its replicas were meant for {nodes}")?;
        for (vhost, name) in &shard.queues {
            writeln!(out, "missing: all messages of {name:?} in vhost {vhost:?}")?;
        }
    }
    writeln!(
        out,
        "This was a cluster member's folder. What the other nodes confirmed after these entries is missing, and what they had acked since is back."
    )
}

fn describe_extent(Extent { last_index, replayed }: Extent) -> String {
    format!("up to entry {last_index} ({replayed} from the log)")
}

fn describe_shard(shard: &ShardSummary) -> String {
    let mut parts = vec![format!("{} messages", shard.messages)];
    parts.extend(shard.extent.map(describe_extent));
    let since = shard.written_at.map_or("the cluster was founded".into(), |millis| {
        let time = UNIX_EPOCH + Duration::from_millis(millis.min(LATEST_MS));
        humantime::format_rfc3339_millis(time).to_string()
    });
    if !shard.queues.is_empty() {
        let first = shard.queues.iter().take(QUEUES_NAMED);
        let mut names: Vec<_> =
            first.map(|(vhost, name)| format!("{name:?} in {vhost:?}")).collect();
        if shard.queues.len() > QUEUES_NAMED {
            names.push(format!("{} more", shard.queues.len() - QUEUES_NAMED));
        }
        parts.push(format!("may lack what came after {since} for {}", names.join(", ")));
    }
    parts.join("; ")
}
