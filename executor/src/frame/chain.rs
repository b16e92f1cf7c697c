//! Polling: the resume chain. The rules that are cited here are in [`header`](super::header).
//!
//! A body polls a frame that it awaits as a nested call, which is fastest, for as long as the stack
//! is shallow. When the child suspends, or the stack is too deep to poll it, the parent records the
//! innermost frame and suspends too. From then on the root's loop resumes that frame directly, and
//! steps out to its parent when it ends.

use std::mem;
use std::task::{Context, Poll, ready};

use super::header::{Header, Slot, StackMark, Stage, Vtable};
use super::owner::Owner;
use super::trace;

/// Polls a frame that is not linked.
///
/// # Safety
///
/// The frame's result must be a `T`.
#[inline(always)]
pub(super) unsafe fn poll_root<T>(root: &mut Owner, cx: &mut Context<'_>) -> Poll<T> {
    let (frame, vtable) = (root.live(), root.vtable());
    let has_no_leaf = root.header().leaf.get().is_none();
    if has_no_leaf {
        // SAFETY: the slot suits `T`, and without a leaf no child of this frame is suspended. A frame
        // that has filled the slot is gone, which the owner is told at once.
        let poll = unsafe { root.collect(|_, slot| frame.resume(cx, StackMark::here(), slot)) };
        if poll.is_ready() {
            root.mark_returned(vtable);
            return poll;
        }
    }
    // SAFETY: the slot suits `T`, and `drive` is ready only with a result.
    let result = ready!(unsafe { root.collect(|root, slot| drive(root, cx, slot, has_no_leaf)) });
    // It is spent already. Told so on both paths, the optimiser compiles its drop to nothing.
    root.mark_returned(vtable_of(root));
    Poll::Ready(result)
}

/// Out of line, where the optimiser cannot lose sight of the result's alignment.
#[cold]
#[inline(never)]
fn vtable_of(owner: &Owner) -> &'static Vtable {
    owner.vtable()
}

/// Polls a frame on behalf of the body that awaits it.
///
/// # Safety
///
/// The owner must not be spent, the frame's result must be a `T`, and its `parent` must be the
/// running frame. That body must suspend at once if this returns `Pending`, and must not poll it
/// again until rule 4 allows. After `Ready` the owner may dangle, and must be forgotten.
#[inline(always)]
pub(super) unsafe fn poll_linked<T>(child: &mut Owner, cx: &mut Context<'_>) -> Poll<T> {
    // SAFETY: as in `poll_root`, and the parent is running.
    unsafe {
        child.collect(|child, slot| {
            let frame = child.live_unchecked();
            let header = frame.header();
            let base = parent_of(header).base.get();
            if header.stage.get() != Stage::Staged || !base.is_near() {
                return link(child, cx, slot, false);
            }
            if frame.resume(cx, base, slot).is_ready() {
                return Poll::Ready(());
            }
            crate::sync::cold_path();
            link(child, cx, slot, true)
        })
    }
}

/// # Safety
///
/// The frame's parent must be running.
#[inline(always)]
unsafe fn parent_of<'a>(child: &Header) -> &'a Header {
    // SAFETY: the caller's promise.
    unsafe { child.parent.get().unwrap_unchecked().header() }
}

/// Resumes an owned frame. When this is ready, the result is where [`Owner::collect`] expects it.
///
/// # Safety
///
/// The owner must not be spent, `slot` must suit the result, and the frame's `leaf` must be `None`.
#[inline(always)]
unsafe fn resume(owner: &mut Owner, cx: &mut Context<'_>, base: StackMark, slot: Slot) -> Poll<()> {
    // SAFETY: the caller's promise; without a leaf, no child of this frame is suspended.
    unsafe {
        let frame = owner.live_unchecked();
        let vtable = frame.header().vtable;
        ready!(frame.resume(cx, base, slot));
        if slot.is_some() {
            owner.mark_returned(vtable);
        }
    }
    Poll::Ready(())
}

/// The rest of `poll_linked`, with its contract. `polled` says that the child has just suspended.
#[cold]
#[inline(never)]
unsafe fn link(child: &mut Owner, cx: &mut Context<'_>, slot: Slot, mut polled: bool) -> Poll<()> {
    // SAFETY: the parent is running, further up this stack.
    let parent = unsafe { parent_of(child.header()) };
    let base = parent.base.get();
    loop {
        if child.follow_exit() {
            polled = false;
        }
        let header = child.header();
        if header.stage.get() == Stage::Finished {
            // SAFETY: the slot suits the result.
            unsafe { child.deliver(slot) };
            return Poll::Ready(());
        }
        // A child may bring a chain of its own, if it was polled before it was awaited.
        if polled || header.leaf.get().is_some() || !base.is_near() {
            let leaf = header.leaf.take().unwrap_or(child.live());
            if !polled {
                // SAFETY: the leaf belongs to the child's chain.
                unsafe { leaf.header().due.set(true) };
            }
            parent.leaf.set(Some(leaf));
            return Poll::Pending;
        }
        // SAFETY: the child has no leaf.
        if unsafe { resume(child, cx, base, slot) }.is_ready() {
            return Poll::Ready(());
        }
        polled = true;
    }
}

/// The rest of `poll_root`, with its contract. `polled` says that the root has just suspended.
#[cold]
#[inline(never)]
unsafe fn drive(root: &mut Owner, cx: &mut Context<'_>, slot: Slot, mut polled: bool) -> Poll<()> {
    let base = StackMark::here();
    loop {
        if root.follow_exit() {
            polled = false;
        }
        let waiting = match root.header().leaf.get() {
            // SAFETY: the leaf belongs to the root's chain.
            Some(leaf) if polled && !unsafe { leaf.header().due.get() } => true,
            Some(_) => resume_descendants(root, cx, base).is_pending(),
            None => polled,
        };
        if waiting {
            trace::record(root);
            return Poll::Pending;
        }
        // SAFETY: the root has no leaf.
        if unsafe { resume(root, cx, base, slot) }.is_ready() {
            return Poll::Ready(());
        }
        polled = true;
    }
}

/// Resumes the innermost frame, over and over, until one waits or it is the root's own turn.
#[inline]
fn resume_descendants(root: &mut Owner, cx: &mut Context<'_>, base: StackMark) -> Poll<()> {
    /// The ancestors of a frame that panics are not on the stack, so the unwind needs help to
    /// drop them. Catching the panic instead would hide it from their lock guards.
    struct DestroyOnUnwind<'a>(&'a mut Owner);

    impl Drop for DestroyOnUnwind<'_> {
        fn drop(&mut self) {
            self.0.destroy();
        }
    }

    let guard = DestroyOnUnwind(root);
    let root = guard.0.live();
    let innermost = &guard.0.header().leaf;
    let poll = loop {
        let Some(frame) = innermost.get() else {
            break Poll::Ready(());
        };
        // SAFETY: the chain is ours (rule 2) and this is its innermost frame, or the parent of one
        // that has just ended (rule 4). With no slot, a resume frees only frames below this one.
        let (header, poll) = unsafe { (frame.header(), frame.resume(cx, base, None)) };
        header.due.set(false);
        if poll.is_ready() || header.stage.get() == Stage::Exiting {
            innermost.set(header.parent.get().filter(|&parent| parent != root));
            continue;
        }
        let Some(deeper) = header.leaf.take() else {
            break Poll::Pending;
        };
        innermost.set(Some(deeper));
        // SAFETY: `deeper` has just joined the chain.
        if !unsafe { deeper.header().due.get() } {
            break Poll::Pending;
        }
    };
    mem::forget(guard);
    poll
}
