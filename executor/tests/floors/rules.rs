//! What a module may name.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::{Source, root_names};

/// These serve every kind of work alike, so no feature of a higher floor may change them.
const CORE: [&str; 4] = ["scheduler", "job", "bridge", "rescue"];
const UPPER_FEATURES: [&str; 2] = ["green", "hyper"];

/// Each module's floor, from the table that begins `| Floor | Module |`.
fn floors(page: &str) -> BTreeMap<&str, u32> {
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| Floor | Module |"));
    let mut floors = BTreeMap::new();
    for row in table.skip(2).take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').collect();
        let floor = cells[1].trim().parse().unwrap();
        let modules = cells[2].split('`').skip(1).step_by(2);
        floors.extend(modules.map(|module| (module, floor)));
    }
    floors
}

/// The module of the root that a file belongs to, and how deep below the root the file is.
fn place(file: &str) -> (&str, usize) {
    let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
    (path.split('/').next().unwrap(), path.split('/').count())
}

/// Describes each breach of the floors in `page` by `files`, which are paths under `src` and texts.
pub(crate) fn check(page: &str, files: &[(String, String)]) -> Vec<String> {
    let floors = floors(page);
    let (mut homes, mut sources) = (BTreeMap::new(), Vec::new());
    for (file, code) in files {
        if file == "lib.rs" {
            homes.extend(root_names(code));
            continue;
        }
        let (module, depth) = place(file);
        let source = Source::read(code, depth);
        let macros = source.exported_macros.iter();
        homes.extend(macros.map(|name| (name.clone(), module.to_owned())));
        sources.push((file, module, source));
    }

    let mut faults = BTreeSet::new();
    let modules: BTreeSet<_> = sources.iter().map(|(_, module, _)| *module).collect();
    for module in floors.keys().filter(|module| !modules.contains(*module)) {
        faults.insert(format!("`{module}` has a floor, but is no module"));
    }
    let mut sideways = BTreeMap::new();
    for (file, module, source) in &sources {
        let Some(floor) = floors.get(module) else {
            faults.insert(format!("`{module}` has no floor"));
            continue;
        };
        for item in source.used.iter().chain(&source.linked) {
            let Some(home) = homes.get(item).map(String::as_str) else {
                faults.insert(format!("{file}: `crate::{item}` is in no one module"));
                continue;
            };
            if floors.get(home) > Some(floor) {
                faults.insert(format!(
                    "{file}: `crate::{item}` is in `{home}`, above `{module}`"
                ));
            } else if floors.get(home) == Some(floor)
                && home != *module
                && source.used.contains(item)
            {
                sideways.insert((*module, home), file);
            }
        }
        for feature in &source.features {
            if CORE.contains(module) && UPPER_FEATURES.contains(&feature.as_str()) {
                faults.insert(format!("{file}: it depends on the feature `{feature}`"));
            }
        }
    }
    let edges: Vec<_> = sideways.keys().copied().collect();
    for ((from, to), file) in sideways {
        if leads(&edges, to, from) {
            faults.insert(format!(
                "{file}: `{from}` names `{to}`, which leads back to it"
            ));
        }
    }
    faults.into_iter().collect()
}

fn leads(edges: &[(&str, &str)], start: &str, goal: &str) -> bool {
    let (mut seen, mut frontier) = (BTreeSet::new(), vec![start]);
    while let Some(module) = frontier.pop() {
        if seen.insert(module) {
            let onward = edges.iter().filter(|(from, _)| *from == module);
            frontier.extend(onward.map(|(_, to)| *to));
        }
    }
    seen.contains(goal)
}
