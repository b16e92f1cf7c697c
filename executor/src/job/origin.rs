//! A task's spawn line and what only some tasks have, in one word.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::ptr::NonNull;

use super::{PanicHook, Request, RequestSlot};

/// Points to a `Location`, or, with the low bit set, owns a `Details`.
pub(crate) struct Origin(NonNull<()>);

struct Details {
    name: Option<Cow<'static, str>>,
    location: &'static Location<'static>,
    on_unjoined_panic: Option<PanicHook>,
    request: Option<Box<RequestSlot>>,
}

// SAFETY: it stands for a `&'static Location` or a `Box<Details>`, and both are `Send`.
unsafe impl Send for Origin {}
// SAFETY: as above; both are `Sync`.
unsafe impl Sync for Origin {}

impl Origin {
    #[inline]
    pub(crate) fn new(name: Option<&str>, location: &'static Location<'static>) -> Self {
        const { assert!(align_of::<Location<'_>>() > 1) };
        match name {
            None => Self(NonNull::from(location).cast()),
            Some(name) => Self::boxed(Some(name.to_owned().into()), location, None, None),
        }
    }

    /// For a task whose heap belongs to no runtime, and so has no hook.
    pub(crate) fn with_unjoined_panic_hook(self, hook: PanicHook) -> Self {
        let name = self.name().map(|it| it.to_owned().into());
        Self::boxed(name, self.location(), Some(hook), None)
    }

    /// For a task that shows which request it is serving.
    pub(crate) fn serving(
        name: &'static str,
        location: &'static Location<'static>,
        request: Option<RequestSlot>,
    ) -> Self {
        Self::boxed(Some(name.into()), location, None, request.map(Box::new))
    }

    fn boxed(
        name: Option<Cow<'static, str>>,
        location: &'static Location<'static>,
        on_unjoined_panic: Option<PanicHook>,
        request: Option<Box<RequestSlot>>,
    ) -> Self {
        let details = Box::leak(Box::new(Details {
            name,
            location,
            on_unjoined_panic,
            request,
        }));
        Self(
            NonNull::from(details)
                .cast()
                .map_addr(|address| address | 1),
        )
    }

    pub(super) fn on_unjoined_panic(&self) -> Option<&PanicHook> {
        // SAFETY: `self` owns the box.
        unsafe { (*self.details()?).on_unjoined_panic.as_ref() }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: `self` owns the box.
        unsafe { (*self.details()?).name.as_deref() }
    }

    #[inline]
    pub(crate) fn request_slot(&self) -> Option<&RequestSlot> {
        // SAFETY: `self` owns the box.
        unsafe { (*self.details()?).request.as_deref() }
    }

    #[cfg(feature = "timeline")]
    #[inline]
    pub(crate) fn is_serving(&self) -> bool {
        self.request_slot().is_some_and(RequestSlot::is_serving)
    }

    pub(crate) fn request(&self) -> Option<Request> {
        self.request_slot()?.get()
    }

    #[inline]
    pub(crate) fn location(&self) -> &'static Location<'static> {
        match self.details() {
            // SAFETY: `self` owns the box.
            Some(details) => unsafe { (*details).location },
            // SAFETY: an untagged pointer came from a `&'static Location`.
            None => unsafe { self.0.cast().as_ref() },
        }
    }

    #[inline]
    fn details(&self) -> Option<*mut Details> {
        let pointer = self.0.as_ptr();
        (pointer.addr() & 1 == 1).then(|| pointer.map_addr(|address| address & !1).cast())
    }
}

impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        if let Some(details) = self.details() {
            // SAFETY: `new` leaked this box, and nothing else frees it.
            drop(unsafe { Box::from_raw(details) });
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

/// Appends a name or a path with `#` for each number in it, so that many come to one. A long word
/// of hexadecimal digits and dashes, such as a UUID, counts as one number.
pub(crate) fn write_pattern(text: &[u8], pattern: &mut Vec<u8>) {
    const LONG: usize = 16;
    let is_hex = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
    for word in text.chunk_by(|one, next| is_hex(one) == is_hex(next)) {
        if word.len() >= LONG && word.iter().any(u8::is_ascii_digit) {
            pattern.push(b'#');
            continue;
        }
        for run in word.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit()) {
            pattern.extend_from_slice(if run[0].is_ascii_digit() { b"#" } else { run });
        }
    }
}
