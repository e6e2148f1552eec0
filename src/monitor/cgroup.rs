//! The memory limit that control groups put on this process.

use std::fs;
use std::path::Path;

pub fn memory_limit() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// A group is bound by every group above it. Walking up also finds the limit in a container that
/// sees the host's path for its group, but has only that group mounted.
fn lowest_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limit_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, files): (_, &[_]) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|controller| controller == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let folders = Path::new(group.trim_start_matches('/')).ancestors().map(|g| root.join(g));
        folders
            .flat_map(|folder| files.iter().map(move |file| folder.join(file)))
            .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
            .min()
    };
    memberships.lines().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        lowest_limit(memberships, mount.path())
    }

    #[test]
    fn version_2_takes_the_lowest_on_the_way_up() {
        let files = [("a/b/memory.max", "max"), ("a/memory.max", "700"), ("c/memory.max", "1")];
        assert_eq!(limit("0::/a/b\n", &files), Some(700));
        assert_eq!(limit("0::/\n", &[("memory.max", "900"), ("memory.high", "800")]), Some(800));
        assert_eq!(limit("0::/\n", &[("memory.max", "max")]), None);
    }

    #[test]
    fn version_1_reads_the_memory_controller() {
        let memberships = "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n";
        let on_the_host = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/docker/abc/memory.limit_in_bytes", "500"),
            ("memory/other/memory.limit_in_bytes", "1"),
        ];
        assert_eq!(limit(memberships, &on_the_host), Some(500));
        assert_eq!(limit(memberships, &[("memory/memory.limit_in_bytes", "600")]), Some(600));
    }
}
