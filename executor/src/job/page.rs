//! A block of equal slots, and its lock-free list of the vacant ones.
//!
//! ```text
//! | Page: constants | free list, on its own cache line | slot 0 | slot 1 | ...
//! ```
//!
//! Any thread pushes a slot on the list, and an allocator takes the whole list at once, so there
//! is no ABA problem. A slot that an allocator has taken counts as occupied.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use super::blocks::Block;
use super::heap::{Heap, MOST_SLOT_BYTES, Shape};
use super::state::State;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64};
use crate::sync::{Arc, Counter};

/// The part of a cell that outlives its occupants (rule 6).
#[repr(C)]
pub(super) struct Slot {
    pub(super) state: State,
    /// Bytes from the start of the page.
    offset: u32,
    /// The occupant's route; in a vacant slot, the offset of the next vacant one, or zero.
    pub(super) word: AtomicU32,
    /// A `Stamp`. A spawn leaves the last occupant's here, which saves it a write.
    pub(super) stamp: Counter,
}

/// No link between vacant slots is larger. A slot that is alone in its page has the link zero.
pub(super) const LARGEST_LINK: usize = size_of::<Page>() + MOST_SLOT_BYTES;

pub(super) struct Page {
    pub(super) heap: Arc<Heap>,
    pub(super) shape: Shape,
    pub(super) bytes: usize,
    first: u32,
    /// Whether it is in one of its heap's blocks, and not from the global allocator.
    is_block: bool,
    /// Where the page is in each of the heap's lists. Touched under the heap's lock only.
    pub(super) positions: [Cell<usize>; 2],
    free: FreeList,
}

/// The number of vacant slots in the high half, and the offset of the first in the low half.
#[repr(align(64))]
struct FreeList(AtomicU64);

/// A page's address. The page lives until the heap frees it, which takes every slot being vacant.
#[derive(Clone, Copy)]
pub(super) struct PagePtr(NonNull<Page>);

// SAFETY: `positions` is guarded by the heap's lock, and the rest is constant or atomic.
unsafe impl Send for PagePtr {}

/// Owns a slot that is neither occupied nor on its page's list.
pub(super) struct SlotPtr(pub(super) NonNull<Slot>);

// SAFETY: a vacant slot holds only atomics and a constant.
unsafe impl Send for SlotPtr {}

/// What a page has become through one more vacant slot.
#[derive(Clone, Copy)]
pub(super) struct Change {
    /// It has just got enough vacant slots to be worth an allocator's visit.
    pub(super) reusable: bool,
    pub(super) empty: bool,
}

impl PagePtr {
    /// Makes a page, in `block` if there is one, and returns its slots as one chain.
    pub(super) fn new(heap: Arc<Heap>, shape: Shape, block: Option<Block>) -> (Self, SlotPtr) {
        let (layout, first) = Page::layout(&shape);
        let (base, bytes) = match &block {
            Some(Block { start, size }) => {
                assert!(layout.size() <= *size && start.addr().get() % layout.align() == 0);
                (*start, *size)
            }
            // SAFETY: the layout includes a `Page`, so its size is not zero.
            None => match NonNull::new(unsafe { alloc::alloc(layout) }) {
                Some(base) => (base, layout.size()),
                None => alloc::handle_alloc_error(layout),
            },
        };
        let page = Page {
            heap,
            shape,
            bytes,
            first: first as u32,
            is_block: block.is_some(),
            positions: Default::default(),
            free: FreeList(AtomicU64::new(0)),
        };
        // SAFETY: the layout begins with a `Page`.
        unsafe { base.cast().write(page) };
        let mut next = 0;
        for index in (0..shape.capacity()).rev() {
            let offset = (first + index * shape.size) as u32;
            let state = State::vacant();
            let word = AtomicU32::new(next);
            // SAFETY: the layout has room for `capacity` slots from `first`, and each begins with
            // a `Slot`.
            unsafe {
                base.add(offset as usize).cast().write(Slot {
                    state,
                    offset,
                    word,
                    stamp: Counter::default(),
                })
            };
            next = offset;
        }
        let page = Self(base.cast());
        // SAFETY: `next` is now the offset of the first slot.
        (page, SlotPtr(unsafe { page.slot_at(next) }))
    }

    /// # Safety
    ///
    /// The slot's page must be alive.
    #[inline]
    pub(super) unsafe fn of(slot: NonNull<Slot>) -> Self {
        // SAFETY: `offset` leads back to the start of the same allocation.
        Self(unsafe { slot.byte_sub(slot.as_ref().offset as usize) }.cast())
    }

    /// # Safety
    ///
    /// The page must be alive for `'a`: the caller has one of its slots, or the heap's lock.
    #[inline]
    pub(super) unsafe fn get<'a>(self) -> &'a Page {
        // SAFETY: by the contract.
        unsafe { self.0.as_ref() }
    }

    /// Every slot, occupied or not.
    ///
    /// # Safety
    ///
    /// The caller holds the heap's lock while it uses the iterator.
    pub(super) unsafe fn slots(self) -> impl Iterator<Item = NonNull<Slot>> {
        // SAFETY: the lock keeps the page alive.
        let page = unsafe { self.get() };
        let offsets = (0..page.shape.capacity()).map(|n| page.first + (n * page.shape.size) as u32);
        // SAFETY: these are the offsets at which `new` put the slots.
        offsets.map(move |offset| unsafe { self.slot_at(offset) })
    }

    /// Takes all vacant slots, as a chain, and tells whether they were all that the page has.
    ///
    /// # Safety
    ///
    /// The caller holds the heap's lock, and the page has a vacant slot.
    pub(super) unsafe fn take_vacant(self) -> (SlotPtr, bool) {
        // SAFETY: the lock keeps the page alive.
        let page = unsafe { self.get() };
        let list = page.free.0.swap(0, Acquire);
        // SAFETY: the list is not empty, so its low half is a slot's offset.
        let chain = SlotPtr(unsafe { self.slot_at(list as u32) });
        (chain, (list >> 32) as usize == page.shape.capacity())
    }

    /// # Safety
    ///
    /// The caller holds the heap's lock, as did the push that emptied the page.
    pub(super) unsafe fn is_empty(self) -> bool {
        // SAFETY: the lock keeps the page alive.
        let page = unsafe { self.get() };
        (page.free.0.load(Relaxed) >> 32) as usize == page.shape.capacity()
    }

    /// Returns the block that the page was made in, if any.
    ///
    /// # Safety
    ///
    /// The page is empty, and in none of the heap's lists.
    pub(super) unsafe fn free(self) -> Option<Block> {
        // SAFETY: nothing else can reach the page, and `new` allocated it with this layout.
        unsafe {
            // Has loom check that every use of a slot came before this.
            #[cfg(dunlin_loom)]
            for mut slot in self.slots() {
                slot.as_mut().word.with_mut(|_| ());
                slot.as_mut().state.0.with_mut(|_| ());
            }
            let (page, start) = (self.0.read(), self.0.cast());
            if page.is_block {
                let size = page.bytes;
                return Some(Block { start, size });
            }
            alloc::dealloc(start.as_ptr(), Page::layout(&page.shape).0);
            None
        }
    }

    /// # Safety
    ///
    /// `offset` is that of a slot in this page, which is alive.
    #[inline]
    unsafe fn slot_at(self, offset: u32) -> NonNull<Slot> {
        // SAFETY: by the contract.
        unsafe { self.0.byte_add(offset as usize).cast() }
    }
}

impl SlotPtr {
    #[inline]
    pub(super) fn page(&self) -> &Page {
        // SAFETY: this slot keeps its page alive.
        unsafe { PagePtr::of(self.0).get() }
    }

    /// Splits a chain into its first slot and the rest.
    #[inline]
    pub(super) fn split(self) -> (Self, Option<Self>) {
        // SAFETY: this slot keeps its page alive, and a chain's links are offsets in that page.
        let rest = unsafe {
            let next = self.0.as_ref().word.load(Relaxed);
            (next != 0).then(|| Self(PagePtr::of(self.0).slot_at(next)))
        };
        (self, rest)
    }

    /// Puts the slot on its page's list, unless that would change the page's standing in the heap.
    /// Such a push needs the heap's lock, or the page could be freed under the pusher.
    #[inline]
    pub(super) fn try_push(self) -> Result<(), Self> {
        // SAFETY: this slot keeps its page alive until the exchange succeeds.
        let (slot, page) = unsafe { (self.0.as_ref(), PagePtr::of(self.0).get()) };
        let step = |list| {
            let change = page.change_after(list);
            (!change.reusable && !change.empty).then(|| slot.link_before(list))
        };
        match page.free.0.fetch_update(Release, Relaxed, step) {
            Ok(_) => Ok(()),
            Err(_) => Err(self),
        }
    }

    /// # Safety
    ///
    /// The caller holds the heap's lock.
    pub(super) unsafe fn push_locked(self) -> (PagePtr, Change) {
        // SAFETY: the lock keeps the page alive.
        let (slot, pointer) = unsafe { (self.0.as_ref(), PagePtr::of(self.0)) };
        // SAFETY: as above.
        let page = unsafe { pointer.get() };
        let step = |list| Some(slot.link_before(list));
        // The page may be freed next, so this acquires the other pushes. The lock releases this one.
        let (Ok(before) | Err(before)) = page.free.0.fetch_update(Acquire, Relaxed, step);
        (pointer, page.change_after(before))
    }
}

impl Slot {
    /// Links this slot in front of `list`, and returns the longer list.
    #[inline]
    fn link_before(&self, list: u64) -> u64 {
        self.word.store(list as u32, Relaxed);
        ((list >> 32) + 1) << 32 | u64::from(self.offset)
    }
}

impl Page {
    /// That of a whole page, and the offset of its first slot.
    fn layout(shape: &Shape) -> (Layout, usize) {
        Layout::from_size_align(shape.size * shape.capacity(), shape.align)
            .and_then(|slots| Layout::new::<Self>().extend(slots))
            .expect("a task is too large for the address space")
    }

    #[inline]
    fn change_after(&self, list: u64) -> Change {
        let (vacant, capacity) = ((list >> 32) as usize + 1, self.shape.capacity());
        Change {
            reusable: vacant == capacity.div_ceil(4),
            empty: vacant == capacity,
        }
    }
}
