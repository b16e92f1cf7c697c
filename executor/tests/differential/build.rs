//! Compiling many modules as one program, with an outcome for each.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

/// What a module's `run` logged, or the compiler's first error in it.
pub(crate) type Outcome = Result<String, String>;

pub(crate) fn outcomes(modules: &[String]) -> Vec<Outcome> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("differential");
    let dunlin = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manifest = format!(
        "package = {{ name = 'cases', edition = '2024' }}
        bin = [{{ name = 'cases', path = 'main.rs' }}]
        workspace = {{}}
        profile.dev = {{ debug = false, incremental = false }}
        dependencies.dunlin = {{ path = '{}', default-features = false }}",
        dunlin.display()
    );
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    let lock = "Cargo.lock";
    fs::copy(dunlin.with_file_name(lock), folder.join(lock)).unwrap();
    for (index, module) in modules.iter().enumerate() {
        fs::write(folder.join(format!("m{index}.rs")), module).unwrap();
    }

    // One error can hide others, so leave out the refused modules until the rest compile.
    let mut errors = vec![None; modules.len()];
    let output = loop {
        let output = run(&folder, &errors);
        if output.status.success() {
            break String::from_utf8(output.stdout).unwrap();
        }
        let report = String::from_utf8(output.stderr).unwrap();
        let found = Vec::from_iter(report.lines().filter_map(module_of));
        assert!(!found.is_empty(), "{report}");
        for (index, error) in found {
            errors[index].get_or_insert(error.to_owned());
        }
    };
    let mut logs = output.lines().map(str::to_owned);
    let outcome = |error: Option<String>| error.map_or_else(|| Ok(logs.next().unwrap()), Err);
    errors.into_iter().map(outcome).collect()
}

fn run(folder: &Path, errors: &[Option<String>]) -> Output {
    let (mut source, mut calls) = (include_str!("prelude.txt").to_owned(), String::new());
    for index in (0..errors.len()).filter(|&index| errors[index].is_none()) {
        writeln!(source, "mod m{index};").unwrap();
        writeln!(calls, "m{index}::run(); println!();").unwrap();
    }
    let source = format!("{source} fn main() {{ {calls} }}");
    fs::write(folder.join("main.rs"), source).unwrap();
    Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--offline", "--message-format=short"])
        // The workspace's own, where the macros' dependencies may be built already.
        .args(["--target-dir", "../.."])
        .current_dir(folder)
        .output()
        .unwrap()
}

/// Reads a line such as `m12.rs:3:4: error: ..`.
fn module_of(line: &str) -> Option<(usize, &str)> {
    let (index, error) = line.strip_prefix('m')?.split_once(".rs:")?;
    Some((index.parse().ok()?, error)).filter(|_| error.contains(": error"))
}
