//! loom's atomics, with a choice of whether a load may be stale.
//!
//! loom tries every value that a load may see, and the choices of a whole scheduler multiply until
//! hardly a model ends. Somebody who checks their own code gains nothing from that, so dunlin's loads
//! see the newest value, with their ordering unchanged. dunlin's own models turn stale ones on.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use loom::sync::atomic as modelled;
pub(crate) use modelled::*;

// std's, so that it holds for all the threads of one model.
std::thread_local! {
    static STALE_LOADS: Cell<bool> = const { Cell::new(false) };
}

/// Has loom try stale values for dunlin's loads, in the models that this OS thread runs.
pub fn explore_stale_loads(explore: bool) {
    STALE_LOADS.set(explore);
}

macro_rules! atomic {
    ($name:ident $(<$pointee:ident>)?, $value:ty, $never_stored:expr) => {
        pub(crate) struct $name$(<$pointee>)?(modelled::$name$(<$pointee>)?);

        impl$(<$pointee>)? $name$(<$pointee>)? {
            #[track_caller]
            pub(crate) fn new(value: $value) -> Self {
                Self(modelled::$name::new(value))
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                if STALE_LOADS.get() {
                    return self.0.load(order);
                }
                // In loom, an exchange that fails has read the newest value.
                let never = $never_stored;
                let (Ok(value) | Err(value)) = self.0.compare_exchange(never, never, order, order);
                value
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut step: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut seen = self.load(failure);
                while let Some(next) = step(seen) {
                    match self.0.compare_exchange(seen, next, success, failure) {
                        Ok(before) => return Ok(before),
                        Err(newer) => seen = newer,
                    }
                }
                Err(seen)
            }
        }

        impl$(<$pointee>)? Default for $name$(<$pointee>)? {
            fn default() -> Self {
                Self::new(Default::default())
            }
        }

        impl$(<$pointee>)? Deref for $name$(<$pointee>)? {
            type Target = modelled::$name$(<$pointee>)?;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl$(<$pointee>)? DerefMut for $name$(<$pointee>)? {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.0
            }
        }
    };
}

atomic!(AtomicU32, u32, u32::MAX);
atomic!(AtomicU64, u64, u64::MAX);
atomic!(AtomicUsize, usize, usize::MAX);
atomic!(
    AtomicPtr<T>,
    *mut T,
    std::ptr::without_provenance_mut(usize::MAX)
);
