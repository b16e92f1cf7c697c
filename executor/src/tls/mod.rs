//! Thread-locals that stay right when the code that uses them moves to another thread.
//!
//! The compiler assumes that a function ends on the thread where it began, so it works out the
//! address of a std thread-local once and keeps it. A key from [`thread_local!`](crate::thread_local)
//! works it out afresh at each access, where the optimiser cannot see.
//!
//! ```
//! use std::cell::Cell;
//!
//! dunlin::thread_local! {
//!     static REQUESTS: Cell<u64> = const { Cell::new(0) };
//! }
//!
//! REQUESTS.set(REQUESTS.get() + 1);
//! assert_eq!(REQUESTS.get(), 1);
//! assert_eq!(std::thread::spawn(|| REQUESTS.get()).join().unwrap(), 0);
//! ```

mod address;
mod cells;
mod declare;
mod identity;
mod key;
mod shortcut;
pub(crate) mod stack;

#[doc(inline)]
pub use crate::__tls_address as address;
pub use crate::sync::thread::AccessError;
pub use identity::{errno, thread_id};
pub use key::LocalKey;

/// What `address!` expands to.
#[doc(hidden)]
pub mod __address {
    pub use super::address::{Address, Permit, ThreadLocalBorrow};
}

/// What `thread_local!` expands to.
#[doc(hidden)]
pub mod __declare {
    pub use super::declare::initialize;
    pub use super::key::Declaration;
    pub use super::shortcut::Shortcut;
    pub use crate::sync::thread::LocalKey as PlainKey;
    pub use crate::sync::thread_local as plain;
}

/// Makes the `#[inline(never)]` function that contains it run at every call.
///
/// The attribute alone is not enough: LLVM may find that the function is pure, and reuse the
/// result of a call that was made on another thread.
#[inline(always)]
pub(crate) fn barrier() {
    // SAFETY: there is no instruction. Without `pure`, the block still counts as a side effect.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) }
}

/// Runs `f` in a function of its own, so that it shares no thread-local's address with its caller.
#[inline(never)]
pub(crate) fn afresh<R>(f: impl FnOnce() -> R) -> R {
    barrier();
    f()
}
