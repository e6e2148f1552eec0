use std::fs;

use crate::modules::Crate;
use crate::{cycles, workspace};

/// The reports for a crate of these files, with paths relative to the crate.
fn reports(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, source).unwrap();
    }
    let tree = Crate::read(&folder.path().join("lib.rs")).unwrap();
    let prefix = format!("{}/", folder.path().display());
    cycles::find(&tree).iter().map(|report| report.replace(&prefix, "")).collect()
}

fn cycles(files: &[(&str, &str)]) -> Vec<String> {
    let cycle = |report: &String| report.lines().next().unwrap().replace("import cycle: ", "");
    reports(files).iter().map(cycle).collect()
}

/// A crate in which `high/` imports `low/`, and `low/file.rs` holds `source`.
fn layers(source: &str) -> [(&str, &str); 5] {
    [
        (
            "lib.rs",
            "mod high; mod low; pub use high::{High as Renamed, run}; pub use std::fmt::Debug;",
        ),
        ("high/mod.rs", "mod run; pub use self::run::{High, run};"),
        (
            "high/run.rs",
            "use crate::low::Low; pub struct High; pub fn run() {}
             #[macro_export] macro_rules! shout { () => {} }",
        ),
        ("low/mod.rs", "mod file; pub struct Low;"),
        ("low/file.rs", source),
    ]
}

#[test]
fn a_planted_cycle_is_reported_with_its_files_and_imports() {
    let expected = "import cycle: high/ -> low/ -> high/
  high/run.rs:1 uses crate::low::Low, of low/mod.rs
  low/file.rs:2 uses crate::high::High, of high/run.rs";
    assert_eq!(reports(&layers("\nuse crate::high::High;")), [expected]);
}

#[test]
fn every_way_to_name_an_item_counts() {
    for source in [
        "use crate::{high::{High as _}};",
        "use crate::Renamed;",
        "use crate::high::{self}; fn f() { high::run() }",
        "use crate::*; fn f() { run() }",
        "fn f() { use crate::high::run; }",
        "fn f(_: Vec<super::super::high::High>) {}",
        "fn f() { assert!(crate::Renamed::is_sound()) }",
        "fn f() { crate::shout!() }",
        "mod inline { use crate::high::High; }",
        "pub use crate::high::High; impl High {}",
    ] {
        assert_eq!(cycles(&layers(source)), ["high/ -> low/ -> high/"], "{source}");
    }
}

#[test]
fn tests_comments_and_other_crates_do_not_count() {
    for source in [
        "#[cfg(test)] mod tests { use crate::high::High; }",
        "/// See [`crate::high::High`].\nfn f() {}",
        "use crate::Debug; use high::High;",
        "use crate::*; fn f() { assert!(job.run()) }",
    ] {
        assert_eq!(cycles(&layers(source)), [""; 0], "{source}");
    }
}

#[test]
fn files_may_import_each_other_only_below_the_root() {
    let a = "use super::b::B; pub struct A;";
    let b = "use super::a::A; pub struct B;";
    let at_root = [("lib.rs", "mod a; mod b;"), ("a.rs", a), ("b.rs", b)];
    assert_eq!(cycles(&at_root), ["a.rs -> b.rs -> a.rs"]);
    let below = [("lib.rs", "mod f;"), ("f/mod.rs", "mod a; mod b;"), ("f/a.rs", a), ("f/b.rs", b)];
    assert_eq!(cycles(&below), [""; 0]);
}

#[test]
fn a_cycle_through_a_nested_folder_is_found_however_long() {
    let files = [
        ("lib.rs", "mod f;"),
        ("f/mod.rs", "mod a; mod b; pub struct F(a::A);"),
        ("f/a.rs", "pub struct A(super::b::c::C);"),
        ("f/b.rs", "pub mod c;"),
        ("f/b/c.rs", "pub struct C(crate::f::F);"),
    ];
    assert_eq!(cycles(&files), ["f/b/ -> f/mod.rs -> f/a.rs -> f/b/"]);
}

#[test]
fn an_indirect_dependency_is_found_and_one_of_the_tests_is_not() {
    let found =
        workspace::forbidden_dependencies("lebre-lint", &["unicode-ident", "tempfile"]).unwrap();
    assert!(matches!(&found[..], [only] if only.contains("on unicode-ident:")), "{found:?}");
    assert!(workspace::forbidden_dependencies("lebre-absent", &["tokio"]).is_err());
}
