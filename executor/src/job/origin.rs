//! A task's name and spawn line, in one word.

use std::fmt;
use std::panic::Location;
use std::ptr::NonNull;

/// Points to a `Location`, or, with the low bit set, owns a `Named`.
pub(crate) struct Origin(NonNull<()>);

struct Named {
    name: Box<str>,
    location: &'static Location<'static>,
}

// SAFETY: it stands for a `&'static Location` or a `Box<Named>`, and both are `Send`.
unsafe impl Send for Origin {}
// SAFETY: as above; both are `Sync`.
unsafe impl Sync for Origin {}

impl Origin {
    #[inline]
    pub(crate) fn new(name: Option<&str>, location: &'static Location<'static>) -> Self {
        const { assert!(align_of::<Location<'_>>() > 1) };
        Self(match name {
            None => NonNull::from(location).cast(),
            Some(name) => {
                let name = name.into();
                let named = Box::leak(Box::new(Named { name, location }));
                NonNull::from(named).cast().map_addr(|address| address | 1)
            }
        })
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: `self` owns the box.
        self.named().map(|named| unsafe { &*(*named).name })
    }

    #[inline]
    pub(crate) fn location(&self) -> &'static Location<'static> {
        match self.named() {
            // SAFETY: `self` owns the box.
            Some(named) => unsafe { (*named).location },
            // SAFETY: an untagged pointer came from a `&'static Location`.
            None => unsafe { self.0.cast().as_ref() },
        }
    }

    #[inline]
    fn named(&self) -> Option<*mut Named> {
        let pointer = self.0.as_ptr();
        (pointer.addr() & 1 == 1).then(|| pointer.map_addr(|address| address & !1).cast())
    }
}

impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        if let Some(named) = self.named() {
            // SAFETY: `new` leaked this box, and nothing else frees it.
            drop(unsafe { Box::from_raw(named) });
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            write!(f, "{name:?} ")?;
        }
        write!(f, "spawned at {}", self.location())
    }
}
