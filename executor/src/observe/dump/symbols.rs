//! Names the calls on a green thread's stack, and leaves out the runtime's own and std's.

use std::collections::HashMap;

pub(super) struct Symbols {
    look_up: fn(usize) -> Vec<String>,
    known: HashMap<usize, Vec<String>>,
}

impl Symbols {
    pub(super) fn looked_up() -> Self {
        Self {
            #[cfg(feature = "green")]
            look_up: names::look_up,
            ..Self::addresses_only()
        }
    }

    pub(super) fn addresses_only() -> Self {
        Self {
            look_up: as_number,
            known: HashMap::new(),
        }
    }

    /// The program's own calls at a return address, innermost first. Inlining makes them several.
    pub(super) fn calls_at(&mut self, address: usize) -> &[String] {
        (self.known.entry(address)).or_insert_with(|| (self.look_up)(address))
    }
}

fn as_number(address: usize) -> Vec<String> {
    vec![format!("{address:#x}")]
}

#[cfg(feature = "green")]
mod names {
    const PLUMBING_CRATES: [&str; 6] =
        ["dunlin", "std", "core", "alloc", "corosensei", "backtrace"];
    const PLUMBING_SYMBOLS: [&str; 3] = [
        "__rust_try",
        "stack_init_trampoline",
        "stack_call_trampoline",
    ];
    const PLUMBING_FOLDERS: [&str; 5] = [
        "library/std/src/",
        "library/core/src/",
        "library/alloc/src/",
        "/corosensei-0.",
        "/backtrace-0.",
    ];

    pub(super) fn look_up(address: usize) -> Vec<String> {
        let (mut calls, mut is_known) = (Vec::new(), false);
        backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
            let Some(name) = symbol.name().map(|name| format!("{name:#}")) else {
                return;
            };
            is_known = true;
            let file = symbol.filename().map(|file| file.to_string_lossy());
            match file.zip(symbol.lineno()) {
                // Line tables alone give a function no path, so the file is the better guide.
                Some((file, _)) if is_plumbing_file(&file) => {}
                Some((file, line)) => calls.push(format!("{name} at {file}:{line}")),
                None if is_plumbing_name(&name) => {}
                None => calls.push(name),
            }
        });
        if is_known {
            calls
        } else {
            super::as_number(address)
        }
    }

    fn is_plumbing_file(file: &str) -> bool {
        let [file, this] = [file, file!()].map(|path| path.replace('\\', "/"));
        let own = this.trim_end_matches("observe/dump/symbols.rs");
        (PLUMBING_FOLDERS.iter().chain([&own])).any(|folder| file.contains(folder))
    }

    fn is_plumbing_name(name: &str) -> bool {
        let krate = name.trim_start_matches('<').split("::").next();
        krate.is_some_and(|it| PLUMBING_CRATES.contains(&it))
            || PLUMBING_SYMBOLS.iter().any(|it| name.contains(it))
    }
}
