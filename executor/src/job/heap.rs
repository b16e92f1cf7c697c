//! The pages that one spawner draws its cells from.
//!
//! Each spawner has a heap of its own. Its lock is taken a few times for each page, never for each
//! task, except for tasks so large that they have a page to themselves.
//!
//! One task that lives on keeps its whole page. So a heap that is large already grows by small
//! pages, in [blocks](super::blocks) that can go back to the system one by one.

use std::alloc::Layout;
use std::ops::ControlFlow;

use super::blocks::{Block, Blocks, whole_pages};
use super::id::{Id, Ids};
use super::page::{Page, PagePtr, SlotPtr};
use super::{FoundJob, Host, JobRef};
use crate::sync::{Arc, LOOM, Mutex};

const CACHE_LINE: usize = 64;
const SMALLEST: usize = 64;
pub(super) const LARGEST: usize = 8 << 10;
const CLASSES_PER_DOUBLING: usize = 8;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize * CLASSES_PER_DOUBLING + 1;
const PAGE_BYTES: usize = 32 << 10;
const FEWEST_SLOTS: usize = 16;
/// The most bytes that the slots of a page take, if it has more than one.
pub(super) const MOST_SLOT_BYTES: usize = FEWEST_SLOTS * LARGEST;
const _: () = assert!(PAGE_BYTES <= MOST_SLOT_BYTES);
/// New pages are small while those in use take this much.
const BURST_BYTES: usize = 1 << 20;
const FEWEST_SLOTS_IN_BURST: usize = 8;
/// Empty pages beyond this much are freed.
const SPARE_BYTES: usize = if LOOM { 0 } else { 1 << 20 };

/// The slots that suit one layout.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(super) size: usize,
    pub(super) align: usize,
    capacity: u16,
    /// `None` for a cell that has a page to itself.
    class: Option<u8>,
}

impl Shape {
    pub(super) const fn of(cell: Layout) -> Self {
        if cell.size() > LARGEST || cell.align() > SMALLEST || cfg!(dunlin_unpooled) {
            return Self {
                size: cell.size(),
                align: cell.align(),
                capacity: 1,
                class: None,
            };
        }
        let wanted = if cell.size() < SMALLEST {
            SMALLEST
        } else if cell.size() <= 2 * CACHE_LINE {
            cell.size()
        } else {
            // Neighbours run on different CPUs. Only the smallest cells would pay much for this.
            cell.size().next_multiple_of(CACHE_LINE)
        };
        let doublings = (wanted / SMALLEST).ilog2() as usize;
        let step = (SMALLEST << doublings) / CLASSES_PER_DOUBLING;
        // A multiple of the cell's alignment still, because both that and `step` are powers of two.
        let size = wanted.next_multiple_of(step);
        let class = doublings * CLASSES_PER_DOUBLING + (size / step - CLASSES_PER_DOUBLING);
        let capacity = match PAGE_BYTES / size {
            _ if LOOM => 3,
            ..FEWEST_SLOTS => FEWEST_SLOTS as u16,
            fit => fit as u16,
        };
        Self {
            size,
            align: SMALLEST,
            capacity,
            class: Some(class as u8),
        }
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.capacity.into()
    }
}

pub(super) struct Heap {
    pub(super) host: Host,
    pages: Mutex<Pages>,
    /// It has a lock of its own, so that mapping memory does not hold up those who vacate slots.
    blocks: Mutex<Blocks>,
}

struct Pages {
    all: PageList<0>,
    /// For each class, the pages of which a quarter or more is vacant.
    reusable: [PageList<1>; CLASSES],
    /// The size of the pages that have a class and are not empty.
    bytes_in_use: usize,
    /// How many more bytes of empty pages may be kept. `None` while the allocator is set aside, or gone.
    allowance: Option<usize>,
}

/// A list with constant-time removal. Each page remembers its place in `positions[N]`.
#[derive(Default)]
struct PageList<const N: usize>(Vec<PagePtr>);

impl<const N: usize> PageList<N> {
    fn insert(&mut self, page: PagePtr) {
        // SAFETY: lists are reached through the heap's lock, and hold live pages only.
        unsafe { page.get() }.positions[N].set(self.0.len());
        self.0.push(page);
    }

    fn remove(&mut self, page: PagePtr) {
        // SAFETY: as in `insert`.
        let position = unsafe { page.get() }.positions[N].get();
        self.0.swap_remove(position);
        if let Some(moved) = self.0.get(position) {
            // SAFETY: as in `insert`.
            unsafe { moved.get() }.positions[N].set(position);
        }
    }
}

impl Pages {
    /// # Safety
    ///
    /// The page is empty, and both it and `self` belong to `heap`.
    unsafe fn free(&mut self, page: PagePtr, heap: &Heap) {
        // SAFETY: the page is alive until it is in no list any more. Its block is from its heap.
        unsafe {
            if let Some(class) = page.get().shape.class {
                self.reusable[usize::from(class)].remove(page);
            }
            self.all.remove(page);
            if let Some(block) = page.free() {
                heap.blocks.lock().put(block);
            }
        }
    }
}

impl Heap {
    /// Shows each live job to `visit`, which runs under the heap's lock and so must only look.
    /// It can keep the job for later with `FoundJob::upgrade`.
    pub(super) fn scan<B>(
        &self,
        mut visit: impl FnMut(FoundJob<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let pages = self.pages.lock();
        for page in &pages.all.0 {
            // SAFETY: the lock is held, and a `FoundJob` cannot outlive the call of `visit`.
            let slots = unsafe { page.slots() };
            // SAFETY: as above.
            for found in slots.filter_map(|slot| unsafe { JobRef::find_live(slot) }) {
                visit(found)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// While the result lives, no page of this heap is freed, and no slot is handed out anew.
    pub(super) fn freeze(&self) -> impl Sized {
        self.pages.lock()
    }

    #[inline]
    pub(super) fn give_back(slot: SlotPtr) {
        if let Err(slot) = slot.try_push() {
            Self::give_back_locked(slot);
        }
    }

    #[cold]
    fn give_back_locked(slot: SlotPtr) {
        // The page may hold the last reference to the heap whose lock is taken here.
        let heap = slot.page().heap.clone();
        let (class, bytes) = (slot.page().shape.class, slot.page().bytes);
        let mut pages = heap.pages.lock();
        // SAFETY: the lock is held.
        let (page, change) = unsafe { slot.push_locked() };
        if let (true, Some(class)) = (change.reusable, class) {
            pages.reusable[usize::from(class)].insert(page);
        }
        if change.empty {
            if class.is_some() {
                pages.bytes_in_use -= bytes;
            }
            match pages.allowance.and_then(|left| left.checked_sub(bytes)) {
                Some(left) if class.is_some() => pages.allowance = Some(left),
                // SAFETY: the page is empty, and `heap` is its heap.
                _ => unsafe { pages.free(page, &heap) },
            }
        }
    }

    /// A chain of vacant slots.
    #[cold]
    fn take_slots(self: &Arc<Self>, mut shape: Shape) -> SlotPtr {
        let mut is_burst = false;
        if let Some(class) = shape.class {
            let mut pages = self.pages.lock();
            if let Some(page) = pages.reusable[usize::from(class)].0.pop() {
                // SAFETY: the lock is held, and a reusable page has vacant slots.
                let (chain, was_empty) = unsafe { page.take_vacant() };
                if let (true, Some(left)) = (was_empty, &mut pages.allowance) {
                    *left += chain.page().bytes;
                }
                if was_empty {
                    pages.bytes_in_use += chain.page().bytes;
                }
                return chain;
            }
            is_burst = pages.bytes_in_use >= BURST_BYTES;
        }
        let block = is_burst.then(|| self.take_block(&mut shape)).flatten();
        let (page, chain) = PagePtr::new(self.clone(), shape, block);
        let mut pages = self.pages.lock();
        pages.all.insert(page);
        if shape.class.is_some() {
            pages.bytes_in_use += chain.page().bytes;
        }
        chain
    }

    /// A block for a small page, to which it fits the capacity of `shape`.
    fn take_block(&self, shape: &mut Shape) -> Option<Block> {
        let size = whole_pages(size_of::<Page>() + FEWEST_SLOTS_IN_BURST * shape.size)?;
        let block = self.blocks.lock().take(size)?;
        shape.capacity = ((size - size_of::<Page>()).min(MOST_SLOT_BYTES) / shape.size) as u16;
        Some(block)
    }
}

/// A slot and an id for one new cell.
pub(crate) struct Reservation {
    pub(super) slot: SlotPtr,
    pub(super) id: Id,
}

/// The sole right to take slots from a heap.
pub(crate) struct Allocator {
    heap: Arc<Heap>,
    chains: [Option<SlotPtr>; CLASSES],
    ids: Ids,
}

impl Allocator {
    pub(crate) fn new(host: Host) -> Self {
        let pages = Mutex::new(Pages {
            all: PageList::default(),
            reusable: std::array::from_fn(|_| PageList::default()),
            bytes_in_use: 0,
            allowance: Some(SPARE_BYTES),
        });
        let blocks = Mutex::default();
        Self {
            heap: Arc::new(Heap {
                host,
                pages,
                blocks,
            }),
            chains: [const { None }; CLASSES],
            ids: Ids::default(),
        }
    }

    /// Has its ids print from 1. Call it before the first is taken.
    pub(crate) fn number_from_one(&mut self) {
        self.ids.is_seeded = true;
    }

    pub(super) fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    #[inline]
    pub(crate) fn reserve(&mut self, shape: &Shape) -> Reservation {
        let slot = match shape.class {
            Some(class) => {
                let chain = &mut self.chains[usize::from(class)];
                let taken = chain.take().unwrap_or_else(|| self.heap.take_slots(*shape));
                let (slot, rest) = taken.split();
                *chain = rest;
                slot
            }
            None => self.heap.take_slots(*shape),
        };
        let id = self.ids.next();
        Reservation { slot, id }
    }

    /// Undoes `set_aside`.
    pub(crate) fn take_up(&mut self) {
        (self.heap.pages.lock().allowance).get_or_insert(SPARE_BYTES);
        self.heap.blocks.lock().open();
    }

    /// From here on a page is freed as soon as it is empty.
    pub(crate) fn set_aside(&mut self) {
        let mut pages = self.heap.pages.lock();
        pages.allowance = None;
        // Every empty page is among these. A heap that many threads use in turn may have far more.
        let reusable = pages.reusable.iter().flat_map(|list| &list.0);
        for page in Vec::from_iter(reusable.copied()) {
            // SAFETY: the lock is held, and `self` keeps the heap alive.
            unsafe {
                if page.is_empty() {
                    pages.free(page, &self.heap);
                }
            }
        }
        drop(pages);
        for chain in &mut self.chains {
            while let Some((slot, rest)) = chain.take().map(SlotPtr::split) {
                *chain = rest;
                Heap::give_back(slot);
            }
        }
        self.heap.blocks.lock().close();
    }
}

impl Drop for Allocator {
    /// The last page frees the heap.
    fn drop(&mut self) {
        self.set_aside();
    }
}
