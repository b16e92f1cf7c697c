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

use super::header::Header;

const WORD: usize = size_of::<usize>();
const HEADER: usize = size_of::<Header>();

macro_rules! max {
    ($a:expr, $b:expr) => {
        if $a > $b { $a } else { $b }
    };
}

macro_rules! round_up {
    ($size:expr, $align:expr) => {
        ($size + ($align - 1)) & !($align - 1)
    };
}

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

/// The size and alignment of a type.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) size: usize,
    pub(super) align: usize,
}

impl Plan {
    /// Lays out arguments `A` and a result `T` with a closure that holds `self` and a state machine.
    ///
    /// rustc interprets this for each coroutine, and is slow at calls, so it makes none. A size that
    /// overflows is a compile error.
    pub(super) const fn new<A, T>(
        closure: Shape,
        machine: Shape,
        wanted_align: usize,
        guaranteed_align: usize,
    ) -> Self {
        assert!(
            guaranteed_align > 0 && guaranteed_align & (guaranteed_align - 1) == 0,
            "`FrameAllocator::GUARANTEED_ALIGN` must be a power of two"
        );
        assert!(
            wanted_align > 0 && wanted_align & (wanted_align - 1) == 0,
            "`align` must be a power of two"
        );
        let by_value = const { travels_by_value::<A>() };
        let (arguments, result) = const { (size_of::<A>(), size_of::<T>()) };
        let staged = if by_value {
            closure.size
        } else {
            round_up!(closure.size + arguments, const { align_of::<A>() })
        };
        let storage_align = max!(
            max!(closure.align, machine.align),
            const { align_of::<([A; 0], [T; 0], Header)>() }
        );
        let header = round_up!(max!(staged, max!(machine.size, result)), storage_align);
        let align = max!(storage_align, wanted_align);

        let mut size = header + HEADER;
        if by_value {
            size += round_up!(arguments, WORD);
        }
        let padding = max!(align, guaranteed_align) - guaranteed_align;
        let raw_pointer = if padding > 0 { Some(size) } else { None };
        if padding > 0 {
            size += WORD;
        }
        let raw_size = size + padding;
        assert!(
            raw_size <= isize::MAX as usize - (guaranteed_align - 1),
            "the size of a frame overflows"
        );

        Self {
            layout: FrameLayout {
                size,
                align,
                raw_size,
            },
            header,
            raw_pointer,
            arguments: if by_value {
                HEADER as isize
            } else {
                -(staged as isize)
            },
            closure: -(closure.size as isize),
            machine: -(machine.size as isize),
            result: -(result as isize),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Plan, Shape};

    const BYTE: Shape = Shape { size: 1, align: 1 };

    #[test]
    #[should_panic(expected = "the size of a frame overflows")]
    fn a_size_that_overflows_is_refused() {
        Plan::new::<(), ()>(BYTE, BYTE, 1 << (usize::BITS - 1), 16);
    }

    #[test]
    #[should_panic(expected = "must be a power of two")]
    fn a_guarantee_that_is_no_power_of_two_is_refused() {
        Plan::new::<(), ()>(BYTE, BYTE, 1, 24);
    }
}
