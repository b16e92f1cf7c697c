//! State that a higher floor keeps for each runtime.
#![allow(dead_code, reason = "only some features keep any")]

use std::any::Any;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::Handle;

pub(crate) trait Extension: Any + Send + Sync {
    /// Called as the shutdown begins, or at once if the first use comes later.
    fn close(&self);
}

/// Room for one extension, which is made at its first use.
#[derive(Default)]
pub(super) struct Slot {
    extension: OnceLock<Box<dyn Extension>>,
    is_closed: Mutex<bool>,
}

impl Slot {
    pub(super) fn close(&self) {
        *(self.is_closed.lock()).unwrap_or_else(PoisonError::into_inner) = true;
        self.extension.get().inspect(|it| it.close());
    }

    #[cold]
    fn fill<E: Extension>(&self, make: impl FnOnce() -> E) -> &dyn Extension {
        let is_closed = (self.is_closed.lock()).unwrap_or_else(PoisonError::into_inner);
        &**self.extension.get_or_init(|| {
            let extension = make();
            if *is_closed {
                extension.close();
            }
            Box::new(extension)
        })
    }
}

impl Handle {
    #[inline]
    pub(crate) fn extension<E: Extension>(&self, make: impl FnOnce() -> E) -> &E {
        let slot = &self.0.extension;
        let extension: &dyn Any =
            (slot.extension.get()).map_or_else(|| slot.fill(make), |it| &**it);
        extension.downcast_ref().expect("one type of extension")
    }
}
