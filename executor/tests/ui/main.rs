//! Snapshots of compile errors. `TRYBUILD=overwrite` rewrites them.
#![cfg(all(feature = "runtime", not(dunlin_loom)))]

#[test]
fn misuse_is_refused_at_the_users_line() {
    trybuild::TestCases::new().compile_fail("tests/ui/cases/*.rs");
}
