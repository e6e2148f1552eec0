//! The options that say which broker a command goes to.

use std::path::PathBuf;
use std::time::Duration;

use crate::remote;

#[derive(clap::Args)]
pub struct Target {
    /// The broker on this machine that has this node name.
    #[arg(short, long, global = true)]
    pub node: Option<String>,
    /// The broker on this machine that uses this data folder.
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub remote: remote::Options,
    /// How long to wait for an answer, or `infinity`. By default 60 for what only reads.
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = parse_timeout)]
    #[arg(allow_negative_numbers = true)]
    pub timeout: Option<Duration>,
    /// Erlang's option, which changes nothing here.
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    /// Erlang's option, which changes nothing here.
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match text {
        "infinity" | "-1" => Ok(Duration::MAX),
        _ => text.parse().map(Duration::from_secs).map_err(|_| "give whole seconds, or infinity"),
    }
}
