//! Which thread is running, and what it last heard from the operating system.

use std::io;

use crate::sync::thread::{self, ThreadId};

crate::thread_local! {
    static ID: ThreadId = thread::current().id();
}

/// The id of the thread that is running now, even in a green thread that has just moved.
///
/// ```
/// assert_eq!(dunlin::tls::thread_id(), std::thread::current().id());
/// ```
#[inline]
pub fn thread_id() -> ThreadId {
    ID.with(|id| *id)
}

/// The `errno` of the thread that is running now; on Windows, its `GetLastError()`.
///
/// C libraries declare the address of `errno` constant, so a direct read may be of an earlier
/// thread's. Call this before the next suspension: other work on the thread overwrites the value.
///
/// ```
/// let error = std::fs::File::open("/no/such/file").unwrap_err();
/// assert_eq!(Some(dunlin::tls::errno()), error.raw_os_error());
/// ```
#[inline]
pub fn errno() -> i32 {
    super::afresh(|_| io::Error::last_os_error().raw_os_error().unwrap_or(0))
}
