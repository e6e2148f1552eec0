//! Loading the libraries of `conformance/preload` into a broker.

use std::env;
use std::process::Command;

/// Makes `command` load the library `name`, beside any that it loads already.
pub fn preload<'a>(command: &'a mut Command, name: &str) -> &'a mut Command {
    let program = env::current_exe().expect("a program knows its own path");
    let mut paths = program.ancestors().map(|folder| folder.join(format!("examples/lib{name}.so")));
    let library = paths.find(|path| path.is_file()).expect("`make debug` builds the library");
    let loaded = command.get_envs().find(|(variable, _)| *variable == "LD_PRELOAD");
    let loaded = loaded.and_then(|(_, libraries)| libraries).map(env::split_paths);
    let mut libraries: Vec<_> = loaded.into_iter().flatten().collect();
    libraries.retain(|other| *other != library);
    libraries.push(library);
    command.env("LD_PRELOAD", env::join_paths(libraries).expect("no path has a colon"))
}
