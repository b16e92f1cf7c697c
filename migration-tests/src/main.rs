//! Checks of migration that need a build of their own. `scripts/migration` makes the builds.

#[path = "../../executor/tests/frames/moves.rs"]
mod frames;
#[cfg(target_os = "linux")]
mod isolated;
#[cfg(target_os = "linux")]
mod no_unwinding;
#[cfg(target_os = "linux")]
mod stress;

#[cfg(target_os = "linux")]
fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let count = |moves: &str| moves.parse().expect("MOVES is a number");
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["stress", moves] => stress::run(count(moves)),
        ["stress", moves, library] => load(library, c"stress")(count(moves)),
        ["isolated", moves] => isolated::run(count(moves)),
        ["isolated", moves, library] => load(library, c"isolated")(count(moves)),
        ["unisolated", moves] => isolated::run_with(count(moves), |body| {
            // SAFETY: none. It is the same move with no switch of thread-locals, and must be caught.
            unsafe { dunlin::green::spawn_migrating(body) }
        }),
        ["frames"] => move_frames(),
        ["panic-abort"] => no_unwinding::run(),
        _ => {
            eprintln!(
                "Usage: migration stress|isolated MOVES [LIBRARY] | unisolated MOVES | frames | panic-abort"
            );
            std::process::exit(2);
        }
    }
}

#[cfg(target_os = "linux")]
#[dunlin::main(worker_threads = 2)]
async fn move_frames() {
    frames::check_reads_across_moves().await;
    println!("each address that a frame read after a move was its new thread's");
}

#[cfg(target_os = "linux")]
fn load(library: &str, name: &std::ffi::CStr) -> extern "C" fn(u64) {
    let path = std::ffi::CString::new(library).expect("an argument has no NUL");
    // SAFETY: the library is this package's plugin, whose functions have this type. It stays loaded.
    unsafe {
        let plugin = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        assert!(!plugin.is_null(), "cannot load {library}");
        let entry = libc::dlsym(plugin, name.as_ptr());
        assert!(!entry.is_null(), "{library} is not the plugin");
        std::mem::transmute(entry)
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("these checks ask Linux which thread is running");
    std::process::exit(2);
}
