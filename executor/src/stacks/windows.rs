//! Stacks on Windows, where the system itself commits pages and moves the guard as a stack grows.

use std::ops::Range;
use std::{io, iter};

use corosensei::stack::{DefaultStack, Stack as _, StackPointer, StackTebFields};

use super::exhausted;

/// The committed size above which [`Stack::trim`] gives memory back.
const TRIMMED_SIZE: usize = 16 << 10;

/// A reservation of its own.
pub(crate) struct Stack {
    memory: DefaultStack,
    size: usize,
}

impl Stack {
    pub(super) const MAX_SIZE: usize = usize::MAX / 2;

    pub(crate) fn new(size: usize) -> io::Result<Self> {
        let limit = "the system's commit limit, or out of address space";
        let memory = DefaultStack::new(size).map_err(|cause| exhausted(limit, cause))?;
        Ok(Self { memory, size })
    }

    /// As many new stacks as can be had.
    pub(super) fn batch(size: usize) -> impl Iterator<Item = Self> {
        iter::from_fn(move || Self::new(size).ok())
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Returns the addresses at which an overflow of this stack can fault. The guard moves, so
    /// that is all of them.
    pub(crate) fn begin_use(&mut self) -> io::Result<Range<usize>> {
        Ok(self.limit().get()..self.base().get())
    }

    /// Exchanges a stack that has grown for a new one, since the guard never moves back.
    pub(super) fn trim(&mut self) {
        let fields = self.memory.teb_fields();
        if fields.StackBase - fields.StackLimit > TRIMMED_SIZE
            && let Ok(fresh) = Self::new(self.size)
        {
            *self = fresh;
        }
    }
}

// SAFETY: every method forwards to corosensei's own guarded stack.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.memory.base()
    }

    fn limit(&self) -> StackPointer {
        self.memory.limit()
    }

    fn teb_fields(&self) -> StackTebFields {
        self.memory.teb_fields()
    }

    fn update_teb_fields(&mut self, stack_limit: usize, guaranteed_stack_bytes: usize) {
        self.memory
            .update_teb_fields(stack_limit, guaranteed_stack_bytes);
    }
}

/// Room for one more OS thread. Here the system refuses a thread for which there is none.
pub(crate) struct ThreadRoom;

impl ThreadRoom {
    pub(crate) fn reserve() -> io::Result<Self> {
        Ok(Self)
    }
}
