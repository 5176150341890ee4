//! The table of crates in `docs/architecture.md`, against their manifests.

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
