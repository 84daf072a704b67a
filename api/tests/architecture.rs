//! Dependencies point one way: among the daemon's crates, and among the files of each.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// Each crate may use only those in later rows. `docs/architecture.md` draws the same.
const LAYERS: [&[&str]; 15] = [
    &["caisson"],
    &["cli"],
    &["daemon", "audit", "workspace"],
    &["e2b", "mcp", "console"],
    &["http", "client"],
    &["service"],
    &["host", "join", "registries"],
    &["credentials"],
    &["machine", "journal", "blobs", "egress", "peers"],
    &["bucket", "tokens"],
    &["catalog", "assets"],
    &["sql", "keyring", "telemetry"],
    &["folder", "dockerfile", "content", "patch"],
    &["model"],
    &["policy"],
];
const FRONTS: [&str; 9] =
    ["caisson", "cli", "console", "daemon", "client", "e2b", "http", "mcp", "workspace"];
/// What a front may use beside other fronts. `files` reads and writes tars for `caisson cp`.
const OPEN_TO_FRONTS: [&str; 8] =
    ["service", "model", "policy", "audit", "files", "dockerfile", "patch", "telemetry"];

type Module = Vec<String>;

/// The folder of each crate, by its short name.
fn crates() -> BTreeMap<String, PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let named = |folder: PathBuf| (folder.file_name().unwrap().to_str().unwrap().into(), folder);
    let crates = folders.filter(|folder| folder.join("Cargo.toml").exists()).map(named);
    crates.chain([("caisson".into(), root.into())]).collect()
}

#[test]
fn each_crate_uses_only_those_below_it_and_no_front_reaches_past_the_service() {
    let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
    for (name, folder) in crates() {
        assert!(row(&name).is_some(), "give {name} a place in LAYERS");
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let manifest: toml::Table = toml::from_str(&manifest).unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap().keys();
        for used in dependencies.filter_map(|used| used.strip_prefix("caisson-")) {
            assert!(row(used).is_none() || row(used) > row(&name), "{name} uses {used}");
            let is_open = FRONTS.contains(&used) || OPEN_TO_FRONTS.contains(&used);
            assert!(is_open || !FRONTS.contains(&&*name), "the front {name} uses {used}");
        }
    }
}

#[test]
fn no_files_of_a_crate_use_each_other_in_a_cycle() {
    let mut cycles = Vec::new();
    for (name, folder) in crates() {
        let mut files = BTreeMap::new();
        read_modules(&folder.join("src"), &[], &mut files);
        assert!(!files.is_empty(), "{name}");
        cycles.extend(in_cycles(&files).into_iter().map(|module| format!("{name}::{module}")));
    }
    assert_eq!(cycles, [""; 0]);
}

#[test]
fn a_cycle_is_found_through_any_kind_of_path() {
    let file = |module: &[&str], source: &str| {
        (module.iter().map(|&part| part.into()).collect(), source.to_owned())
    };
    let files = BTreeMap::from([
        file(&["a"], "use crate::{b::B, d};"),
        file(&["b"], "fn f() { c::g() }"),
        file(&["b", "c"], "type T = super::super::a::A;"),
        file(&["d"], "#[cfg(test)] mod tests { use crate::a; }"),
    ]);
    assert_eq!(in_cycles(&files), ["a", "b", "b::c"]);
}

fn read_modules(folder: &Path, parent: &[String], files: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = [parent, &[stem.into()]].concat();
        match stem {
            "tests" | "main" => {}
            _ if path.is_dir() => read_modules(&path, &child, files),
            _ if path.extension().is_none_or(|extension| extension != "rs") => {}
            "lib" | "mod" => drop(files.insert(parent.into(), fs::read_to_string(&path).unwrap())),
            _ => drop(files.insert(child, fs::read_to_string(&path).unwrap())),
        }
    }
}

/// The modules from which a chain of uses leads back to themselves.
fn in_cycles(files: &BTreeMap<Module, String>) -> Vec<String> {
    let uses = |(module, source): (&Module, &String)| {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(source).unwrap());
        let used = paths.0.iter().filter_map(|path| resolve(module, path, files));
        (module.clone(), used.filter(|used| used != module).collect())
    };
    let graph: BTreeMap<Module, BTreeSet<Module>> = files.iter().map(uses).collect();
    let returns = |start: &&Module| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&graph[*start]));
        while let Some(module) = next.pop() {
            if seen.insert(module) {
                next.extend(&graph[module]);
            }
        }
        seen.contains(start)
    };
    graph.keys().filter(returns).map(|module| module.join("::")).collect()
}

/// The file into which a path in `module` leads.
fn resolve(module: &Module, path: &[String], files: &BTreeMap<Module, String>) -> Option<Module> {
    let mut found = module.clone();
    for part in path {
        match part.as_str() {
            "crate" => found.clear(),
            "super" => drop(found.pop()?),
            "self" => {}
            _ if files.contains_key(&[&found[..], std::slice::from_ref(part)].concat()) => {
                found.push(part.clone());
            }
            _ => break,
        }
    }
    Some(found).filter(|found| files.contains_key(found))
}

/// Every path in a file, but for those in its tests.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_use(&mut self, item: &ItemUse) {
        let mut trees = vec![(Vec::new(), &item.tree)];
        while let Some((mut path, tree)) = trees.pop() {
            match tree {
                UseTree::Group(group) => {
                    trees.extend(group.items.iter().map(|tree| (path.clone(), tree)));
                }
                UseTree::Path(next) => {
                    path.push(next.ident.to_string());
                    trees.push((path, &next.tree));
                }
                UseTree::Name(syn::UseName { ident })
                | UseTree::Rename(syn::UseRename { ident, .. }) => {
                    self.0.push([path, vec![ident.to_string()]].concat());
                }
                UseTree::Glob(_) => self.0.push(path),
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A name alone is a variable or a type, and never a module.
        if path.segments.len() > 1 {
            self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}
