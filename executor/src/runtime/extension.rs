//! State that a higher floor keeps for each runtime.
#![allow(dead_code, reason = "only some features keep any")]

use std::any::Any;
use std::sync::OnceLock;

use super::Handle;

pub(crate) trait Extension: Any + Send + Sync {
    /// Called as the shutdown begins.
    fn close(&self);
}

/// Room for one extension, which is made at its first use.
#[derive(Default)]
pub(super) struct Slot(OnceLock<Option<Box<dyn Extension>>>);

impl Slot {
    pub(super) fn close(&self) {
        self.0.get_or_init(|| None).iter().for_each(|it| it.close());
    }
}

impl Handle {
    /// `None` if the shutdown began before the first use.
    #[inline]
    pub(crate) fn extension<E: Extension>(&self, make: impl FnOnce() -> E) -> Option<&E> {
        let slot = &self.0.extension.0;
        let extension: &dyn Any = slot.get_or_init(|| Some(Box::new(make()))).as_deref()?;
        Some(extension.downcast_ref().expect("one type of extension"))
    }
}
