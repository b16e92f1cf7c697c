//! Every way to start, wake, wait for or end a task, beside tokio's, on each flavour.
//!
//! The two libraries share their names, so `work.rs` is compiled once for each side.
#![expect(clippy::duplicate_mod, reason = "each side runs the very same source")]

use crate::harness::{Comparison, Figure, Params, Workload};

#[path = "."]
mod ours {
    use dunlin::{runtime, task, task_local};
    pub(super) mod work;
}

#[path = "."]
mod ours_on_tokio {
    use dunlin::{task, task_local};
    use tokio::runtime;
    pub(super) mod work;
}

#[path = "."]
mod theirs {
    use tokio::{runtime, task, task_local};
    pub(super) mod work;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flavour {
    Default,
    CurrentThread,
    /// dunlin's `task` module, on a multi-threaded tokio with no dunlin runtime.
    OnTokio,
}

impl Flavour {
    const ALL: &[Self] = &[Self::Default, Self::CurrentThread, Self::OnTokio];
    const OWN: &[Self] = &[Self::Default, Self::CurrentThread];
    const THREADED: &[Self] = &[Self::Default, Self::OnTokio];

    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::CurrentThread => "current-thread",
            Self::OnTokio => "on-tokio",
        }
    }
}

#[derive(Clone, Copy)]
struct Setting {
    flavour: Flavour,
    workers: usize,
    /// What `N` stands for in the work's title.
    size: usize,
}

#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    title: &'static str,
    /// Empty if it has no size.
    sizes: &'static [usize],
    flavours: &'static [Flavour],
    bar: f64,
    set_up: fn(Setting) -> Workload,
}

impl Work {
    const fn new(name: &'static str, title: &'static str, set_up: fn(Setting) -> Workload) -> Self {
        Self {
            name,
            title,
            sizes: &[],
            flavours: Flavour::ALL,
            bar: 0.9,
            set_up,
        }
    }

    const fn sizes(self, sizes: &'static [usize]) -> Self {
        Self { sizes, ..self }
    }

    const fn only(self, flavours: &'static [Flavour]) -> Self {
        Self { flavours, ..self }
    }

    const fn bar(self, bar: f64) -> Self {
        Self { bar, ..self }
    }
}

pub(crate) fn comparisons() -> Vec<Comparison> {
    let mut all = Vec::new();
    for (index, theirs) in theirs::work::ALL.iter().enumerate() {
        let sizes = theirs.sizes.iter().copied().map(Some);
        for size in sizes.chain(theirs.sizes.is_empty().then_some(None)) {
            all.extend(theirs.flavours.iter().map(|&flavour| {
                let ours = match flavour {
                    Flavour::OnTokio => ours_on_tokio::work::ALL[index],
                    _ => ours::work::ALL[index],
                };
                compare(ours, *theirs, flavour, size)
            }));
        }
    }
    all.push(
        Comparison::new(
            "scheduler/short-threads",
            "under plain tokio, 10,000 threads each spawn a task that waits for ever, and exit",
        )
        .figure(Figure::lower("memory", "B").bar("tokio", 0.5))
        .rounds(3)
        .probe("dunlin", ours_on_tokio::work::memory_of_short_threads)
        .probe("tokio", theirs::work::memory_of_short_threads),
    );
    all
}

fn compare(ours: Work, theirs: Work, flavour: Flavour, size: Option<usize>) -> Comparison {
    let suffix = size.map_or(String::new(), |size| format!("-{size}"));
    let name = format!("{}/{}{suffix}", flavour.name(), ours.name);
    let title = ours.title.replace("{N}", &size.unwrap_or(1).to_string());
    let setting = move |params: Params| Setting {
        flavour,
        workers: params.workers,
        size: params.scaled(size.unwrap_or(1)),
    };
    Comparison::new(name.leak(), title.leak())
        .figure(Figure::time_per("operation").bar("tokio", ours.bar))
        .rounds(5)
        .in_matrix()
        .timed("dunlin", move |params| (ours.set_up)(setting(params)))
        .timed("tokio", move |params| (theirs.set_up)(setting(params)))
}
