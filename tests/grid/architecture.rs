//! What `docs/architecture.md` says of imports, against the manifests and the code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

type Crates = BTreeSet<String>;

/// Each folder, with its last column.
fn documented() -> BTreeMap<String, Crates> {
    let row = |line: &str| {
        let (folder, rest) = line.strip_prefix("| `")?.split_once("/` |")?;
        let uses = rest.rsplit('|').nth(1)?.replace(',', " ");
        Some((folder.into(), uses.split_whitespace().map(Into::into).collect()))
    };
    include_str!("../../docs/architecture.md").lines().filter_map(row).collect()
}

fn manifest(folder: &str) -> toml::Table {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("Cargo.toml");
    std::fs::read_to_string(file).unwrap().parse().unwrap()
}

/// Our own crates, those for its tests included.
fn imports(manifest: &toml::Table) -> Crates {
    let tables = ["dependencies", "dev-dependencies"].map(|name| manifest.get(name)?.as_table());
    let names = tables.into_iter().flatten().flat_map(toml::Table::keys);
    names.filter_map(|name| name.strip_prefix("downbeat-")).map(Into::into).collect()
}

fn allowed(folder: &str, table: &BTreeMap<String, Crates>) -> Crates {
    let with_its_own = |used: &String| allowed(used, table).into_iter().chain([used.clone()]);
    table[folder].iter().flat_map(with_its_own).collect()
}

#[test]
fn each_crate_uses_what_the_architecture_says() {
    let (table, root) = (documented(), manifest(""));
    for member in root["workspace"]["members"].as_array().unwrap() {
        let folder = member.as_str().unwrap();
        let manifest = manifest(folder);
        // Tools that try the binary from outside may use anything.
        if manifest["package"].get("publish") == Some(&false.into()) {
            continue;
        }
        let listed = table.get(folder).unwrap_or_else(|| panic!("`{folder}/` has no row"));
        let imports = imports(&manifest);
        assert!(listed.is_subset(&imports), "`{folder}/` does not use all of {listed:?}");
        assert!(imports.is_subset(&allowed(folder, &table)), "`{folder}/` uses {imports:?}");
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// Of a module's file, or all in its folder, without comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if let Ok(entries) = path.read_dir() {
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// Each top-level module of a crate, with the others that it names, also by a re-export.
fn modules(sources: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let root = code(&sources.join("lib.rs")) + &code(&sources.join("main.rs"));
    let declared: Vec<&str> =
        root.split("mod ").skip(1).filter_map(|it| words(it).next()).collect();
    let mut homes = BTreeMap::new();
    for import in root.split("use ").filter_map(|it| it.split(';').next()) {
        if let Some(module) = words(import).next().filter(|it| declared.contains(it)) {
            homes.extend(words(import).map(|name| (name, module)));
        }
    }
    homes.extend(declared.iter().map(|module| (*module, *module)));
    let used_by = |module: &str| {
        let text = code(&sources.join(module)) + &code(&sources.join(format!("{module}.rs")));
        let names = text.split("crate::").skip(1).flat_map(|path| match path.strip_prefix('{') {
            Some(list) => list.split('}').take(1).flat_map(words).collect(),
            None => Vec::from_iter(words(path).next()),
        });
        let used = names.filter_map(|name| homes.get(name).copied());
        used.filter(|it| *it != module).map(Into::into).collect()
    };
    declared.iter().map(|module| (module.to_string(), used_by(module))).collect()
}

#[test]
fn no_top_level_modules_import_each_other() {
    let root = manifest("");
    let members = root["workspace"]["members"].as_array().unwrap();
    for folder in members.iter().map(|member| member.as_str().unwrap()).chain(["."]) {
        let mut left = modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("src"));
        assert!(left.values().any(|used| !used.is_empty()), "no import was found in `{folder}/`");
        // A module that uses none of the rest, or that none of them uses, is in no cycle.
        for _ in 0..left.len() {
            let before = left.clone();
            left.retain(|name, used| {
                used.retain(|it| before.contains_key(it));
                !used.is_empty() && before.values().any(|others| others.contains(name))
            });
        }
        assert!(left.is_empty(), "in `{folder}/`, these import each other: {left:?}");
    }
}
