//! The shape of the repository: which code may import which, and whether the manual's links lead anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use syn::visit::Visit;
use walkdir::WalkDir;

type Graph = BTreeMap<String, BTreeSet<String>>;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files_under(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory)
        .sort_by_file_name()
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    entries
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn crate_directories() -> Vec<PathBuf> {
    fs::read_dir(repository().join("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

/// Everything that `start` leads to, which includes itself only if it is on a circle.
fn reachable(graph: &Graph, start: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(name) = unvisited.pop() {
        for next in graph.get(name).into_iter().flatten() {
            if found.insert(next.clone()) {
                unvisited.push(next);
            }
        }
    }
    found
}

/// The paths that a file imports or spells out, apart from those in its tests.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn of(file: &Path) -> Vec<Vec<String>> {
        let mut paths = Self::default();
        paths.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        paths.0
    }

    fn add_tree(&mut self, tree: &syn::UseTree, prefix: &[String]) {
        let with = |name: String| [prefix, &[name]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_tree(&path.tree, &with(path.ident.to_string())),
            syn::UseTree::Name(name) => self.0.push(with(name.ident.to_string())),
            syn::UseTree::Rename(rename) => self.0.push(with(rename.ident.to_string())),
            syn::UseTree::Glob(_) => self.0.push(with("*".into())),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_tree(item, prefix);
                }
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&item.tree, &[]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0
            .push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            syn::visit::visit_item_mod(self, item);
        }
    }
}

/// Each source file that is not a test, with its module's path.
fn modules_of(package: &Path) -> Vec<(Vec<String>, PathBuf)> {
    let source = package.join("src");
    let mut modules = Vec::new();
    for file in files_under(&source, "rs") {
        let mut module: Vec<String> = file
            .strip_prefix(&source)
            .unwrap()
            .iter()
            .map(|part| stem(part.as_ref()))
            .collect();
        module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        let is_test =
            module.iter().any(|name| name == "tests") || module.starts_with(&["agent".into(), "simulation".into()]);
        if !is_test {
            modules.push((module, file));
        }
    }
    modules
}

/// The name at the crate's root with which a path starts, if it starts there.
fn root_name<'a>(path: &'a [String], module: &[String]) -> Option<&'a String> {
    let steps_up = path.iter().take_while(|name| *name == "super").count();
    if path[0] == "crate" {
        path.get(1)
    } else if steps_up > 0 && steps_up == module.len() {
        path.get(steps_up)
    } else {
        None
    }
}

fn imports_between_top_level_modules(package: &Path) -> Graph {
    let modules = modules_of(package);
    // A name that the root passes on belongs to the module that it comes from.
    let mut homes: BTreeMap<String, String> = BTreeMap::new();
    for (module, file) in &modules {
        if let Some(top) = module.first() {
            homes.insert(top.clone(), top.clone());
            continue;
        }
        for path in Paths::of(file) {
            let mut names = path.into_iter().filter(|name| name != "self" && name != "crate");
            if let (Some(home), Some(name)) = (names.next(), names.next_back()) {
                homes.entry(name).or_insert(home);
            }
        }
    }
    let mut graph = Graph::new();
    for (module, file) in &modules {
        let Some(top) = module.first() else { continue };
        for path in Paths::of(file) {
            if let Some(home) = root_name(&path, module)
                .and_then(|name| homes.get(name))
                .filter(|home| *home != top)
            {
                graph.entry(top.clone()).or_default().insert(home.clone());
            }
        }
    }
    graph
}

#[test]
fn no_top_level_modules_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for package in crate_directories() {
        let graph = imports_between_top_level_modules(&package);
        for (module, imported) in &graph {
            let leading_back: Vec<_> = imported
                .iter()
                .filter(|next| reachable(&graph, next).contains(module))
                .collect();
            if !leading_back.is_empty() {
                circles.push(format!("{}::{module} imports {leading_back:?}", stem(&package)));
            }
        }
    }
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn only_tests_have_glob_imports() {
    for (_, file) in crate_directories().iter().flat_map(|package| modules_of(package)) {
        let glob = Paths::of(&file)
            .into_iter()
            .find(|path| path.last().is_some_and(|name| name == "*"));
        assert_eq!(glob, None, "in {}", file.display());
    }
}

#[test]
fn the_client_cannot_reach_the_daemons_and_the_core_has_no_io() {
    let mut graph = Graph::new();
    for package in crate_directories() {
        let manifest: toml::Table = fs::read_to_string(package.join("Cargo.toml")).unwrap().parse().unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap().keys().cloned().collect();
        graph.insert(format!("muster-{}", stem(&package)), dependencies);
    }
    for (package, forbidden) in [
        (
            "muster-client",
            ["muster-node", "muster-server", "muster-net", "muster-core"],
        ),
        ("muster-core", ["muster-host", "muster-store", "tokio", "nix"]),
        ("muster-proto", ["muster-host", "muster-net", "tokio", "rustls"]),
    ] {
        let used = reachable(&graph, package);
        assert!(used.contains("muster-model"));
        for name in forbidden {
            assert!(!used.contains(name), "{package} depends on {name}");
        }
    }
}

/// The names by which links reach a page's headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut text = String::new();
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(words) | Event::Code(words) => text += &words,
            Event::End(TagEnd::Heading(_)) => {
                text.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                anchors.insert(text.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut pages = files_under(&repository().join("docs"), "md");
    pages.extend(["README.md", "CONTRIBUTING.md"].map(|name| repository().join(name)));
    let mut broken = Vec::new();
    for page in &pages {
        for event in Parser::new(&fs::read_to_string(page).unwrap()) {
            let is_sound = match &event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) if !dest_url.contains("://") => {
                    let (file, anchor) = dest_url.split_once('#').unwrap_or((dest_url, ""));
                    let target = if file.is_empty() {
                        page.clone()
                    } else {
                        page.with_file_name(file)
                    };
                    target.exists()
                        && (anchor.is_empty() || anchors(&fs::read_to_string(target).unwrap()).contains(anchor))
                }
                Event::Code(path) if ["crates/", "scripts/", "docs/"].iter().any(|top| path.starts_with(top)) => {
                    repository().join(path.split(' ').next().unwrap()).exists()
                }
                _ => true,
            };
            if !is_sound {
                broken.push(format!("{}: {event:?}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn every_configuration_in_the_administrators_manual_is_valid() {
    let mut checked = 0;
    for page in files_under(&repository().join("docs/administrators"), "md") {
        let text = fs::read_to_string(&page).unwrap();
        for example in text
            .split("```toml\n")
            .skip(1)
            .filter_map(|rest| rest.split("```").next())
        {
            // An example has only the keys that its section is about.
            if let Err(error) = toml::from_str::<muster_model::Config>(example) {
                panic!("{}: {error}", page.display());
            }
            checked += 1;
        }
    }
    assert!(checked > 10);
}
