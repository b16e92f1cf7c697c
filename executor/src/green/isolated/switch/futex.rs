//! The kernel's futex, called inline so that nothing writes `errno`.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::arch;

/// It is not marked private. From Linux 6.16 a process's private futexes share a small table of
/// their own, and thousands of parked donors in it would slow down every lock of the application.
#[derive(Default)]
pub(in crate::green::isolated) struct Futex(());

impl Futex {
    pub(in crate::green::isolated) fn wake(&self, word: &AtomicU32) {
        // SAFETY: a wake touches no memory.
        unsafe { arch::futex(word.as_ptr(), libc::FUTEX_WAKE, 1, ptr::null()) };
    }

    /// Sleeps if `word` is `expected`, and returns whether the limit has passed.
    pub(in crate::green::isolated) fn wait(
        &self,
        word: &AtomicU32,
        expected: u32,
        limit: Option<Duration>,
    ) -> bool {
        let timespec = limit.map(|limit| [limit.as_secs(), limit.subsec_nanos().into()]);
        let limit = timespec.as_ref().map_or(ptr::null(), ptr::from_ref).cast();
        // SAFETY: a wait only reads the word and the limit.
        let result = unsafe { arch::futex(word.as_ptr(), libc::FUTEX_WAIT, expected, limit) };
        result == -libc::ETIMEDOUT as isize
    }
}
