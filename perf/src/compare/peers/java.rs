//! Brokers that are embedded from their modules on Maven Central.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::compare::Plan;
use crate::running::{Running, output_of};

const COPY_DEPENDENCIES: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

#[derive(Hash)]
pub struct Embedded {
    name: &'static str,
    pom: &'static str,
    source: &'static str,
}

pub const QPID: Embedded = Embedded {
    name: "qpid",
    pom: include_str!("../../../peers/qpid/pom.xml"),
    source: include_str!("../../../peers/qpid/Peer.java"),
};

pub const ACTIVEMQ: Embedded = Embedded {
    name: "activemq",
    pom: include_str!("../../../peers/activemq/pom.xml"),
    source: include_str!("../../../peers/activemq/Peer.java"),
};

impl Embedded {
    /// The version of the first module.
    pub fn version(&self) -> &'static str {
        let find =
            || self.pom.split_once("<dependency>")?.1.split_once("<version>")?.1.split('<').next();
        find().unwrap_or_default()
    }

    pub fn start(&self, plan: &Plan<'_>) -> Result<Running> {
        let home = self.install()?;
        Running::child(&plan.data_dir, |folder, port| {
            let mut command = Command::new("java");
            command.current_dir(home).args(["-cp", ".:lib/*", "Peer"]);
            command.arg(folder).arg(port.to_string());
            command
        })
    }

    /// The folder gets its final name only once the installation is complete.
    fn install(&self) -> Result<PathBuf> {
        let cache = env::var_os("XDG_CACHE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("there is no home folder to install it in")?
            .join("lebre-peers");
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let home = cache.join(format!("{}-{:016x}", self.name, hasher.finish()));
        if !home.exists() {
            fs::create_dir_all(&cache)?;
            let draft = tempfile::tempdir_in(&cache)?;
            fs::write(draft.path().join("pom.xml"), self.pom)?;
            fs::write(draft.path().join("Peer.java"), self.source)?;
            let run = |program, arguments: &[&str]| {
                output_of(Command::new(program).current_dir(&draft).args(arguments))
            };
            run("mvn", &["--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DoutputDirectory=lib"])?;
            run("javac", &["-proc:none", "-cp", "lib/*", "Peer.java"])?;
            fs::rename(&draft, &home)?;
        }
        Ok(home)
    }
}
