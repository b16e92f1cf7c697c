//! Where each part of a frame lies. All of it is worked out at compile time.
//!
//! ```text
//! block     as_ptr()                      handle
//! v         v                             v
//! +---------+-----------------------------+--------+-----------------+-------------+
//! | padding |  staged: large args, `self` | header | small arguments | raw pointer |
//! |         | running: the state machine  |        |                 |             |
//! |         | finished: the result        |        |                 |             |
//! +---------+-----------------------------+--------+-----------------+-------------+
//!           |<------------------------------ size() ----------------------------->|
//! ```
//!
//! The three stages share one storage, so nothing large is stored twice. The header follows the
//! storage, since ahead of page-aligned contents it would cost a page. Each stage ends where the
//! header begins, so its type alone says where it starts. Only a frame that is more aligned than its
//! allocator's blocks has the padding and the raw pointer.

use std::alloc::Layout;

use super::header::Header;

/// The size and alignment of a frame, from [`Frame::layout`](super::Frame::layout).
///
/// ```
/// #[dunlin::coroutine]
/// async fn checksum(packet: [u8; 1500]) -> u8 {
///     packet.iter().fold(0, |sum, byte| sum ^ byte)
/// }
///
/// let layout = checksum([0; 1500]).layout();
/// assert!((1500..1600).contains(&layout.size()));
/// assert_eq!(layout.raw_size(), layout.size());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameLayout {
    size: usize,
    align: usize,
    raw_size: usize,
}

impl FrameLayout {
    /// The bytes that the frame occupies from [`as_ptr`](super::Frame::as_ptr) on, bookkeeping
    /// included. It is not rounded up to the alignment.
    #[inline]
    pub const fn size(&self) -> usize {
        self.size
    }

    /// The strictest of the contents' alignments and the `align` option.
    #[inline]
    pub const fn align(&self) -> usize {
        self.align
    }

    /// The bytes that were asked of the allocator: `size`, plus `align - GUARANTEED_ALIGN` if the
    /// frame needs more alignment than the allocator guarantees.
    #[inline]
    pub const fn raw_size(&self) -> usize {
        self.raw_size
    }
}

/// The one rule that picks the route of arguments and of results.
///
/// What is small travels by value: arguments get a slot of their own, and a result goes straight to
/// the poller. What is large or over-aligned is put in the frame's storage instead.
pub(super) const fn travels_by_value<T>() -> bool {
    size_of::<T>() <= size_of::<ByValue>() && align_of::<T>() <= align_of::<ByValue>()
}

/// Room for whatever travels by value.
pub(super) type ByValue = [usize; 4];

/// The layout of one coroutine's frames.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) layout: FrameLayout,
    /// The offset of the header from the start, which is also the size of the storage.
    pub(super) header: usize,
    /// Its offset from the start.
    pub(super) raw_pointer: Option<usize>,
    // The rest are offsets from the header.
    pub(super) arguments: isize,
    pub(super) closure: isize,
    pub(super) machine: isize,
    pub(super) result: isize,
}

impl Plan {
    /// Lays out arguments `A`, a closure `G` that holds `self`, a state machine `F` and a result `T`.
    pub(super) const fn new<A, G, F, T>(wanted_align: usize, guaranteed_align: usize) -> Self {
        assert!(
            guaranteed_align.is_power_of_two(),
            "`FrameAllocator::GUARANTEED_ALIGN` must be a power of two"
        );
        assert!(
            wanted_align.is_power_of_two(),
            "`align` must be a power of two"
        );
        let by_value = travels_by_value::<A>();
        let staged = if by_value {
            size_of::<G>()
        } else {
            fit(size_of::<G>() + size_of::<A>(), align_of::<A>()).size()
        };
        let storage = fit(
            max(staged, max(size_of::<F>(), size_of::<T>())),
            max(
                max(align_of::<F>(), align_of::<G>()),
                align_of::<([A; 0], [T; 0], Header)>(),
            ),
        );
        let header = storage.size();
        let align = max(storage.align(), wanted_align);

        let mut size = header + size_of::<Header>();
        if by_value {
            size += size_of::<A>().next_multiple_of(align_of::<usize>());
        }
        let padding = align.saturating_sub(guaranteed_align);
        let raw_pointer = if padding > 0 { Some(size) } else { None };
        if padding > 0 {
            size += size_of::<usize>();
        }
        let raw_size = size.saturating_add(padding);
        fit(raw_size, guaranteed_align);

        Self {
            layout: FrameLayout {
                size,
                align,
                raw_size,
            },
            header,
            raw_pointer,
            arguments: match by_value {
                true => size_of::<Header>() as isize,
                false => -(staged as isize),
            },
            closure: -(size_of::<G>() as isize),
            machine: -(size_of::<F>() as isize),
            result: -(size_of::<T>() as isize),
        }
    }
}

/// Rounds `size` up to `align`, or refuses to compile.
const fn fit(size: usize, align: usize) -> Layout {
    match Layout::from_size_align(size, align) {
        Ok(layout) => layout.pad_to_align(),
        Err(_) => panic!("the size of a frame overflows"),
    }
}

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::Plan;

    #[test]
    #[should_panic(expected = "the size of a frame overflows")]
    fn a_size_that_overflows_is_refused() {
        Plan::new::<(), (), u8, ()>(1 << (usize::BITS - 1), 16);
    }

    #[test]
    #[should_panic(expected = "must be a power of two")]
    fn a_guarantee_that_is_no_power_of_two_is_refused() {
        Plan::new::<(), (), u8, ()>(1, 24);
    }
}
