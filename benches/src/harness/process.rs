//! What this process uses, for probes. Memory is read from Linux's `/proc`.

use std::time::Duration;

/// Resident memory now, in bytes.
pub fn resident_bytes() -> f64 {
    status_bytes("VmRSS:")
}

/// The most resident memory so far, in bytes.
pub fn peak_resident_bytes() -> f64 {
    status_bytes("VmHWM:")
}

/// Memory in page tables, which does not count as resident, in bytes.
pub fn page_table_bytes() -> f64 {
    status_bytes("VmPTE:")
}

/// Whether a shared library of this name is in memory.
pub fn has_loaded(library: &str) -> bool {
    std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(library))
}

fn status_bytes(key: &str) -> f64 {
    let status =
        std::fs::read_to_string("/proc/self/status").expect("memory figures need Linux's /proc");
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix(key)?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()
    });
    kibibytes.unwrap_or_else(|| panic!("/proc/self/status has no {key}")) * 1024.0
}

/// Processor time used so far by all threads.
#[cfg(unix)]
pub fn cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Processor time used so far by this thread.
#[cfg(unix)]
pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[cfg(unix)]
fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writes.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Processor time used so far by all threads.
#[cfg(not(unix))]
pub fn cpu_time() -> Duration {
    panic!("processor time is measured on Unix only")
}

/// Processor time used so far by this thread.
#[cfg(not(unix))]
pub fn thread_cpu_time() -> Duration {
    cpu_time()
}
