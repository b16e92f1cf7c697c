//! What 500 coroutines cost to compile, beside as many `async fn`s and async-trait methods.
//!
//! Each sample writes a crate under `target/compile-time`, and times cargo on that crate alone.

use crate::harness::{Comparison, Figure, Params};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const MANIFEST: &str = r#"
package = { name = "subject", edition = "2024" }
lib.path = "lib.rs"
workspace = {}

[dependencies]
async-trait = "0.1"
dunlin = { path = "../../executor", default-features = false }
"#;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let comparison = |name, title, command: &'static [&str]| {
        let probe = |on_item, on_method| move |params| [build(params, command, on_item, on_method)];
        Comparison::new(name, title)
            .figure(Figure::lower("time", "s").bar("async-trait", 0.9))
            .probe("dunlin", probe("", "#[dunlin::coroutine]"))
            .probe("async fn", probe("", ""))
            .probe("async-trait", probe("#[async_trait::async_trait]", ""))
            .rounds(3)
    };
    vec![
        comparison(
            "compile-time/debug",
            "A debug build of 500 methods",
            &["build"],
        ),
        comparison(
            "compile-time/release",
            "A release build of 500 methods",
            &["build", "--release"],
        ),
    ]
}

fn build(params: Params, command: &[&str], on_item: &str, on_method: &str) -> f64 {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let folder = workspace.join("target/compile-time");
    fs::create_dir_all(&folder).expect("the target folder is writable");
    fs::write(folder.join("Cargo.toml"), MANIFEST).expect("the manifest is written");
    fs::copy(workspace.join("Cargo.lock"), folder.join("Cargo.lock")).expect("a lock file");

    // An empty crate first, to get the dependencies out of the way.
    cargo(&folder, command, "");
    cargo(
        &folder,
        command,
        &source(params.scaled(500), on_item, on_method),
    )
}

fn cargo(folder: &Path, command: &[&str], source: &str) -> f64 {
    fs::write(folder.join("lib.rs"), source).expect("the source is written");
    let start = Instant::now();
    let status = Command::new(env!("CARGO"))
        .args(command)
        .args(["--quiet", "--offline"])
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(folder)
        .status();
    assert!(status.expect("cargo starts").success());
    start.elapsed().as_secs_f64()
}

/// A trait, its `impl`, and a function that polls each method, so that all of them get code.
fn source(methods: usize, on_item: &str, on_method: &str) -> String {
    let (mut declared, mut defined, mut polled) = (String::new(), String::new(), String::new());
    for n in 0..methods {
        let signature = format!("{on_method} async fn m{n}(&self, key: &str, n: u64) -> u64");
        let _ = writeln!(declared, "{signature};");
        let _ = writeln!(
            defined,
            "{signature} {{ wait(n).await + wait(self.0 + {n}).await + key.len() as u64 }}"
        );
        let _ = writeln!(
            polled,
            "pub fn p{n}(s: &S) {{ poll(pin!(s.m{n}(\"\", 1))) }}"
        );
    }
    format!(
        "use std::{{future::poll_fn, hint::black_box, pin::*, task::*}};
        pub struct S(u64);
        async fn wait(n: u64) -> u64 {{ poll_fn(|_| black_box(Poll::Ready(n))).await }}
        #[inline(never)]
        fn poll(future: Pin<&mut dyn Future<Output = u64>>) {{
            let _ = black_box(future).poll(&mut Context::from_waker(Waker::noop()));
        }}
        {on_item} trait Service {{ {declared} }}
        {on_item} impl Service for S {{ {defined} }}
        {polled}"
    )
}
