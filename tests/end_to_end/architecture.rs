//! Within each crate, the top modules' imports point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(files) => files.map(|file| source(&file.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn no_modules_import_each_other() {
    for folder in ["app/engine", "app/ui", "collector", "server"] {
        let files = std::fs::read_dir(format!("{}/../{folder}/src", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let imports = |path: &Path| {
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            let first_word = |rest: &str| rest.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
            let others: BTreeSet<String> =
                source(path).split("crate::").skip(1).map(first_word).filter(|other| *other != name).collect();
            (name, others)
        };
        let mut left: BTreeMap<_, _> = files.map(|file| imports(&file.unwrap().path())).collect();
        assert!(left.values().any(|others| !others.is_empty()));
        while let Some((name, _)) = left.iter().find(|(_, others)| others.iter().all(|other| !left.contains_key(other)))
        {
            left.remove(&name.clone());
        }
        assert!(left.is_empty(), "in {folder}, these are in a cycle or import one: {left:#?}");
    }
}
