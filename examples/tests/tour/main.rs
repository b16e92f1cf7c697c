//! The tour, run as a user runs it, on folders that each test builds.
#![cfg(unix)]

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

const TOUR: &str = env!("CARGO_BIN_EXE_tour");

struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.env("DUNLIN_WORKER_THREADS", "2").output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The whole numbers on the line that starts with `label`.
    fn numbers(&self, label: &str) -> Vec<u64> {
        let line = self
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(label));
        let line =
            line.unwrap_or_else(|| panic!("no {label:?} in:\n{}{}", self.stdout, self.stderr));
        line.split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect()
    }

    #[track_caller]
    fn assert_agrees_with_wc(&self, folder: &Path) {
        let script = r#"find "$0/" -type f -exec cat {} + | wc -lc"#;
        let wc = Run::of(Command::new("sh").args(["-c", script]).arg(folder));
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        assert_eq!(self.numbers("total")[1..], wc.numbers(""));
    }
}

fn tour(folder: &Path) -> Run {
    Run::of(Command::new(TOUR).arg(folder))
}

fn fill(folder: &Path, files: usize, most_bytes: usize) {
    let mut random = fastrand::Rng::with_seed(7);
    fs::create_dir_all(folder).unwrap();
    for n in 0..files {
        let mut bytes = vec![0; random.usize(..most_bytes)];
        random.fill(&mut bytes);
        fs::write(folder.join(n.to_string()), bytes).unwrap();
    }
}

#[test]
fn totals_equal_those_of_wc() {
    let root = tempdir().unwrap();
    fill(&root.path().join("a/b"), 20, 300_000);
    fill(&root.path().join(".hidden"), 5, 100);
    for (name, text) in [
        ("empty", ""),
        ("unended", "a\nb"),
        ("crlf", "a\r\nb\r\n"),
        ("cr", "a\rb"),
    ] {
        fs::write(root.path().join(name), text).unwrap();
    }
    for length in [4095, 4096, 65_535, 65_536, 65_537] {
        fs::write(
            root.path().join(format!("newlines {length}")),
            vec![b'\n'; length],
        )
        .unwrap();
    }
    let run = tour(root.path());
    run.assert_agrees_with_wc(root.path());
    assert_eq!(run.numbers("total")[0], 34);
    assert_eq!(run.numbers("frames:"), [38]);
}

#[test]
fn an_empty_folder_counts_nothing() {
    let run = tour(tempdir().unwrap().path());
    assert_eq!((run.status, run.numbers("total")), (Some(0), vec![0, 0, 0]));
}

#[test]
fn a_missing_folder_or_a_file_is_a_clear_error() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("file"), "").unwrap();
    for (name, cause) in [("missing", "No such file"), ("file", "Not a directory")] {
        let run = tour(&root.path().join(name));
        assert_eq!((run.status, &*run.stdout), (Some(2), ""));
        assert!(
            run.stderr.contains(name) && run.stderr.contains(cause),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn what_is_unreadable_is_reported_and_the_rest_is_counted() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("open"), "one\ntwo\n").unwrap();
    fs::write(root.path().join("secret"), "three\n").unwrap();
    fs::create_dir(root.path().join("vault")).unwrap();
    let set_modes = |mode| {
        for name in ["secret", "vault"] {
            fs::set_permissions(root.path().join(name), Permissions::from_mode(mode)).unwrap();
        }
    };
    let mut command = Command::new(TOUR);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
    unsafe {
        // Root reads everything by CAP_DAC_OVERRIDE (1) and CAP_DAC_READ_SEARCH (2). Others have
        // neither to give up, and for them the calls fail.
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::prctl(libc::PR_CAPBSET_DROP, 1 as libc::c_ulong);
            libc::prctl(libc::PR_CAPBSET_DROP, 2 as libc::c_ulong);
            Ok(())
        });
    }
    set_modes(0o000);
    let run = Run::of(command.arg(root.path()));
    set_modes(0o700);

    assert_eq!((run.status, run.numbers("total")), (Some(1), vec![1, 2, 8]));
    assert_eq!(run.numbers("errors:"), [2]);
    for name in ["secret", "vault"] {
        assert!(
            run.stderr.contains(&format!("{name}\": Permission denied")),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn link_loops_fifos_and_sockets_are_skipped() {
    let root = tempdir().unwrap();
    let real = root.path().join("real");
    fill(&real, 3, 1000);
    for (target, link) in [
        ("..", "up"),
        ("b", "a"),
        ("a", "b"),
        ("0", "alias"),
        ("gone", "broken"),
    ] {
        symlink(target, real.join(link)).unwrap();
    }
    assert!(
        Command::new("mkfifo")
            .arg(real.join("fifo"))
            .status()
            .unwrap()
            .success()
    );
    UnixListener::bind(real.join("socket")).unwrap();
    // The link that the user names is the only one to be followed.
    let entrance = root.path().join("entrance");
    symlink(&real, &entrance).unwrap();

    let run = tour(&entrance);
    run.assert_agrees_with_wc(&real);
    assert_eq!(
        (run.numbers("total")[0], run.numbers("skipped:")[0]),
        (3, 7)
    );
}

#[test]
fn any_name_will_do() {
    let root = tempdir().unwrap();
    let mut names = vec![
        "a b".as_bytes(),
        b"line\nbreak",
        b"--help",
        b"*'\"\\",
        "鷸".as_bytes(),
    ];
    if cfg!(target_os = "linux") {
        names.push(b"not \xff UTF-8");
    }
    for name in names.iter().map(|name| OsStr::from_bytes(name)) {
        let folder = root.path().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(name), "x\n").unwrap();
        assert_eq!(tour(&folder).numbers("total"), [1, 1, 2]);
    }
    tour(root.path()).assert_agrees_with_wc(root.path());
}

#[test]
fn deep_and_wide_trees_are_counted_under_a_low_descriptor_limit() {
    let root = tempdir().unwrap();
    fill(&root.path().join("wide"), 3000, 200);
    for n in 0..200 {
        fill(&root.path().join(format!("branch {n}")), 2, 200);
    }
    (0..400).fold(root.path().to_owned(), |parent, _| {
        fill(&parent.join("d"), 1, 200);
        parent.join("d")
    });
    // The runtime's own descriptors leave room for fewer files than the tour would like to open.
    let script = r#"ulimit -n 20 && exec "$0" "$1""#;
    let run = Run::of(
        Command::new("sh")
            .args(["-c", script, TOUR])
            .arg(root.path()),
    );
    run.assert_agrees_with_wc(root.path());
    assert_eq!(run.numbers("total")[0], 3800);
}

#[test]
fn frames_that_move_are_counted_on_each_worker() {
    let root = tempdir().unwrap();
    fill(root.path(), 60, 1_000_000);
    // Whether a steal lands depends on the system's scheduler. A shuffle moves every frame.
    let run = Run::of(
        Command::new(TOUR)
            .arg(root.path())
            .env("DUNLIN_SHUFFLE", "1"),
    );
    run.assert_agrees_with_wc(root.path());
    assert!(run.numbers("moved:")[0] > 0);
    let bytes = ["worker 0", "worker 1"].map(|label| run.numbers(label)[2]);
    assert!(bytes.iter().all(|&it| it > 0), "{bytes:?}");
    assert_eq!(bytes[0] + bytes[1], run.numbers("total")[2]);
}
