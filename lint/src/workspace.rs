//! Asks Cargo about the workspace in the current folder.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

fn cargo(arguments: &[&str]) -> Result<String> {
    let program = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let output = Command::new(program).args(arguments).output().context("cannot run cargo")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`cargo {}` failed: {}", arguments.join(" "), errors.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the root file of every library and binary.
pub fn crate_roots() -> Result<Vec<PathBuf>> {
    let json = cargo(&["metadata", "--no-deps", "--format-version=1"])?;
    let Metadata { packages } = serde_json::from_str(&json)?;
    let here = env::current_dir()?;
    let targets = packages.into_iter().flat_map(|package| package.targets);
    Ok(targets
        .filter(|target| target.kind.iter().any(|kind| kind == "lib" || kind == "bin"))
        .map(|target| target.src_path.strip_prefix(&here).unwrap_or(&target.src_path).to_owned())
        .collect())
}

/// Returns a message for each of `forbidden` that `package` links, directly or not, with any of its
/// features. The dependencies of its tests and build scripts do not count.
pub fn forbidden_dependencies(package: &str, forbidden: &[&str]) -> Result<Vec<String>> {
    let tree = cargo(&[
        "tree",
        "--locked",
        "--all-features",
        "--edges=normal",
        "--prefix=none",
        "-p",
        package,
    ])?;
    let linked: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    let message = |name| {
        format!(
            "{package} must not depend on {name}: see `cargo tree -e normal -p {package} -i {name}`"
        )
    };
    Ok(forbidden.iter().filter(|name| linked.contains(*name)).map(message).collect())
}
