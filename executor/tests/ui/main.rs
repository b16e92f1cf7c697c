//! Programs that must not compile. A `//~` comment marks each line that has an error, with dunlin's
//! own message or with rustc's code, because rustc's wording and layout change between releases.
//! An error that is missing fails the test, and so does one that has no comment.
#![cfg(all(feature = "runtime", not(dunlin_loom)))]

use std::path::Path;

use serde_json::Value;
use ui_test::custom_flags::edition::Edition;
use ui_test::dependencies::DependencyBuilder;
use ui_test::diagnostics::{Diagnostics, Level, rustc::rustc_diagnostics_extractor};
use ui_test::spanned::Spanned;
use ui_test::status_emitter::Text;
use ui_test::{Config, default_file_filter, ignore_output_conflict, run_tests_generic};

/// ui_test would put an error at the outermost macro call, which is the attribute. rustc shows the
/// user the innermost line in their own file, so the expansions around that one are hidden.
fn at_the_users_line(file: &Path, stderr: &[u8]) -> Diagnostics {
    let mut reports = String::new();
    for report in serde_json::Deserializer::from_slice(stderr).into_iter::<Value>() {
        let mut report = report.expect("rustc prints only JSON");
        for span in report["spans"].as_array_mut().into_iter().flatten() {
            let is_primary = span["is_primary"].take();
            while span["file_name"].as_str() != file.to_str() && span["expansion"].is_object() {
                *span = span["expansion"]["span"].take();
            }
            span["is_primary"] = is_primary;
            span["expansion"] = Value::Null;
        }
        reports += &format!("{report}\n");
    }
    rustc_diagnostics_extractor(file, reports.as_bytes())
}

#[test]
fn misuse_is_refused_at_the_users_line() -> ui_test::Result<()> {
    let mut config = Config::rustc("tests/ui/cases");
    config.out_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ui");
    config.output_conflict_handling = ignore_output_conflict;
    config.diagnostic_extractor = at_the_users_line;
    config.program.args.push("--emit=metadata".into());

    // The builder expects every optional dependency, and one case uses `select!`.
    let check = ["check", "--all-features", "--features=tokio/macros"];
    let mut dunlin = DependencyBuilder::default();
    dunlin.program.args = check.map(Into::into).into();

    let defaults = config.comment_defaults.base();
    defaults.require_annotations_for_level = Spanned::dummy(Level::Error).into();
    defaults.custom.remove("rustfix");
    defaults.set_custom("edition", Edition("2024".into()));
    defaults.set_custom("dependencies", dunlin);

    run_tests_generic(vec![config], default_file_filter, |_, _| {}, Text::diff())
}
