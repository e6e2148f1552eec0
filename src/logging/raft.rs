//! Which of openraft's warnings and errors reach the log: all but those that it gives, many times a
//! second, for a node that is down or a leader that changes. lebre reports those events itself.

/// Parts of the messages to drop. If openraft rewords one, it appears in the log again, so nothing
/// is lost.
const ROUTINE: [&str; 12] = [
    "Unreachable node",
    "heartbeat failed",
    "heartbeat responses did not end in time",
    "timeout while requesting",
    "timeout sending transfer_leader",
    "Leader-transfer",
    "A message will be ignored",
    "It may be from a delayed message",
    "has to forward request to",
    "membership change is blocked",
    "_tx.send: is_ok: false",
    "raft stopped",
];

pub fn is_routine(target: &str, message: &str) -> bool {
    target.starts_with("openraft") && ROUTINE.iter().any(|part| message.contains(part))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tracing::level_filters::LevelFilter;

    use crate::logging::{Destination, Format, Output, Rotation, Settings, subscriber};

    #[test]
    fn a_warning_of_openraft_is_logged_unless_it_is_routine() {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("log");
        let destination =
            Destination::File(path.clone(), Rotation { max_bytes: None, kept_files: 0 });
        let output = Output { destination, level: LevelFilter::INFO, format: Format::Text };
        let settings = Settings { outputs: vec![output], module_levels: Vec::new() };
        tracing::subscriber::with_default(subscriber(&settings).unwrap(), || {
            tracing::warn!(target: "openraft::replication", "Unreachable node: shard 1 on node b");
            tracing::info!(target: "openraft::core", "become leader");
            tracing::warn!(target: "openraft::progress", "follower log is reverted");
        });
        let log = fs::read_to_string(path).unwrap();
        let lines: Vec<_> = log.lines().collect();
        assert!(matches!(lines[..], [only] if only.ends_with("follower log is reverted")), "{log}");
    }
}
