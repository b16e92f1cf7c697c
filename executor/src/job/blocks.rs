//! Memory for the pages of a burst, which goes back to the system one block at a time.
//!
//! A general allocator keeps the holes between surviving blocks resident. So these blocks are whole
//! pages of the system's, carved from mappings of their own, and a hole is discarded.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;

pub(super) use self::system::whole_pages;

/// About how much is mapped at once.
const CHUNK_BYTES: usize = 256 << 10;
/// How much freed memory may wait to be discarded.
const FREED_BYTES: usize = 2 * CHUNK_BYTES;
/// Chunks in which nothing survives stay as they are, up to this much. Mapping them again would add
/// half to the cost of each spawn in the next burst.
const SPARE_BYTES: usize = 8 << 20;

/// Owns some whole pages of a chunk. The [`Blocks`] that it is from must outlive it.
pub(super) struct Block {
    pub(super) start: NonNull<u8>,
    pub(super) size: usize,
}

// SAFETY: it is plain memory with one owner.
unsafe impl Send for Block {}

/// A mapping that is divided into blocks of one size.
struct Chunk {
    mapping: Block,
    /// One bit for each block that is handed out, or waits to be discarded.
    taken: u64,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: a chunk goes when none of it is taken, or with its `Blocks`.
        unsafe { system::unmap(&self.mapping) }
    }
}

fn blocks_in_chunk(size: usize) -> usize {
    (CHUNK_BYTES / size).clamp(1, u64::BITS as usize)
}

#[derive(Default)]
pub(super) struct Blocks {
    /// Every chunk, by its address.
    chunks: BTreeMap<usize, Chunk>,
    /// The block size and address of each chunk that has room. Filling the lowest first lets the
    /// others empty.
    vacant: BTreeSet<(usize, usize)>,
    /// Still resident. Neighbours among these are discarded in one system call.
    freed: Vec<Block>,
    freed_bytes: usize,
    /// The size of the chunks of which nothing is taken.
    spare_bytes: usize,
    /// The size of the blocks that are handed out.
    lent_bytes: usize,
    is_closed: bool,
}

impl Blocks {
    /// A block of `size` bytes, which is from [`whole_pages`], unless the system refuses.
    pub(super) fn take(&mut self, size: usize) -> Option<Block> {
        if let Some(index) = self.freed.iter().rposition(|block| block.size == size) {
            self.freed_bytes -= size;
            self.lent_bytes += size;
            return Some(self.freed.swap_remove(index));
        }
        let address = match self.vacant.range((size, 0)..=(size, usize::MAX)).next() {
            Some(&(_, address)) => address,
            None => self.grow(size)?,
        };
        let chunk = self.chunks.get_mut(&address).expect("a vacant chunk");
        if chunk.taken == 0 {
            self.spare_bytes -= chunk.mapping.size;
        }
        let index = chunk.taken.trailing_ones() as usize;
        chunk.taken |= 1 << index;
        if chunk.taken.count_ones() as usize == blocks_in_chunk(size) {
            self.vacant.remove(&(size, address));
        }
        self.lent_bytes += size;
        // SAFETY: the chunk had room, so its first clear bit stands for one of its blocks.
        let start = unsafe { chunk.mapping.start.add(index * size) };
        Some(Block { start, size })
    }

    /// # Safety
    ///
    /// The block is from `self`, and nothing in it is used again.
    pub(super) unsafe fn put(&mut self, block: Block) {
        let latest = block.address();
        self.lent_bytes -= block.size;
        self.freed_bytes += block.size;
        self.freed.push(block);
        if self.is_closed && self.freed_bytes > self.lent_bytes {
            self.discard_freed(None);
        } else if self.freed_bytes > FREED_BYTES {
            self.discard_freed(Some(latest));
        }
    }

    /// For when no block may ever be taken again, while one that is out may stay so for ever. Until
    /// `open`, no chunk is spare, and no more waits to be discarded than is handed out.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.discard_freed(None);
        self.chunks.retain(|_, chunk| chunk.taken != 0);
        (self.vacant).retain(|(_, address)| self.chunks.contains_key(address));
        self.spare_bytes = 0;
    }

    pub(super) fn open(&mut self) {
        self.is_closed = false;
    }

    fn grow(&mut self, size: usize) -> Option<usize> {
        let mapping = system::map(blocks_in_chunk(size) * size)?;
        let address = mapping.address();
        self.spare_bytes += mapping.size;
        self.chunks.insert(address, Chunk { mapping, taken: 0 });
        self.vacant.insert((size, address));
        Some(address)
    }

    /// The blocks in the chunk of the address `latest` wait on, since that may be about to empty.
    fn discard_freed(&mut self, latest: Option<usize>) {
        self.freed_bytes = 0;
        let mut rest = std::mem::take(&mut self.freed);
        rest.sort_unstable_by_key(Block::address);
        while let Some(last) = rest.last() {
            let size = last.size;
            let holder = self.chunks.range_mut(..=last.address()).next_back();
            let (&address, chunk) = holder.expect("a block lies in a chunk");
            let own = rest.drain(rest.partition_point(|block| block.address() < address)..);
            if latest.is_some_and(|it| (address..chunk.mapping.end()).contains(&it)) {
                self.freed_bytes = own.len() * size;
                self.freed.extend(own);
                continue;
            }
            let own = own.as_slice();
            for block in own {
                chunk.taken &= !(1 << ((block.address() - address) / size));
            }
            self.vacant.insert((size, address));
            if chunk.taken != 0 {
                for run in own.chunk_by(|low, high| low.end() == high.address()) {
                    // SAFETY: these blocks adjoin, and `put` was promised that they hold nothing.
                    unsafe { system::discard(run[0].start, run.len() * size) };
                }
            } else if !self.is_closed && self.spare_bytes + chunk.mapping.size <= SPARE_BYTES {
                self.spare_bytes += chunk.mapping.size;
            } else {
                self.vacant.remove(&(size, address));
                self.chunks.remove(&address);
            }
        }
    }
}

impl Block {
    fn address(&self) -> usize {
        self.start.addr().get()
    }

    fn end(&self) -> usize {
        self.address() + self.size
    }
}

#[cfg(all(target_os = "linux", not(any(dunlin_loom, miri))))]
mod system {
    use std::ptr::{NonNull, null_mut};

    use super::Block;

    /// Rounds `bytes` up to whole pages, or is `None` on a system that has no blocks.
    pub(in crate::job) fn whole_pages(bytes: usize) -> Option<usize> {
        // SAFETY: it has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        bytes.checked_next_multiple_of(page.try_into().ok()?)
    }

    pub(super) fn map(size: usize) -> Option<Block> {
        const MADV_POPULATE_WRITE: libc::c_int = 23;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses addresses that nothing else uses.
        let start = unsafe { libc::mmap(null_mut(), size, access, flags, -1, 0) };
        let start = NonNull::new(start).filter(|it| it.as_ptr() != libc::MAP_FAILED)?;
        // SAFETY: neither advice changes any contents.
        let advise = |advice| unsafe { libc::madvise(start.as_ptr(), size, advice) };
        // Huge pages would fill the holes again. This comes first: a chunk that has memory already
        // cannot merge with its neighbour, and so would count against `vm.max_map_count`.
        advise(libc::MADV_NOHUGEPAGE);
        // All of it is about to be written, and one call costs far less than a fault for each page.
        // Linux before 5.14 refuses, and takes the faults.
        advise(MADV_POPULATE_WRITE);
        let start = start.cast();
        Some(Block { start, size })
    }

    /// # Safety
    ///
    /// It is from `map`, and nothing in it is used again.
    pub(super) unsafe fn unmap(mapping: &Block) {
        // SAFETY: by the contract. At its limit on mappings, the kernel refuses to split one.
        unsafe {
            if libc::munmap(mapping.start.as_ptr().cast(), mapping.size) != 0 {
                discard(mapping.start, mapping.size);
            }
        }
    }

    /// # Safety
    ///
    /// These are whole pages from `map`, and hold nothing.
    pub(super) unsafe fn discard(start: NonNull<u8>, size: usize) {
        // SAFETY: by the contract. A failure only leaves the memory resident.
        unsafe { libc::madvise(start.as_ptr().cast(), size, libc::MADV_DONTNEED) };
    }
}

#[cfg(not(all(target_os = "linux", not(any(dunlin_loom, miri)))))]
mod system {
    use super::{Block, NonNull};

    pub(in crate::job) fn whole_pages(_: usize) -> Option<usize> {
        None
    }

    pub(super) fn map(_: usize) -> Option<Block> {
        None
    }

    pub(super) unsafe fn unmap(_: &Block) {}

    pub(super) unsafe fn discard(_: NonNull<u8>, _: usize) {}
}

#[cfg(all(test, target_os = "linux", not(any(dunlin_loom, miri))))]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_their_contents_while_their_neighbours_come_and_go() {
        let (mut blocks, mut held) = (Blocks::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        let sizes = [1, 10_000, 300_000].map(|bytes| whole_pages(bytes).unwrap());
        let ends =
            |block: &Block| [0, block.size - 8].map(|at| block.start.as_ptr().wrapping_add(at));
        for wanted in [900, 20, 600, 300, 900, 0] {
            while held.len() < wanted {
                let size = sizes[[0, 0, 0, 0, 0, 1, 1, 2][random.usize(..8)]];
                let (block, mark) = (blocks.take(size).unwrap(), random.u64(1..));
                assert_eq!(block.size, size);
                for end in ends(&block) {
                    // SAFETY: it is inside a block that this test holds.
                    unsafe { end.cast::<u64>().write(mark) };
                }
                held.push((block, mark));
            }
            while held.len() > wanted {
                let (block, mark) = held.swap_remove(random.usize(..held.len()));
                // SAFETY: as above, and the block is from `blocks`.
                unsafe {
                    assert_eq!(ends(&block).map(|end| end.cast::<u64>().read()), [mark; 2]);
                    blocks.put(block);
                }
            }
        }
        blocks.discard_freed(None);
        assert!(blocks.chunks.values().all(|chunk| chunk.taken == 0));
        let mapped = blocks.chunks.values().map(|chunk| chunk.mapping.size);
        assert_eq!(mapped.sum::<usize>(), blocks.spare_bytes);
        assert!(blocks.spare_bytes <= SPARE_BYTES);

        let last = blocks.take(sizes[0]).unwrap();
        blocks.close();
        assert_eq!(blocks.chunks.len(), 1);
        // SAFETY: the block is from `blocks`.
        unsafe { blocks.put(last) };
        assert!(blocks.chunks.is_empty() && blocks.vacant.is_empty());
    }
}
