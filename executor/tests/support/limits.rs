//! The process's limits, and what it uses of them.

use std::fs;

use libc::c_int;

/// A figure of `/proc/self/status`, such as `VmSize:`.
pub(crate) fn status_bytes(key: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<usize>().unwrap() << 10
}

pub(crate) fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// How many threads write reports. On a busy machine, a stall may have started one.
pub(crate) fn reporters() -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    names
        .filter(|it| it.trim_end() == "dunlin-reporter")
        .count()
}

pub(crate) fn limit_on(resource: c_int) -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::getrlimit(resource as _, &raw mut limit) }, 0);
    limit
}

pub(crate) fn set_limit(resource: c_int, value: libc::rlim_t) {
    let mut limit = limit_on(resource);
    limit.rlim_cur = value.min(limit.rlim_max);
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}
