//! Each module of `src` names only the floors below it, as the table in `docs/architecture.md` has
//! them. Modules of one floor may use each other, but not in a cycle.
#![cfg(not(dunlin_loom))]

mod planted;
mod rules;
mod source;

use std::fs;
use std::path::Path;

/// Each Rust file under `folder`: its path from there, and its text.
fn files_under(folder: &Path) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() {
            let within = |(file, text)| (format!("{name}/{file}"), text);
            files.extend(files_under(&path).into_iter().map(within));
        } else if name.ends_with(".rs") {
            files.push((name.to_owned(), fs::read_to_string(&path).unwrap()));
        }
    }
    files.sort();
    files
}

fn dunlin() -> (String, Vec<(String, String)>) {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(package.join("docs/architecture.md")).unwrap();
    (page, files_under(&package.join("src")))
}

#[test]
fn each_module_names_only_what_is_below_it() {
    let (page, files) = dunlin();
    let faults = rules::check(&page, &files);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn an_edge_that_is_planted_in_the_real_source_is_caught() {
    let (page, mut files) = dunlin();
    files.push(("tls/planted.rs".into(), "use crate::Frame;".into()));
    let fault = "tls/planted.rs: `crate::Frame` is in `frame`, above `tls`";
    assert!(rules::check(&page, &files).iter().any(|it| it == fault));
}
