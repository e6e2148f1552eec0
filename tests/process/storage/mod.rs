//! Data folders: their formats, their damage, `lebre check`, and the space that they take.

mod damage;
mod formats;
mod policy_upgrade;
mod salvage;
mod shared;
mod space;

use std::path::Path;
use std::process::Command;

use lebre_conformance::{Run, lebre_binary};

/// Whether `lebre check` succeeded, and all that it printed.
fn check(data_dir: &Path, salvage: Option<&Path>) -> (bool, String) {
    let mut command = Command::new(lebre_binary());
    command.args(["check", "--data-dir"]).arg(data_dir);
    if let Some(target) = salvage {
        command.arg("--salvage").arg(target);
    }
    let run = Run::of(&mut command);
    (run.code == 0, run.stdout + &run.stderr)
}

#[track_caller]
pub fn assert_sound(data_dir: &Path) {
    let (is_sound, words) = check(data_dir, None);
    assert!(is_sound && words.contains("is sound"), "{words}");
}
