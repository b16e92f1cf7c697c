//! The schedulable unit: a cell that holds work, then its outcome.
//!
//! ```text
//! 0       8        12      16      24       32   40       48           64
//! | state | offset | route | stamp | vtable | id | origin | join waker | work, later the outcome |
//! '----------- Slot ---------------'
//! '----------- Header ---------------------------------------------------'
//! ```
//!
//! Cells are slots in pages, and a heap can list its pages. That is how [`Heaps`] finds every
//! task, with no registry on the spawn path.
//!
//! | Files | Their job |
//! |---|---|
//! | `cell`, `state`, `run`, `running` | The cell, its state word, and one poll of it |
//! | `carrier` | A cell that a task of tokio's polls |
//! | `reference`, `join`, `error` | Wakers, and the handles that await or abort it |
//! | `route`, `priority`, `id`, `origin`, `request`, `stamp`, `backtrace` | Where it may run, and what reports say of it |
//! | `page`, `blocks`, `heap`, `heaps`, `host` | Its memory, and whom it belongs to |
//!
//! # Who may touch what
//!
//! The flags are those of `state`.
//!
//! 1. A slot stays occupied while it has a hold: `ALIVE`, `HANDLE`, `JOIN_WAKER` or a counted
//!    reference. Whoever gives up the last hold vacates it.
//! 2. There is at most one [`Job`] for a cell. It belongs to whoever set `BUSY`, and only it may
//!    touch the work, write the route or the stamp, or clear `ALIVE`.
//! 3. Once `ALIVE` is clear, the outcome and the vtable belong to the [`JoinHandle`]. If the handle
//!    went first, the job drops the outcome before it clears `ALIVE`.
//! 4. The join waker belongs to the handle while `JOIN_WAKER` is clear. If that flag is set when
//!    `ALIVE` clears, the waker passes to the job.
//! 5. The id and the origin never change while the slot is occupied. A request has its own lock.
//! 6. The `Slot` stays valid while it is vacant, for as long as its page exists.
//! 7. Once `CARRIED` is set, the stamp's place holds a handle through which any hold may abort.
//!    Whoever vacates the slot drops it.

mod backtrace;
mod blocks;
mod carrier;
mod cell;
mod error;
mod heap;
mod heaps;
mod host;
mod id;
mod join;
mod origin;
mod page;
mod priority;
mod reference;
mod request;
mod route;
mod run;
mod running;
mod stamp;
mod state;

use std::pin::Pin;
use std::task::{Context, Poll};

pub(crate) use self::backtrace::{note_stack, noting_awaits};
pub(crate) use carrier::Carrier;
pub(crate) use cell::ReservedSlot;
pub use error::JoinError;
pub(crate) use error::{Payload, message_of};
pub(crate) use heap::{Allocator, Reservation, Shape};
pub(crate) use heaps::{Heaps, Polled};
pub(crate) use host::{Host, PanicHook, Schedule};
pub use id::Id;
pub use join::{AbortHandle, JoinHandle};
pub(crate) use origin::{Origin, write_pattern};
pub use priority::Priority;
pub(crate) use reference::{FoundJob, JobRef};
pub(crate) use request::{Request, RequestSlot};
pub(crate) use route::{Place, Route};
pub(crate) use run::{Job, Ran, ignore_panic};
pub(crate) use running::LentJob;
pub(crate) use running::{Running, current_id, drop_as};
pub(crate) use stamp::Stamp;
#[cfg(feature = "timeline")]
pub(crate) use stamp::Wake;
pub(crate) use state::Interest;

/// What a cell can hold.
pub(crate) trait Work: Send + 'static {
    type Output: 'static;

    const KIND: Kind;
    /// What it begins with.
    const ROUTE: Route = Route::new(Self::KIND);

    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output>;

    /// Takes the place of `resume` after an abort or a shutdown, at each wake until it is ready.
    /// Work that is refused must be ready at once. `None` tells the joiner "cancelled".
    fn cancel(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Output>> {
        Poll::Ready(None)
    }

    /// Follows a poll for a dump that was pending. It must not unwind.
    fn show_stack(self: Pin<&mut Self>) {}
}

/// How work is scheduled and shut down. A `Route` has no room for another, so a new sort of work is
/// one of these, with a flag of its own there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Runs once, on a thread that may block, and is never scheduled.
    Blocking = 0,
    Task,
    Green,
}

/// Which spawn a green thread is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GreenKind {
    Pinned,
    Migrating,
    Isolated,
}

/// Whether work is boxed before it is spawned. An unoptimised build copies it to the stack at each
/// call on the way to its cell. The box takes the place of the page that the cell would have had to itself.
pub(crate) const fn is_bulky<W>() -> bool {
    size_of::<W>() > heap::LARGEST
}

pin_project_lite::pin_project! {
    /// A future as work.
    pub(crate) struct Task<F> {
        #[pin]
        pub(crate) future: F,
    }
}

impl<F> Work for Task<F>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    type Output = F::Output;

    const KIND: Kind = Kind::Task;

    #[inline]
    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().future.poll(cx)
    }
}

/// A function that blocks, as work.
pub(crate) struct Function<F>(pub(crate) Option<F>);

impl<F> Unpin for Function<F> {}

impl<F: FnOnce() -> R + Send + 'static, R: Send + 'static> Work for Function<F> {
    type Output = R;

    const KIND: Kind = Kind::Blocking;

    fn resume(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<R> {
        Poll::Ready(self.0.take().expect("blocking work runs once")())
    }
}
