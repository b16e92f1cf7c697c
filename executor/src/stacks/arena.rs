//! Stacks on Unix, carved from shared mappings.
//!
//! With a mapping for each stack, the gaps left by finished ones would soon use up the kernel's
//! allowance of mappings. A chunk holds up to 64 stacks, and is unmapped when all of them are free.
//!
//! Most stacks of a burst of spawns are exchanged for warm ones and never run on. So where a guard
//! counts against no limit, a pooled stack gets it at its first use, and costs no system call before.
//!
//! ```text
//! low  | guard | stack 0   <-- grows | stagger | guard | stack 1   <-- grows | ...  high
//!      ^ limit                  base ^     end ^
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
// The arena is a static, which loom's mutex cannot be. No loom operation runs under it.
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, iter, ptr};

use corosensei::stack::StackPointer;
use corosensei::stack::valgrind::ValgrindStackRegistration;

use super::POOLED;
use super::mapping::{self, Mapping, whole_pages};

/// Rust probes each page of a large frame, and C need not. glibc takes up to 64 KiB with `alloca`,
/// beside the rest of a frame.
const GUARD_SIZE: usize = 80 << 10;
/// What [`Stack::trim`] leaves committed: enough for a shallow green thread to take no page fault.
const TRIMMED_SIZE: usize = 8 << 10;
/// The most stack that the first chunk holds, and that any does, unless a single stack is larger.
const CHUNK_SIZE: (usize, usize) = (8 << 20, 128 << 20);
/// Bases are staggered by up to this many cache lines. At one offset in their pages, the live tops
/// of all stacks would compete for the same few cache sets. The count is odd, so that a worker
/// that gets every second stack still gets every offset.
const STAGGER_LINES: usize = 15;
/// A stack that has not overwritten this pattern, at the bottom of its top 4 KiB, is taken to have
/// gone no deeper, which saves [`Stack::trim`] a system call. A frame can step over it only with a
/// large local that it leaves unwritten, and then the stack merely keeps its memory while pooled.
const WATERMARK: Watermark = [0x5eed_5eed_5eed_5eed; 32];
const WATERMARK_DEPTH: usize = 4 << 10;

type Watermark = [u64; 32];

/// One slot of a chunk.
pub(crate) struct Stack {
    base: StackPointer,
    size_in_kib: u32,
    /// From the base to the end of the slot.
    stagger: u16,
    usage: Usage,
    _valgrind: ValgrindStackRegistration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    /// It has no memory, and no guard yet.
    Unguarded,
    /// It has no memory.
    Untouched,
    /// It has not been run on since it was trimmed.
    Trimmed,
    Used,
}

impl Stack {
    pub(super) const MAX_SIZE: usize = (1_usize << 21).saturating_mul(1 << 20) / 2;

    /// One that comes from no cache. `size` is in whole KiB.
    pub(crate) fn new(size: usize) -> io::Result<Self> {
        arena().take(size, false)
    }

    /// As many new stacks as can be had, under one lock.
    pub(super) fn batch(size: usize) -> impl Iterator<Item = Self> {
        let mut arena = arena();
        iter::from_fn(move || arena.take(size, true).ok())
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        (self.size_in_kib as usize) << 10
    }

    /// Records that the stack is about to be run on, and returns the addresses of its guard.
    ///
    /// It fails if the stack is from `batch`, and the system has since come to refuse every kind of guard.
    #[inline]
    pub(crate) fn begin_use(&mut self) -> io::Result<Range<usize>> {
        if self.usage != Usage::Used {
            self.prepare()?;
        }
        Ok(self.guard())
    }

    /// As `begin_use`, for a stack from `new` that will not be pooled. It touches no page.
    pub(crate) fn begin_use_unmarked(&mut self) -> Range<usize> {
        self.usage = Usage::Trimmed;
        self.guard()
    }

    #[inline(never)]
    fn prepare(&mut self) -> io::Result<()> {
        if self.usage == Usage::Unguarded {
            let guard = self.guard();
            // SAFETY: these pages of its slot hold nothing, and a chunk outlives its stacks.
            let installed = unsafe {
                if mapping::install_guard_region(&guard) {
                    Ok(())
                } else {
                    arena().holder(guard.start).1.mapping.install_guard(guard)
                }
            };
            installed?;
        }
        self.usage = Usage::Used;
        if POOLED {
            // SAFETY: the mark lies in this stack, on which nothing is live.
            unsafe { self.watermark().write(WATERMARK) };
        }
        Ok(())
    }

    /// Gives the memory of all but the top pages back to the system.
    pub(super) fn trim(&mut self) {
        if self.usage != Usage::Used {
            return;
        }
        self.usage = Usage::Trimmed;
        // SAFETY: `begin_use` wrote the mark. The read is volatile because frames have been there.
        if unsafe { self.watermark().read_volatile() } != WATERMARK {
            let usable = self.usable();
            // SAFETY: a coroutine owns the stack that it runs on, so nothing is live on this one.
            unsafe { mapping::discard(usable.start..usable.end - whole_pages(TRIMMED_SIZE)) };
        }
    }

    #[inline]
    fn watermark(&self) -> *mut Watermark {
        ptr::with_exposed_provenance_mut(self.usable().end - WATERMARK_DEPTH)
    }

    #[inline]
    fn usable(&self) -> Range<usize> {
        let end = self.base.get() + usize::from(self.stagger);
        end - whole_pages(self.size())..end
    }

    #[inline]
    fn guard(&self) -> Range<usize> {
        let end = self.usable().start;
        end - guard_size()..end
    }
}

// SAFETY: `Arena::take` hands out a slot only once, and `base` refuses one that has no guard. Both
// ends are aligned to a cache line, and several pages lie between the guard and the base.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        assert!(self.usage != Usage::Unguarded, "`begin_use` comes first");
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        StackPointer::new(self.guard().start).expect("nothing is mapped at address zero")
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if matches!(self.usage, Usage::Trimmed | Usage::Used) {
            // SAFETY: as in `trim`.
            unsafe { mapping::discard(self.usable()) };
        }
        let is_guarded = self.usage != Usage::Unguarded;
        let emptied = arena().release(self.size(), self.guard().start, is_guarded);
        // Unmapping is slow, so it waits until the lock is released.
        drop(emptied);
    }
}

struct Chunk {
    mapping: Mapping,
    slots: usize,
    /// One bit for each slot that a `Stack` holds.
    taken: u64,
    /// One bit for each slot whose guard is known to be installed. Guards stay until the chunk is
    /// unmapped.
    guarded: u64,
}

struct Arena {
    /// Every chunk, by its address.
    chunks: BTreeMap<usize, Chunk>,
    /// The stack size and address of each chunk that has a free slot. Filling the lowest first lets
    /// the others empty.
    vacant: BTreeSet<(usize, usize)>,
}

fn arena() -> MutexGuard<'static, Arena> {
    static ARENA: Mutex<Arena> = Mutex::new(Arena {
        chunks: BTreeMap::new(),
        vacant: BTreeSet::new(),
    });
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An odd number of pages, so that slots are too. With an even stride, the tops of all stacks would
/// compete for a fraction of the sets of the processor's TLB.
#[inline]
fn guard_size() -> usize {
    whole_pages(GUARD_SIZE) | whole_pages(1)
}

fn slot_size(stack_size: usize) -> usize {
    guard_size() + whole_pages(stack_size)
}

/// Chunks grow with their number: a few stacks need little address space, and many need few mappings.
fn slots_in_chunk(stack_size: usize, chunks: usize) -> usize {
    let most = if POOLED { u64::BITS as usize } else { 1 };
    let fewest = (CHUNK_SIZE.0 / stack_size).min(most / 2);
    ((4 * chunks).max(fewest).min(CHUNK_SIZE.1 / stack_size)).clamp(1, most)
}

impl Arena {
    fn take(&mut self, size: usize, may_defer_guard: bool) -> io::Result<Stack> {
        let start = match self.vacant.range((size, 0)..=(size, usize::MAX)).next() {
            Some(&(_, start)) => start,
            None => self.grow(size)?,
        };
        let chunk = self.chunks.get_mut(&start).expect("a vacant chunk");
        let slot = chunk.taken.trailing_ones() as usize;
        let limit = start + slot * slot_size(size);

        let lacks_guard = chunk.guarded & (1 << slot) == 0;
        let is_deferred = lacks_guard && may_defer_guard && chunk.mapping.takes_guard_regions();
        if lacks_guard && !is_deferred {
            let guard = limit..limit + guard_size();
            // SAFETY: the slot is in this mapping, and has never been run on.
            if let Err(error) = unsafe { chunk.mapping.install_guard(guard) } {
                self.release(size, limit, false);
                return Err(error);
            }
            chunk.guarded |= 1 << slot;
        }
        chunk.taken |= 1 << slot;
        if chunk.taken.count_ones() as usize == chunk.slots {
            self.vacant.remove(&(size, start));
        }

        let bottom = ptr::with_exposed_provenance_mut(limit);
        let stagger = slot % STAGGER_LINES * 64;
        Ok(Stack {
            base: StackPointer::new(limit + slot_size(size) - stagger).expect("inside a mapping"),
            stagger: stagger as u16,
            size_in_kib: (size >> 10).try_into().expect("at most `MAX_SIZE`"),
            usage: if is_deferred {
                Usage::Unguarded
            } else {
                Usage::Untouched
            },
            _valgrind: ValgrindStackRegistration::new(bottom, slot_size(size)),
        })
    }

    /// Maps a chunk, and returns its address.
    fn grow(&mut self, size: usize) -> io::Result<usize> {
        let slots = slots_in_chunk(size, self.chunks.len());
        let mapping = Mapping::new(slots * slot_size(size))?;
        let start = mapping.start();
        let chunk = Chunk {
            mapping,
            slots,
            taken: 0,
            guarded: 0,
        };
        self.chunks.insert(start, chunk);
        self.vacant.insert((size, start));
        Ok(start)
    }

    /// The chunk of the slot that starts at `limit`, after its address.
    fn holder(&mut self, limit: usize) -> (usize, &mut Chunk) {
        let holder = self.chunks.range_mut(..=limit).next_back();
        let (&start, chunk) = holder.expect("a stack lies in a chunk");
        (start, chunk)
    }

    /// Frees the slot that starts at `limit`. Returns its chunk if that is now empty.
    fn release(&mut self, size: usize, limit: usize, is_guarded: bool) -> Option<Chunk> {
        let (start, chunk) = self.holder(limit);
        let slot = (limit - start) / slot_size(size);
        chunk.taken &= !(1 << slot);
        chunk.guarded |= u64::from(is_guarded) << slot;
        if chunk.taken == 0 {
            self.vacant.remove(&(size, start));
            self.chunks.remove(&start)
        } else {
            self.vacant.insert((size, start));
            None
        }
    }
}
