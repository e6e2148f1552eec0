//! Finds the module that defines what a path names, through any imports and re-exports.

use crate::modules::{Crate, ModuleId, ROOT};

#[derive(Clone, Copy)]
enum Meaning {
    Module(ModuleId),
    /// An item, and the module that defines it.
    Item(ModuleId),
    /// Something of another crate, or a local variable.
    Foreign,
}

/// Returns `None` if the path names a module, or nothing of this crate.
pub fn definition(tree: &Crate, from: ModuleId, path: &[String]) -> Option<ModuleId> {
    match (Resolver { tree, pending: Vec::new() }).path(from, path, false) {
        Meaning::Item(module) => Some(module),
        Meaning::Module(_) | Meaning::Foreign => None,
    }
}

struct Resolver<'a> {
    tree: &'a Crate,
    /// The names that are being looked up. Imports can lead in a circle, as two globs often do.
    pending: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// A function and a module may share a name. `is_prefix` says that more segments follow `path`,
    /// so that the module is meant.
    fn path(&mut self, from: ModuleId, path: &'a [String], is_prefix: bool) -> Meaning {
        let mut meaning = Meaning::Module(from);
        for (index, name) in path.iter().enumerate() {
            let Meaning::Module(module) = meaning else { break };
            let is_prefix = is_prefix || index + 1 < path.len();
            // A name that a module is asked for and does not seem to have was defined by a macro.
            let unknown = if index == 0 { Meaning::Foreign } else { Meaning::Item(module) };
            meaning = match name.as_str() {
                "crate" => Meaning::Module(ROOT),
                "self" => Meaning::Module(module),
                "super" => {
                    self.tree.modules[module].parent.map_or(Meaning::Foreign, Meaning::Module)
                }
                _ => self.name(module, name, is_prefix).unwrap_or(unknown),
            };
        }
        meaning
    }

    fn name(&mut self, id: ModuleId, name: &'a str, is_prefix: bool) -> Option<Meaning> {
        let module = &self.tree.modules[id];
        let child = module.children.get(name).copied().map(Meaning::Module);
        if is_prefix && child.is_some() {
            return child;
        }
        if module.items.contains(name) {
            return Some(Meaning::Item(id));
        }
        if self.pending.contains(&(id, name)) {
            return None;
        }
        self.pending.push((id, name));
        let meaning = match module.imports.get(name) {
            Some(path) => Some(self.path(id, path, is_prefix)),
            None => child.or_else(|| self.through_globs(id, name, is_prefix)),
        };
        self.pending.pop();
        meaning.or_else(|| self.exported_macro(name).filter(|_| id == ROOT))
    }

    fn through_globs(&mut self, id: ModuleId, name: &'a str, is_prefix: bool) -> Option<Meaning> {
        self.tree.modules[id].globs.iter().find_map(|glob| match self.path(id, glob, true) {
            Meaning::Module(source) => self.name(source, name, is_prefix),
            Meaning::Item(_) | Meaning::Foreign => None,
        })
    }

    fn exported_macro(&self, name: &str) -> Option<Meaning> {
        let mut modules = self.tree.modules.iter();
        modules.position(|module| module.exported_macros.contains(name)).map(Meaning::Item)
    }
}
