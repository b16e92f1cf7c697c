//! A child's future, and later its outcome, in a place that its scope can empty at any time.
//!
//! An ordinary task's future is dropped only by its job, which may be deep in a queue that nobody is
//! serving. So a child's lies behind its cell, under a state of its own, and the job only polls it.
//!
//! # Who may touch what
//!
//! 1. The job has the future while it has `POLLING` set, which it cannot set after `DOOMED`.
//! 2. Otherwise a content belongs to whoever clears its flag. Only a thread that has set `DOOMED`
//!    clears `FUTURE` in that way.
//! 3. The scope does not end while `POLLING` is set. So the job may use the scope then, and only then.
//! 4. The trailer lasts as long as any hold on the cell.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, forget};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};

use scopeguard::{ScopeGuard, guard};
use tracing::Span;

use super::in_child;
use super::shared::Shared;
use crate::job::{
    JobRef, JoinError, JoinHandle, Kind, Origin, Payload, Reservation, ReservedSlot, Shape, Work,
    drop_as, ignore_panic,
};
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, UnsafeCell};

// What the trailer holds. At most one is set.
const FUTURE: u32 = 1 << 0;
const OUTPUT: u32 = 1 << 1;
const PANIC: u32 = 1 << 2;
const CONTENTS: u32 = FUTURE | OUTPUT | PANIC;
const POLLING: u32 = 1 << 3;
/// The handle may yet take the outcome.
const HANDLE: u32 = 1 << 4;
/// The scope is to be notified when the future has gone.
const WATCHED: u32 = 1 << 5;
/// No poll may begin, and the scope is to be notified when the one in progress is over.
const DOOMED: u32 = 1 << 6;
/// The program has asked for a cancellation. Any other comes from a shutdown.
const ABORTED: u32 = 1 << 7;
/// It is to report its end to the scope.
const REPORTS: u32 = 1 << 8;

#[repr(C)]
struct Trailer<F: Future> {
    head: Head,
    stage: UnsafeCell<Stage<F>>,
}

union Stage<F: Future> {
    future: ManuallyDrop<F>,
    output: ManuallyDrop<F::Output>,
}

struct Head {
    state: AtomicU32,
    vtable: &'static Vtable,
    /// Part of the future.
    span: UnsafeCell<Option<Box<Span>>>,
    panic: UnsafeCell<Option<Box<Panic>>>,
}

/// A panic that waits for the handle, and where it goes if that is dropped.
pub(super) struct Panic {
    pub(super) error: JoinError,
    pub(super) scope: Arc<Shared>,
}

/// Each needs the content that it names, and all but a pending `poll` use that up, even if they panic.
struct Vtable {
    /// When ready, the output has replaced the future.
    poll: unsafe fn(HeadPtr, &mut Context<'_>) -> Poll<()>,
    drop_future: unsafe fn(HeadPtr),
    drop_output: unsafe fn(HeadPtr),
    take_output: unsafe fn(HeadPtr, *mut ()),
}

#[expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each has the contract of `Vtable`, and the vtable is that of a `Trailer<F>`"
)]
impl<F: Future> Trailer<F> {
    const VTABLE: &'static Vtable = &Vtable {
        poll: |head, cx| unsafe { Self::with_stage(head, |stage| Self::poll(stage, cx)) },
        drop_future: |head| unsafe {
            Self::with_stage(head, |stage| ManuallyDrop::drop(&mut (*stage).future));
        },
        drop_output: |head| unsafe {
            Self::with_stage(head, |stage| ManuallyDrop::drop(&mut (*stage).output));
        },
        take_output: |head, target| unsafe {
            let output = Self::with_stage(head, |stage| ManuallyDrop::take(&mut (*stage).output));
            target.cast::<F::Output>().write(output);
        },
    };

    #[inline(always)]
    unsafe fn with_stage<R>(head: HeadPtr, access: impl FnOnce(*mut Stage<F>) -> R) -> R {
        unsafe { head.0.cast::<Self>().as_ref() }
            .stage
            .with_mut(access)
    }

    unsafe fn poll(stage: *mut Stage<F>, cx: &mut Context<'_>) -> Poll<()> {
        let drop_future = move || unsafe { ManuallyDrop::drop(&mut (*stage).future) };
        // While a panic still unwinds, so that destructors can tell.
        let on_panic = guard((), |()| ignore_panic(drop_future));
        let poll = unsafe { Pin::new_unchecked(&mut *(*stage).future) }.poll(cx);
        forget(on_panic);
        let output = guard(ready!(poll), |output| ignore_panic(|| drop(output)));
        drop_future();
        let output = ManuallyDrop::new(ScopeGuard::into_inner(output));
        unsafe { (&raw mut (*stage).output).write(output) };
        Poll::Ready(())
    }
}

/// Whoever has one has a hold on the cell too (rule 4).
#[derive(Clone, Copy)]
struct HeadPtr(NonNull<Head>);

// SAFETY: the future and the output are `Send`, and the rules give each to one thread at a time.
unsafe impl Send for HeadPtr {}
// SAFETY: as above.
unsafe impl Sync for HeadPtr {}

impl std::ops::Deref for HeadPtr {
    type Target = Head;

    #[inline]
    fn deref(&self) -> &Head {
        // SAFETY: rule 4.
        unsafe { self.0.as_ref() }
    }
}

impl HeadPtr {
    /// Calls `use_future`, which uses the future up unless it is pending, in the child's span.
    ///
    /// # Safety
    ///
    /// The caller has the future.
    #[inline]
    unsafe fn in_span(self, use_future: impl FnOnce() -> Poll<()>) -> Result<Poll<()>, Payload> {
        // SAFETY: the span goes with the future.
        let span = self.span.with_mut(|span| unsafe { (*span).take() });
        // A subscriber that panics must not leave it unknown whether the future is still there.
        let tell = |event: fn(&tracing::Dispatch, &tracing::Id)| {
            if let Some(span) = &span {
                ignore_panic(|| _ = span.with_subscriber(|(id, to)| event(to, id)));
            }
        };
        tell(tracing::Dispatch::enter);
        let result = catch_unwind(AssertUnwindSafe(use_future));
        tell(tracing::Dispatch::exit);
        match result {
            // SAFETY: the caller still has the future.
            Ok(Poll::Pending) => self.span.with_mut(|place| unsafe { *place = span }),
            _ => ignore_panic(|| drop(span)),
        }
        result
    }

    /// # Safety
    ///
    /// The caller has the future.
    unsafe fn drop_future(self) -> Result<(), Payload> {
        // SAFETY: by the contract.
        let dropped = unsafe {
            self.in_span(|| {
                (self.vtable.drop_future)(self);
                Poll::Ready(())
            })
        };
        dropped.map(drop)
    }

    /// # Safety
    ///
    /// The caller has the output.
    unsafe fn drop_output(self) -> Result<(), Payload> {
        // SAFETY: by the contract.
        catch_unwind(AssertUnwindSafe(|| unsafe {
            (self.vtable.drop_output)(self)
        }))
    }

    /// # Safety
    ///
    /// The caller has the panic, or the future.
    unsafe fn replace_panic(self, panic: Option<Panic>) -> Option<Panic> {
        let panic = panic.map(Box::new);
        // SAFETY: by the contract.
        self.panic
            .with_mut(|place| unsafe { place.replace(panic) })
            .map(|it| *it)
    }
}

/// Starts a child of `scope`. If that takes no more, the future is dropped here.
///
/// # Safety
///
/// What the future borrows lasts until the scope has ended or been closed.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn spawn<F>(scope: &Arc<Shared>, future: F) -> Claim<F::Output>
where
    F: Future<Output: Send> + Send,
{
    let span = Some(Span::current()).filter(|it| !it.is_none());
    let (span, origin) = (span.map(Box::new), Origin::new(None, Location::caller()));
    let (mut own_head, mut refusal) = (None, None);
    let create = |reserve: &dyn Fn(&Shape) -> Reservation, origin| {
        // SAFETY: `reserve` passes the shape on to an allocator.
        let (slot, trailer) = unsafe { ReservedSlot::with_trailer::<Trailer<F>>(reserve) };
        let head = Head {
            state: AtomicU32::new(FUTURE | HANDLE),
            vtable: Trailer::<F>::VTABLE,
            span: UnsafeCell::new(span),
            panic: UnsafeCell::new(None),
        };
        let future = ManuallyDrop::new(future);
        let stage = UnsafeCell::new(Stage { future });
        // SAFETY: the place is ours.
        unsafe { trailer.write(Trailer { head, stage }) };
        let head = *own_head.insert(HeadPtr(trailer.cast()));
        let child = Child {
            head,
            scope: Arc::as_ptr(scope),
        };
        let (job, task, cell) = slot.fill_referenced(child, origin);
        // Before the job starts, it is either listed or doomed.
        refusal = scope.admit(Entry { head, cell }).err();
        (job, task)
    };
    // SAFETY: it returns what filling the slot gave.
    let task = unsafe { scope.spawner.spawn(origin, create) };
    let claim = Claim {
        head: own_head,
        task,
        output: PhantomData,
    };
    if let Some(doomed) = refusal {
        scope.refuse(doomed);
    }
    claim
}

/// The work in a child's cell.
struct Child {
    head: HeadPtr,
    scope: *const Shared,
}

// SAFETY: `Shared` is `Sync`.
unsafe impl Send for Child {}

impl Work for Child {
    type Output = ();

    const KIND: Kind = Kind::Task;

    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.advance(Some(cx))
    }

    fn cancel(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<()>> {
        self.advance(None).map(Some)
    }
}

impl Child {
    /// Polls the future, or with no context drops it.
    fn advance(&self, cx: Option<&mut Context<'_>>) -> Poll<()> {
        let head = self.head;
        let begin = |now| (now & DOOMED == 0).then_some(now | POLLING);
        let Ok(before) = head.state.fetch_update(Relaxed, Relaxed, begin) else {
            return Poll::Ready(());
        };
        // SAFETY: rule 1 gives this the future, and then the output; rule 3 gives it the scope.
        in_child::during(self.scope, || unsafe {
            let ended = match cx {
                Some(cx) => match head.in_span(|| (head.vtable.poll)(head, cx)) {
                    Ok(Poll::Pending) => {
                        self.end_poll(FUTURE);
                        return Poll::Pending;
                    }
                    Ok(Poll::Ready(())) if self.end_poll(OUTPUT) => return Poll::Ready(()),
                    Ok(Poll::Ready(())) => head.drop_output(),
                    Err(panic) => Err(panic),
                },
                None => {
                    // The cell's own state has published the flag.
                    if before & ABORTED == 0 {
                        (*self.scope).note_shutdown();
                    }
                    head.drop_future()
                }
            };
            if let Err(payload) = ended {
                let error = JoinError::new(crate::task::id(), Some(payload));
                let scope = self.scope();
                head.replace_panic(Some(Panic { error, scope }));
                if self.end_poll(PANIC) {
                    return Poll::Ready(());
                }
                head.replace_panic(None).into_iter().for_each(Panic::report);
            }
            self.end_poll(0);
            Poll::Ready(())
        })
    }

    /// Clears `POLLING`, and leaves `content`. It fails for an outcome that has no handle to wait for.
    ///
    /// # Safety
    ///
    /// The caller has set `POLLING`, and the trailer holds that content.
    #[inline]
    unsafe fn end_poll(&self, content: u32) -> bool {
        let wanted_by = if content == FUTURE {
            DOOMED
        } else {
            DOOMED | WATCHED | REPORTS
        };
        let mut watcher = None;
        let ended = self.head.state.fetch_update(Release, Relaxed, |now| {
            if now & wanted_by != 0 {
                // SAFETY: `POLLING` is still set.
                watcher = Some(unsafe { self.scope() });
            }
            let is_wanted = content & (OUTPUT | PANIC) == 0 || now & HANDLE != 0;
            is_wanted.then_some(now & !(FUTURE | POLLING) | content)
        });
        if let (Some(scope), Ok(before)) = (watcher, ended) {
            if before & REPORTS != 0 && content != FUTURE {
                scope.report_end();
            }
            if before & (DOOMED | WATCHED) != 0 {
                scope.notify();
            }
        }
        ended.is_ok()
    }

    /// # Safety
    ///
    /// The caller has set `POLLING`.
    unsafe fn scope(&self) -> Arc<Shared> {
        // SAFETY: by rule 3 the `Arc` that the pointer came from has a count left.
        unsafe {
            Arc::increment_strong_count(self.scope);
            Arc::from_raw(self.scope)
        }
    }
}

impl Panic {
    fn report(self) {
        self.scope.fail(self.error);
    }
}

/// A scope's reference to a child.
pub(super) struct Entry {
    head: HeadPtr,
    cell: JobRef,
}

impl Entry {
    /// If the future has gone, this also orders all that it did before the caller.
    pub(super) fn is_empty(&self) -> bool {
        self.head.state.load(Acquire) & CONTENTS == 0
    }

    pub(super) fn ask_for_report(&self) {
        self.head.state.fetch_or(REPORTS, Relaxed);
    }

    /// Drops it, for a child that has ended.
    #[inline]
    pub(super) fn release(self) {
        self.cell.release_last();
    }

    /// Whether the future is still there. If so, the scope is notified when it has gone.
    pub(super) fn watch(&self) -> bool {
        let watch = |now| (now & FUTURE != 0).then_some(now | WATCHED);
        (self.head.state.fetch_update(Relaxed, Relaxed, watch)).is_ok()
    }

    pub(super) fn abort(&self) {
        self.head.state.fetch_or(ABORTED, Relaxed);
        self.cell.abort();
    }

    pub(super) fn take_panic(&self) -> Option<JoinError> {
        let take = |now| (now & PANIC != 0).then_some(now & !PANIC);
        // loom cannot see this Acquire: the one caller has been through `is_empty`, but this does not rely on it.
        self.head.state.fetch_update(Acquire, Relaxed, take).ok()?;
        // SAFETY: rule 2.
        Some(unsafe { self.head.replace_panic(None) }?.error)
    }

    /// Lets no further poll begin.
    pub(super) fn doom(self) -> Doomed {
        self.head.state.fetch_or(DOOMED, Relaxed);
        Doomed(self)
    }
}

pub(super) struct Doomed(Entry);

impl Doomed {
    /// Drops what the child holds, and gives any panic. While it is pending, the scope has a
    /// notification coming.
    pub(super) fn empty(&self) -> Poll<Option<JoinError>> {
        let Entry { head, cell } = &self.0;
        let take = |now| (now & POLLING == 0).then_some(now & !CONTENTS);
        let Ok(before) = head.state.fetch_update(Acquire, Relaxed, take) else {
            return Poll::Pending;
        };
        let (id, mut dropped) = (cell.id(), Ok(()));
        // SAFETY: rule 2.
        unsafe {
            match before & CONTENTS {
                FUTURE => {
                    drop_as(id, || dropped = head.drop_future());
                    cell.abort();
                }
                OUTPUT => drop_as(id, || dropped = head.drop_output()),
                PANIC => return Poll::Ready(head.replace_panic(None).map(|it| it.error)),
                _ => {}
            }
        }
        Poll::Ready(dropped.err().map(|panic| JoinError::new(id, Some(panic))))
    }
}

/// A child's task, with the claim on its outcome. Dropping this leaves a panic to the scope.
pub(super) struct Claim<T> {
    /// `None` once the claim has been used.
    head: Option<HeadPtr>,
    pub(super) task: JoinHandle<()>,
    output: PhantomData<T>,
}

impl<T> Claim<T> {
    pub(super) fn abort(&self) {
        if let Some(head) = self.head {
            head.state.fetch_or(ABORTED, Relaxed);
            self.task.abort();
        }
    }

    /// Whether the future has gone. The job ends a moment later.
    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        (self.head).is_none_or(|head| head.state.load(Acquire) & FUTURE == 0)
    }

    pub(super) fn is_used(&self) -> bool {
        self.head.is_none()
    }

    /// Gives the claim up, with the outcome if there is one.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Result<T, Panic>> {
        let head = self.head.take()?;
        let before = head.state.fetch_and(!(HANDLE | OUTPUT | PANIC), Acquire);
        // SAFETY: rule 2, and the output is a `T`.
        unsafe {
            match before & CONTENTS {
                OUTPUT => {
                    let mut output = MaybeUninit::<T>::uninit();
                    (head.vtable.take_output)(head, output.as_mut_ptr().cast());
                    Some(Ok(output.assume_init()))
                }
                PANIC => head.replace_panic(None).map(Err),
                _ => None,
            }
        }
    }
}

impl<T> Drop for Claim<T> {
    #[inline]
    fn drop(&mut self) {
        match self.take() {
            Some(Ok(output)) if std::thread::panicking() => {
                drop_as(self.task.id(), || ignore_panic(|| drop(output)));
            }
            // A panic here is the caller's, as it would be the child's if that had ended later.
            Some(Ok(output)) => drop_as(self.task.id(), || drop(output)),
            Some(Err(panic)) => panic.report(),
            None => {}
        }
    }
}
