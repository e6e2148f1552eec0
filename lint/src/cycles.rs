//! Finds the import cycles that span folders.
//!
//! The *units* of a folder are its files and its subfolders, where a subfolder stands for all that
//! is in it. The units of one folder must not import each other in a cycle. The one exception is a
//! cycle of files alone, in a folder other than the crate's root.
//!
//! An import of a re-exported item counts as an import of the file that defines the item.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Write;
use std::path::Path;

use crate::modules::{Crate, ModuleId, ROOT};
use crate::resolve;

const IMPORTS_SHOWN: usize = 5;

/// The imports among the units of one folder, by the importing and the imported unit. A unit is
/// known by its module, so the folder's own module stands for its `mod.rs`.
type Graph<'a> = BTreeMap<(ModuleId, ModuleId), Imports<'a>>;

/// The first line and path by which a file uses an item, by the file and the item's defining file.
type Imports<'a> = BTreeMap<(&'a Path, &'a Path), (usize, &'a [String])>;

/// Describes the shortest forbidden cycle through each unit that is in one.
pub fn find(tree: &Crate) -> Vec<String> {
    let mut reports = Vec::new();
    for (folder, graph) in graphs(tree) {
        let units: BTreeSet<_> = graph.keys().map(|(from, _)| *from).collect();
        let mut reported = BTreeSet::new();
        for unit in units {
            if (folder == ROOT || is_subfolder(tree, folder, unit))
                && let Some(cycle) = shortest_cycle(&graph, unit)
                && reported.insert(cycle.iter().copied().collect::<BTreeSet<_>>())
            {
                reports.push(describe(tree, folder, &graph, &cycle));
            }
        }
    }
    reports
}

/// Each import goes into the graph of the innermost folder that holds both of its files.
fn graphs(tree: &Crate) -> BTreeMap<ModuleId, Graph<'_>> {
    let mut graphs = BTreeMap::<_, Graph>::new();
    for (id, module) in tree.modules.iter().enumerate() {
        let from = files_down_to(tree, id);
        for (path, line) in &module.references {
            let Some(definition) = resolve::definition(tree, id, path) else { continue };
            let to = files_down_to(tree, definition);
            if from == to {
                continue;
            }
            let shared = from.iter().zip(&to).take_while(|(from, to)| from == to).count();
            let folder = from[shared - 1].0;
            let unit = |files: &[(ModuleId, _)]| files.get(shared).map_or(folder, |(id, _)| *id);
            let imports = graphs.entry(folder).or_default().entry((unit(&from), unit(&to)));
            let files = (from[from.len() - 1].1, to[to.len() - 1].1);
            imports.or_default().entry(files).or_insert((*line, path));
        }
    }
    graphs
}

/// The modules that have a file, from the crate's root down to the one whose file holds `id`.
fn files_down_to(tree: &Crate, id: ModuleId) -> Vec<(ModuleId, &Path)> {
    let ancestors = std::iter::successors(Some(id), |id| tree.modules[*id].parent);
    let mut files: Vec<_> =
        ancestors.filter_map(|id| Some((id, tree.modules[id].file.as_deref()?))).collect();
    files.reverse();
    files
}

fn is_subfolder(tree: &Crate, folder: ModuleId, unit: ModuleId) -> bool {
    let module = &tree.modules[unit];
    let is_mod_rs = module.file.as_ref().is_some_and(|file| file.ends_with("mod.rs"));
    let has_files = module.children.values().any(|child| tree.modules[*child].file.is_some());
    unit != folder && (is_mod_rs || has_files)
}

/// The units of the cycle, which begin and end with `start`.
fn shortest_cycle(graph: &Graph, start: ModuleId) -> Option<Vec<ModuleId>> {
    let mut paths = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(path) = paths.pop_front() {
        for (_, next) in graph.keys().filter(|(from, _)| Some(from) == path.last()) {
            let longer = [&path[..], &[*next]].concat();
            if *next == start {
                return Some(longer);
            }
            paths.extend(seen.insert(*next).then_some(longer));
        }
    }
    None
}

fn describe(tree: &Crate, folder: ModuleId, graph: &Graph, cycle: &[ModuleId]) -> String {
    let name = |unit: &ModuleId| {
        let file = tree.modules[*unit].file.as_deref().expect("a unit has a file");
        if is_subfolder(tree, folder, *unit) {
            format!("{}/", file.with_extension("").display()).replace("/mod/", "/")
        } else {
            file.display().to_string()
        }
    };
    let names: Vec<_> = cycle.iter().map(name).collect();
    let mut text = format!("import cycle: {}", names.join(" -> "));
    for step in cycle.windows(2) {
        let imports = &graph[&(step[0], step[1])];
        for ((from, to), (line, path)) in imports.iter().take(IMPORTS_SHOWN) {
            let path = path.join("::");
            let _ = write!(text, "\n  {}:{line} uses {path}, of {}", from.display(), to.display());
        }
        if imports.len() > IMPORTS_SHOWN {
            let _ =
                write!(text, "\n  and {} more in that direction", imports.len() - IMPORTS_SHOWN);
        }
    }
    text
}
