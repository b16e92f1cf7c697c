//! Shows, on a small crate, that each rule can fail.

use crate::rules::check;

const PAGE: &str = "
| Floor | Module | Its job |
|---|---|---|
| 3 | `task`, `green`, `fork` | Above `job` |
| 2 | `job` | |
| 1 | `sync` | |
";

const CRATE: [(&str, &str); 6] = [
    (
        "lib.rs",
        "mod sync; mod job; pub mod fork; pub mod green; pub mod task;
         pub use task::{spawn, local::Key as TaskKey};",
    ),
    ("sync.rs", ""),
    ("job/mod.rs", "use crate::sync::Arc;"),
    (
        "task/mod.rs",
        "#[macro_export] macro_rules! task_local { () => {} }",
    ),
    ("green/mod.rs", "use crate::{job, task};"),
    ("fork/mod.rs", "use crate::green;"),
];

fn faults_with(file: &str, code: &str) -> Vec<String> {
    let files = CRATE.into_iter().chain([(file, code)]);
    let files: Vec<_> = files
        .map(|(file, code)| (file.into(), code.into()))
        .collect();
    check(PAGE, &files)
}

#[test]
fn each_way_to_name_a_higher_floor_is_caught() {
    for (item, code) in [
        ("task", "use crate::task::JoinSet;"),
        ("task", "use crate::{sync::{Arc, Mutex}, task::JoinSet};"),
        ("task", "use {std::mem, crate::task};"),
        ("task", "fn f(_:crate::task::Id) {}"),
        (
            "task",
            "fn f() { assert!(super::super::task::is_running()) }",
        ),
        ("task", "use self::super::{super::{task as t}};"),
        ("task", "mod inner { use super::super::super::task; }"),
        ("task", "macro_rules! m { () => { $crate::task::id() } }"),
        ("task", "use ::dunlin::r#task;"),
        (
            "task",
            "/// ```\n/// ```\n/// See [it](crate::task::Id).\nstruct S;",
        ),
        ("spawn", "fn f() { crate::spawn(async {}); }"),
        ("TaskKey", "type Key = crate::TaskKey;"),
        ("task_local", "crate::task_local!();"),
    ] {
        let fault = format!("job/cell.rs: `crate::{item}` is in `task`, above `job`");
        assert_eq!(faults_with("job/cell.rs", code), [fault], "{code}");
    }
}

#[test]
fn what_only_looks_like_an_edge_is_allowed() {
    for code in [
        "use super::task; use crate::sync::task; use std::task;",
        "mod inner { use super::super::task; use super::*; }",
        "pub(crate) const TEXT: &str = \"crate::task\"; pub(in crate::job) struct S;",
        "/// ```\n/// dunlin::spawn(crate::task::yield_now());\n/// ```\nstruct S;",
        "#[cfg(feature = \"runtime\")] struct S;",
    ] {
        assert_eq!(faults_with("job/cell.rs", code), [""; 0], "{code}");
    }
}

#[test]
fn a_glob_or_an_alias_of_the_root_is_refused() {
    for code in [
        "use crate::*;",
        "use super::super::*;",
        "use crate as root;",
        "use crate::{self as root};",
    ] {
        let fault = "job/cell.rs: `crate::*` is in no one module";
        assert_eq!(faults_with("job/cell.rs", code), [fault], "{code}");
    }
}

#[test]
fn a_cycle_within_a_floor_is_caught_unless_a_mere_link_closes_it() {
    assert_eq!(
        faults_with("task/spawn.rs", "//! See [`crate::fork`]."),
        [""; 0]
    );
    assert_eq!(
        faults_with("task/spawn.rs", "use crate::fork;"),
        [
            "fork/mod.rs: `fork` names `green`, which leads back to it",
            "green/mod.rs: `green` names `task`, which leads back to it",
            "task/spawn.rs: `task` names `fork`, which leads back to it",
        ]
    );
}

#[test]
fn the_table_and_the_modules_must_agree() {
    assert_eq!(faults_with("extra.rs", ""), ["`extra` has no floor"]);
    let page = format!("{PAGE}| 0 | `gone` | |");
    let files = CRATE.map(|(file, code)| (file.into(), code.into()));
    assert_eq!(
        check(&page, &files),
        ["`gone` has a floor, but is no module"]
    );
}

#[test]
fn a_higher_floors_feature_is_caught_in_the_core_alone() {
    for (feature, code) in [
        ("green", "#[cfg(any(test, feature = \"green\"))] struct S;"),
        ("hyper", "const SERVES: bool = cfg!(feature = \"hyper\");"),
    ] {
        let fault = format!("job/cell.rs: it depends on the feature `{feature}`");
        assert_eq!(faults_with("job/cell.rs", code), [fault]);
        assert_eq!(faults_with("task/spawn.rs", code), [""; 0]);
    }
}
