//! The stress tests as a shared library, whose thread-locals the loader places at run time.
#![cfg(target_os = "linux")]

mod isolated;
mod stress;

/// Runs the stress test. A failure aborts the process.
#[unsafe(no_mangle)]
pub extern "C" fn stress(moves: u64) {
    stress::run(moves);
}

/// Runs the isolated green threads' stress test. A failure ends the process.
#[unsafe(no_mangle)]
pub extern "C" fn isolated(moves: u64) {
    isolated::run(moves);
}
