//! Data folders with no broker on them.

mod damage;
mod formats;
mod salvage;
mod shared;
mod space;

use std::path::Path;
use std::process::Command;

use lebre_conformance::lebre_binary;

/// Whether `lebre check` succeeded, and all that it printed.
fn check(data_dir: &Path, salvage: Option<&Path>) -> (bool, String) {
    let mut command = Command::new(lebre_binary());
    command.args(["check", "--data-dir"]).arg(data_dir);
    if let Some(target) = salvage {
        command.arg("--salvage").arg(target);
    }
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn assert_sound(data_dir: &Path) {
    let (is_sound, words) = check(data_dir, None);
    assert!(is_sound && words.contains("is sound"), "{words}");
}
