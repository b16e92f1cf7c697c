//! Whether a tokio runtime waits for any socket, pipe or child process.
//!
//! tokio's stable interface does not say, but Linux lists what each epoll instance watches.

use tokio::runtime::Handle;

/// `None` if the system does not say.
#[cfg(not(target_os = "linux"))]
pub(crate) fn has_sources(_: &Handle) -> Option<bool> {
    None
}

/// `None` if the system does not say.
#[cfg(target_os = "linux")]
pub(crate) fn has_sources(runtime: &Handle) -> Option<bool> {
    use std::fs;
    use std::os::fd::AsRawFd;

    use tokio::net::unix::pipe::Receiver;

    // A pipe that never has an event tells this runtime's instance from the others.
    let (_current, (reader, _writer)) = (runtime.enter(), std::io::pipe().ok()?);
    let marker = Receiver::from_owned_fd(reader.into()).ok()?;
    let marker = marker.as_raw_fd().to_string();
    let mut descriptors = fs::read_dir("/proc/self/fdinfo").ok()?;
    descriptors.find_map(|descriptor| {
        let info = fs::read_to_string(descriptor.ok()?.path()).ok()?;
        let watched = Vec::from_iter(info.lines().filter_map(|line| {
            match *Vec::from_iter(line.split_whitespace()) {
                ["tfd:", descriptor, "events:", _, "data:", token, ..] => Some((descriptor, token)),
                _ => None,
            }
        }));
        // Tokens 0 and 1 are tokio's own, for wakes and for signals.
        let sources = watched.iter().filter(|it| !matches!(it.1, "0" | "1"));
        (watched.iter().any(|it| it.0 == marker)).then(|| sources.count() > 1)
    })
}
