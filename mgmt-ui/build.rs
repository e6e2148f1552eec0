//! Bundles the console with npm. It works on a copy, since Cargo's sources may be read-only.

use std::env;
use std::fs;
use std::process::Command;

const INPUTS: [&str; 5] =
    ["package.json", "package-lock.json", "tsconfig.json", "bundle.js", "src"];

fn run(command: &mut Command) -> Result<(), String> {
    let status = command.status().map_err(|error| {
        format!("{error}: the console needs Node.js 20 or later, with npm, to run {command:?}")
    })?;
    status.success().then_some(()).ok_or_else(|| format!("{command:?} failed"))
}

fn main() -> Result<(), String> {
    for input in INPUTS {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = env::var("OUT_DIR").map_err(|error| error.to_string())?;
    let _ = fs::remove_dir_all(format!("{out}/src"));
    run(Command::new("cp").args(["-R", "--no-preserve=mode"]).args(INPUTS).arg(&out))?;
    let lock = fs::read("package-lock.json").ok();
    let installed = format!("{out}/installed.json");
    if fs::read(&installed).ok() != lock {
        let install = ["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit"];
        let _ = fs::remove_file(&installed);
        run(Command::new("npm").args(install).current_dir(&out))?;
        fs::copy("package-lock.json", installed).map_err(|error| error.to_string())?;
    }
    run(Command::new("node").arg("bundle.js").current_dir(&out))
}
