//! Names the calls on a stack, and leaves out the runtime's own and std's.

use std::collections::HashMap;
use std::fmt;

use crate::frame::trace::{Stack, Trace};

const PLUMBING_CRATES: [&str; 6] = ["dunlin", "std", "core", "alloc", "corosensei", "backtrace"];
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
/// What `join!` and `select!` put between an await and its branches.
const PLUMBING_IN_LIBRARIES: [&str; 2] = ["/src/macros/", "/maybe_done.rs"];
/// Where cargo keeps the source of libraries.
const LIBRARY_FOLDERS: [&str; 2] = ["/registry/src/", "/git/checkouts/"];
/// For a call with no file: the families of crates that commonly stand between a program's awaits.
const LIBRARY_CRATES: [&str; 8] = [
    "tokio", "futures", "hyper", "h2", "http", "axum", "tower", "tracing",
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub(super) name: String,
    pub(super) line: Option<(String, u32)>,
    pub(super) is_library: bool,
}

pub(super) struct Symbols {
    look_up: fn(usize) -> Vec<Call>,
    known: HashMap<usize, Vec<Call>>,
}

impl Symbols {
    /// The lookups need more stack than a green thread may have.
    pub(super) fn looked_up() -> Self {
        Self {
            look_up,
            ..Self::addresses_only()
        }
    }

    pub(super) fn addresses_only() -> Self {
        Self {
            look_up: as_number,
            known: HashMap::new(),
        }
    }

    /// Whether calls have been looked up, and none has had a line.
    pub(super) fn lacks_lines(&self) -> bool {
        let mut calls = self.known.values().flatten().peekable();
        calls.peek().is_some() && calls.all(|call| call.line.is_none())
    }

    /// The calls at a return address, innermost first. Inlining makes them several.
    pub(super) fn calls_at(&mut self, address: usize) -> &[Call] {
        (self.known.entry(address)).or_insert_with(|| (self.look_up)(address))
    }

    /// The chains of awaits at which a task has stopped, the latest last, each innermost first. It
    /// leaves out one that another continues, as the timer of a `timeout` is, and those that are
    /// wholly in libraries unless all are.
    pub(super) fn awaits(&mut self, trace: &Trace) -> Vec<Vec<Call>> {
        let all = Vec::from_iter(trace.awaits.iter().map(|stack| self.chain(stack)));
        let is_own = |chain: &Vec<Call>| chain.iter().any(|call| !call.is_library);
        let has_own = all.iter().any(is_own);
        let is_shown = |&(index, chain): &(usize, &Vec<Call>)| {
            let is_continued = |it: &Vec<Call>| it.len() > chain.len() && it.ends_with(chain);
            !chain.is_empty()
                && is_own(chain) == has_own
                && !all.iter().any(is_continued)
                && !all[index + 1..].contains(chain)
        };
        (all.iter()
            .enumerate()
            .filter(is_shown)
            .map(|it| it.1.clone()))
        .collect()
    }

    /// Of each run of calls in libraries, it keeps the one that the program has made. Where the
    /// program has no call, as when it is inlined, it keeps the call of the innermost library.
    fn chain(&mut self, stack: &Stack) -> Vec<Call> {
        let mut calls = Vec::new();
        (stack.calls.iter())
            .for_each(|&(address, _)| calls.extend_from_slice(self.calls_at(address)));
        if calls.iter().all(|it| it.is_library) {
            let krate = |call: &Call| call.name.split("::").next().map(str::to_owned);
            calls.truncate(
                calls
                    .iter()
                    .take_while(|it| krate(it) == krate(&calls[0]))
                    .count(),
            );
        }
        let mut chain = Vec::<Call>::new();
        for call in calls {
            if call.is_library && chain.last().is_some_and(|it| it.is_library) {
                chain.pop();
            }
            let line = call.line.filter(|_| !call.is_library);
            chain.push(Call { line, ..call });
        }
        // The library that polls the program's code, as a server does, is the same for every await.
        if chain.len() > 1 && chain.last().is_some_and(|it| it.is_library) {
            chain.pop();
        }
        chain
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some((file, line)) => write!(f, "{} at {file}:{line}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

fn as_number(address: usize) -> Vec<Call> {
    vec![Call {
        name: format!("{address:#x}"),
        line: None,
        is_library: false,
    }]
}

fn look_up(address: usize) -> Vec<Call> {
    let (mut calls, mut is_known) = (Vec::new(), false);
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else {
            return;
        };
        is_known = true;
        let file = (symbol.filename()).map(|file| file.to_string_lossy().replace('\\', "/"));
        let line = file.zip(symbol.lineno());
        let (is_plumbing, is_library) = classify(&name, line.as_ref().map(|it| &*it.0));
        let is_join = match &line {
            Some((file, _)) => file.ends_with("/job/join.rs"),
            None => name.contains("dunlin::job::join::"),
        };
        if is_plumbing && is_join {
            // The one wait of dunlin's own that a reader would miss.
            let (name, is_library) = ("dunlin::task::JoinHandle".to_owned(), true);
            calls.push(Call {
                name,
                line: None,
                is_library,
            });
        } else if !is_plumbing {
            let name = tidy(&name, line.as_ref().filter(|_| is_library).map(|it| &*it.0));
            calls.push(Call {
                name,
                line,
                is_library,
            });
        }
    });
    if is_known { calls } else { as_number(address) }
}

/// Leaves out generics and traits. Line tables alone give only a name's last part, such as
/// `{async_fn#0}`, so a library's file then stands for its module.
fn tidy(name: &str, library_file: Option<&str>) -> String {
    let (is_qualified, name) = (name.starts_with('<'), name.replace("->", ""));
    let (mut plain, mut depth) = (String::new(), 0);
    for character in name.chars() {
        depth += i32::from(character == '<');
        if depth <= i32::from(is_qualified && !plain.contains('>')) {
            plain.push(character);
        }
        depth -= i32::from(character == '>');
    }
    if let Some((qualified, method)) = plain.trim_start_matches('<').split_once('>') {
        plain = format!(
            "{}{method}",
            qualified.split(" as ").next().unwrap_or_default()
        );
    }
    let module = library_file
        .filter(|_| !plain.contains("::"))
        .and_then(module_of);
    let parts = module.iter().map(String::as_str).chain(plain.split("::"));
    match Vec::from_iter(parts.filter(|it| !it.is_empty() && !it.starts_with('{'))).join("::") {
        path if !path.is_empty() => path,
        _ if name.starts_with("{async_fn") => "an async fn".to_owned(),
        _ if name.starts_with("{async") => "an async block".to_owned(),
        _ => "a closure".to_owned(),
    }
}

fn module_of(file: &str) -> Option<String> {
    let (package, path) = file.rsplit_once("/src/")?;
    let words = package.rsplit('/').next()?.split('-');
    let krate = Vec::from_iter(words.take_while(|it| !it.contains('.'))).join("_");
    let path = path
        .strip_suffix(".rs")?
        .split('/')
        .filter(|it| !matches!(*it, "mod" | "lib"));
    Some(Vec::from_iter([&*krate].into_iter().chain(path)).join("::"))
}

/// Whether it is plumbing, and whether it is a library's. Line tables alone give a function no
/// path, so the file is the better guide.
fn classify(name: &str, file: Option<&str>) -> (bool, bool) {
    let by_name = classify_name(name);
    let Some(file) = file else { return by_name };
    let this = file!().replace('\\', "/");
    let own = this.trim_end_matches("observe/symbols.rs");
    let is_in = |folders: &[&str]| folders.iter().any(|folder| file.contains(folder));
    let is_library = is_in(&LIBRARY_FOLDERS);
    // A library's method on one of std's types does not name the library.
    let is_plumbing = is_in(&PLUMBING_FOLDERS)
        || is_in(&[own])
        || is_library && (by_name.0 || is_in(&PLUMBING_IN_LIBRARIES));
    (is_plumbing, is_library)
}

fn classify_name(name: &str) -> (bool, bool) {
    // For `<F as Trait>::method`, with a type that has no path, the trait's crate is the guide.
    let path = (name.trim_start_matches(['<', '&']).split(' ')).find(|it| it.contains("::"));
    let krate = path
        .and_then(|it| it.split("::").next())
        .unwrap_or_default();
    (
        PLUMBING_CRATES.contains(&krate) || PLUMBING_SYMBOLS.iter().any(|it| name.contains(it)),
        LIBRARY_CRATES.contains(&krate.split('_').next().unwrap_or_default()),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_method_on_a_type_of_std_is_shown_only_if_it_is_the_programs() {
        let name = "<&core::task::wake::Waker as a::WakerRef>::into_waker";
        let library = "/cargo/registry/src/index/a-1.0.0/src/lib.rs";
        assert_eq!(super::classify(name, Some(library)), (true, true));
        assert_eq!(super::classify(name, Some("/a/src/lib.rs")), (false, false));
    }

    #[test]
    fn names_are_short_whatever_the_debug_information() {
        let mutex = Some("/cargo/registry/src/index/tokio-util-0.7.1/src/sync/mutex.rs");
        let cases = [
            ("shop::checkout::{{closure}}", None, "shop::checkout"),
            (
                "tokio::sync::Mutex<T>::lock::{{closure}}",
                mutex,
                "tokio::sync::Mutex::lock",
            ),
            (
                "<a::Sleep<fn() -> u8> as core::Future<B>>::poll::<C<D>>",
                None,
                "a::Sleep::poll",
            ),
            ("{async_fn#0}<a::B<u8>>", mutex, "tokio_util::sync::mutex"),
            ("poll<a::B>", mutex, "tokio_util::sync::mutex::poll"),
            ("{async_fn#0}", None, "an async fn"),
            ("{closure#1}", None, "a closure"),
        ];
        for (name, file, expected) in cases {
            assert_eq!(super::tidy(name, file), expected);
        }
    }
}
