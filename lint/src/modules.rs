//! Reads a crate's source into a tree of modules, with the names that each defines and uses.
//! Code under `#[cfg(test)]` is left out.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, UseTree, Visibility};

/// An index into [`Crate::modules`].
pub type ModuleId = usize;

pub const ROOT: ModuleId = 0;

/// The segments of a path, as the source spells them.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Crate {
    pub modules: Vec<Module>,
}

#[derive(Default)]
pub struct Module {
    pub parent: Option<ModuleId>,
    /// A module that is written inside another's file has none.
    pub file: Option<PathBuf>,
    pub children: HashMap<String, ModuleId>,
    pub items: HashSet<String>,
    /// The path of each name that a `use` brings in.
    pub imports: HashMap<String, Segments>,
    pub globs: Vec<Segments>,
    /// Every path that the code uses, with its line. A re-export alone is not a use.
    pub references: Vec<(Segments, usize)>,
    /// Macros with `#[macro_export]`, which belong to the crate's root wherever they are written.
    pub exported_macros: HashSet<String>,
}

impl Crate {
    pub fn read(root: &Path) -> Result<Self> {
        let mut tree = Self::default();
        tree.add_file(None, root.to_owned(), &root.with_file_name(""))?;
        Ok(tree)
    }

    /// `folder` is where the files of the module's children lie.
    fn add_file(
        &mut self,
        parent: Option<ModuleId>,
        file: PathBuf,
        folder: &Path,
    ) -> Result<ModuleId> {
        let failure = || format!("cannot read {}", file.display());
        let source = fs::read_to_string(&file).with_context(failure)?;
        let syntax = syn::parse_file(&source).with_context(failure)?;
        self.add(Module { parent, file: Some(file), ..Module::default() }, &syntax.items, folder)
    }

    fn add(&mut self, module: Module, items: &[Item], folder: &Path) -> Result<ModuleId> {
        let id = self.modules.len();
        self.modules.push(module);
        for item in items {
            let (name, attributes) = name_and_attributes(item);
            if is_test_code(attributes) {
                continue;
            }
            if let Item::Mod(declaration) = item {
                let child = self.add_child(id, declaration, folder)?;
                self.modules[id].children.insert(declaration.ident.to_string(), child);
                continue;
            }
            let module = &mut self.modules[id];
            module.items.extend(name.map(Ident::to_string));
            if attributes.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
                module.exported_macros.extend(name.map(Ident::to_string));
            }
            module.visit_item(item);
        }
        Ok(id)
    }

    fn add_child(
        &mut self,
        parent: ModuleId,
        declaration: &ItemMod,
        folder: &Path,
    ) -> Result<ModuleId> {
        let parent = Some(parent);
        let own_folder = folder.join(declaration.ident.to_string());
        if let Some((_, items)) = &declaration.content {
            return self.add(Module { parent, ..Module::default() }, items, &own_folder);
        }
        if let Some(path) = path_attribute(&declaration.attrs) {
            let file = folder.join(path);
            return self.add_file(parent, file.clone(), &file.with_file_name(""));
        }
        let plain = own_folder.with_extension("rs");
        let file = if plain.exists() { plain } else { own_folder.join("mod.rs") };
        self.add_file(parent, file, &own_folder)
    }
}

fn name_and_attributes(item: &Item) -> (Option<&Ident>, &[Attribute]) {
    match item {
        Item::Const(item) => (Some(&item.ident), &item.attrs),
        Item::Enum(item) => (Some(&item.ident), &item.attrs),
        Item::Fn(item) => (Some(&item.sig.ident), &item.attrs),
        Item::Impl(item) => (None, &item.attrs),
        Item::Macro(item) => (item.ident.as_ref(), &item.attrs),
        Item::Mod(item) => (Some(&item.ident), &item.attrs),
        Item::Static(item) => (Some(&item.ident), &item.attrs),
        Item::Struct(item) => (Some(&item.ident), &item.attrs),
        Item::Trait(item) => (Some(&item.ident), &item.attrs),
        Item::Type(item) => (Some(&item.ident), &item.attrs),
        Item::Union(item) => (Some(&item.ident), &item.attrs),
        Item::Use(item) => (None, &item.attrs),
        _ => (None, &[]),
    }
}

fn is_test_code(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.add_use(path.clone(), branch, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if !is_reexport {
            self.references.push((path.clone(), last.span().start().line));
        }
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path)));
    }

    fn add_reference<'a>(&mut self, path: impl IntoIterator<Item = &'a Ident>) {
        let path: Vec<_> = path.into_iter().collect();
        if let Some(first) = path.first() {
            let segments = path.iter().map(ToString::to_string).collect();
            self.references.push((segments, first.span().start().line));
        }
    }

    /// The input of a macro has no syntax tree, so any names with `::` between them count as a path.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        let mut is_member = false;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 || !matches!(token, TokenTree::Ident(_)) {
                self.add_reference(&std::mem::take(&mut path));
            }
            let is_dot = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '.');
            match token {
                TokenTree::Ident(name) if !is_member => path.push(name),
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                _ => {}
            }
            colons = 0;
            // Two dots make a range, and a path may follow them.
            is_member = is_dot && !is_member;
        }
        self.add_reference(&path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_code(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.add_reference(path.segments.iter().map(|segment| &segment.ident));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_paths_in(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_attribute(&mut self, _: &Attribute) {}
}
