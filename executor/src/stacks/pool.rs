//! Finished stacks, kept for reuse.
//!
//! Each thread has a small cache of stacks as they were left. Half a cache at a time goes to, or
//! comes from, a shared reserve, so a spawn seldom takes a lock. A stack in the reserve keeps only
//! its top pages, and one that does not fit there is freed: that is how a burst's memory returns.

use std::cell::RefCell;
// The reserve is a static, which loom's mutex cannot be; nothing is pooled under loom.
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use super::{MIN_SIZE, POOLED, Stack};

/// Larger stacks are not worth their idle memory, apart from a few spare ones until [`trim`].
pub(crate) const LARGEST_POOLED: usize = 4 << 20;
const LARGE_SPARES: usize = 2;
const CLASSES: usize = (LARGEST_POOLED / MIN_SIZE).ilog2() as usize + 1;
/// A thread caches this many stacks of each size, unless they exceed `CACHE_BYTES`.
const CACHE_STACKS: usize = 32;
const CACHE_BYTES: usize = 2 * LARGEST_POOLED;
/// The reserve holds as many stacks as this many caches.
const RESERVE_CACHES: usize = 32;

/// For each size, its stacks, with the most recently used last.
type Bins = [Vec<Stack>; CLASSES];

static RESERVE: Mutex<Bins> = Mutex::new([const { Vec::new() }; CLASSES]);

struct Cache {
    bins: Bins,
    large_spares: Vec<Stack>,
}

crate::thread_local! {
    static CACHE: RefCell<Cache> = const {
        RefCell::new(Cache { bins: [const { Vec::new() }; CLASSES], large_spares: Vec::new() })
    };
}

/// A stack of `size` bytes, which is a power of two.
#[inline]
pub(crate) fn take(size: usize) -> io::Result<Stack> {
    let cached = with_bin(size, |bin| bin.pop().or_else(|| refill(bin, size)));
    cached.flatten().map_or_else(|| Stack::new(size), Ok)
}

/// Swaps an unused stack for the one that this thread used last, which its processor has cached.
///
/// A spawn must take a stack, to report failure, but green threads that finish without suspending
/// can all run on the same one.
#[inline]
pub(crate) fn swap_for_warmest(stack: &mut Stack) {
    with_bin(stack.size(), |bin| {
        if let Some(warmest) = bin.last_mut() {
            mem::swap(stack, warmest);
        }
    });
}

/// Takes back a stack on which nothing is live.
#[inline]
pub(crate) fn put(stack: Stack) {
    let size = stack.size();
    with_bin(size, |bin| {
        if bin.len() == cache_capacity(size) {
            spill(bin, bin.len() / 2);
        }
        bin.push(stack);
    });
}

/// A stack of at least `size` bytes, for the length of one call.
pub(super) fn take_spare(size: usize) -> io::Result<Stack> {
    if size <= LARGEST_POOLED {
        return take(size.next_power_of_two());
    }
    let cached = with_cache(|cache| cache.large_spares.pop()).flatten();
    match cached.filter(|stack| stack.size() >= size) {
        Some(stack) => Ok(stack),
        None => Stack::new(size.min(Stack::MAX_SIZE).next_multiple_of(1 << 20)),
    }
}

pub(super) fn put_spare(stack: Stack) {
    if stack.size() <= LARGEST_POOLED {
        return put(stack);
    }
    with_cache(|cache| {
        if cache.large_spares.len() < LARGE_SPARES {
            cache.large_spares.push(stack);
        }
    });
}

/// Frees this thread's large spare stacks.
pub(crate) fn trim() {
    with_cache(|cache| cache.large_spares.clear());
}

#[inline]
fn with_cache<R>(f: impl FnOnce(&mut Cache) -> R) -> Option<R> {
    POOLED.then(|| CACHE.try_with(|cache| f(&mut cache.borrow_mut())).ok())?
}

/// Calls `f` with this thread's stacks of `size`, if it pools any.
#[inline]
fn with_bin<R>(size: usize, f: impl FnOnce(&mut Vec<Stack>) -> R) -> Option<R> {
    (size <= LARGEST_POOLED).then(|| with_cache(|cache| f(&mut cache.bins[bin_index(size)])))?
}

#[inline]
fn bin_index(size: usize) -> usize {
    (size.trailing_zeros() - MIN_SIZE.trailing_zeros()) as usize
}

#[inline]
fn cache_capacity(size: usize) -> usize {
    CACHE_STACKS.min(CACHE_BYTES >> size.trailing_zeros())
}

fn reserve() -> MutexGuard<'static, Bins> {
    RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Half fills an empty bin, and takes one stack from it.
#[cold]
fn refill(bin: &mut Vec<Stack>, size: usize) -> Option<Stack> {
    let batch = cache_capacity(size) / 2;
    {
        let reserved = &mut reserve()[bin_index(size)];
        bin.extend(reserved.drain(reserved.len().saturating_sub(batch)..));
    }
    if bin.is_empty() {
        bin.extend(Stack::batch(size).take(batch));
    }
    bin.pop()
}

/// Moves the oldest `count` stacks of a bin to the reserve, and frees those that do not fit.
#[cold]
fn spill(bin: &mut Vec<Stack>, count: usize) {
    let Some(size) = bin.first().map(Stack::size) else {
        return;
    };
    bin[..count].iter_mut().for_each(Stack::trim);
    // Declared first, so that what is left in it is freed after the lock is released.
    let mut oldest = bin.drain(..count);
    let reserved = &mut reserve()[bin_index(size)];
    let room = RESERVE_CACHES * cache_capacity(size) - reserved.len();
    reserved.extend(oldest.by_ref().take(room));
}

impl Drop for Cache {
    fn drop(&mut self) {
        for bin in &mut self.bins {
            spill(bin, bin.len());
        }
    }
}
