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
mod barrier;
mod cells;
mod declare;
mod identity;
mod key;
mod shortcut;
pub(crate) mod stack;

#[doc(inline)]
pub use crate::__tls_address as address;
pub use crate::sync::thread::AccessError;
pub(crate) use barrier::{Barrier, afresh, barrier};
pub use identity::{errno, thread_id};
pub use key::LocalKey;

/// What `address!` expands to.
#[doc(hidden)]
pub mod __address {
    pub use super::address::{Address, ThreadLocalBorrow};
}

/// What `thread_local!` expands to.
#[doc(hidden)]
pub mod __declare {
    pub use std::thread_local as std_thread_local;

    pub use super::declare::initialize;
    pub use super::key::Declaration;
    pub use super::shortcut::{Flag, FlagKey, Shortcut};
    pub use crate::sync::thread::LocalKey as PlainKey;
    pub use crate::sync::thread_local as plain;
}
