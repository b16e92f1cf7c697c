//! Bodies that lend their locals to children, which other threads may be running.
//!
//! # Why that is sound
//!
//! Children borrow only what outlives a [`Guard`], whose drop ends them. So all is well if no
//! borrow can end while a guard exists.
//!
//! 1. A guard is a local of the body's own state machine, and no user code can name it. The borrow
//!    checker therefore has it drop before any local that a child may use, on every way out.
//! 2. The guard leaks only if the whole state machine does. Then so do the locals, in place: the
//!    block of a frame stays valid until it is freed, whichever allocator gave it.
//! 3. That leaves what the body itself has borrowed. A frame must be `'static`, so there is none. An
//!    entry point's body is owned by [`Supervisor::run`], which drops it before it returns.
//! 4. A guard's drop does not return or unwind before the children have gone. It cannot wait for a
//!    poll that is further up its own stack. So a child may not poll its parent, and if it drops
//!    that, the frame becomes an [`Orphan`], which by 3 is harmless to keep.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, RawWakerVTable, ready};

use scopeguard::defer;

use super::handle::{Frame, LocalFrame};
use super::header::FramePtr;
use super::owner::{Orphan, polled_after_the_end};
use super::scope::Scope;
use super::side_stack;

/// The children of one block of a body. Only dunlin can name this trait.
///
/// # Safety
///
/// The type is invariant in the lifetime of whatever it lets children borrow. Once `poll_end` is
/// ready, or `cancel` has returned or unwound, no child runs or starts.
pub unsafe trait Children: Sync {
    fn new() -> Self
    where
        Self: Sized;

    /// Ready once all have ended, unless one has a panic for `take_panic`.
    fn poll_end(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// Drops them all, and waits for those that are being polled. With `may_panic`, it then resumes a
    /// panic that nobody has taken.
    fn cancel(&self, may_panic: bool);

    /// Keeps the waker, and wakes it when there is first a panic to take.
    fn register(&self, cx: &mut Context<'_>);

    fn take_panic(&self) -> Option<Box<dyn Any + Send>>;

    /// Whether the caller is inside the poll of one.
    fn is_in_child(&self) -> bool;

    /// Drops `orphan` on this thread, when that poll is over.
    fn drop_after_child(&self, orphan: Orphan);
}

/// Polls one body, and knows its open blocks. So a child's panic can end the body at any await.
pub struct Supervisor {
    innermost: Cell<Link>,
    is_polling: Cell<bool>,
    frame: Cell<Option<FramePtr>>,
}

type Link = Option<NonNull<Block<dyn Children>>>;

/// A local of the body, which outlives its guard.
pub struct Block<C: ?Sized> {
    outer: Link,
    /// Tells whether a waker is the one that was last registered, with no clone of it.
    registered: Cell<(*const (), *const RawWakerVTable)>,
    children: C,
}

// SAFETY: only whoever polls or drops the body uses its supervisor, or a block's own fields.
unsafe impl Send for Supervisor {}
// SAFETY: as above.
unsafe impl Sync for Supervisor {}
// SAFETY: as above.
unsafe impl<C: Send> Send for Block<C> {}
// SAFETY: as above.
unsafe impl<C: Sync> Sync for Block<C> {}

/// A frame that borrows nothing.
pub trait Unborrowed {}

impl<T> Unborrowed for Frame<'static, T> {}
impl<T> Unborrowed for LocalFrame<'static, T> {}

impl Supervisor {
    /// # Safety
    ///
    /// Only one call of `run` gets it, and the body of that call, which uses it for nothing but blocks
    /// and guards that are as the module's argument has them.
    pub unsafe fn new() -> Self {
        Self {
            innermost: Cell::new(None),
            is_polling: Cell::new(false),
            frame: Cell::new(None),
        }
    }

    /// That of the running frame.
    ///
    /// # Safety
    ///
    /// The frame's state machine is a `Supervised`, whose body uses the result as `new` says.
    #[inline]
    pub unsafe fn of<'a, H: Unborrowed>(scope: Scope<H>) -> &'a Self {
        // SAFETY: the frame is running, and the supervisor is the first field of its state machine.
        let this = unsafe {
            let machine = scope.frame.header().vtable.plan.machine;
            &*scope.frame.at(machine).cast::<Self>()
        };
        this.frame.set(Some(scope.frame));
        this
    }

    /// Lends `body` to `block_on`.
    pub fn run<F: Future, R>(
        &self,
        body: F,
        block_on: impl FnOnce(Pin<&mut dyn Future<Output = F::Output>>) -> R,
    ) -> R {
        let mut body = Box::pin(Some(body));
        block_on(pin!(poll_fn(|cx| self.poll(body.as_mut(), cx))))
    }

    /// A block inside those that are open.
    #[inline]
    pub fn block<C: Children>(&self) -> Block<C> {
        Block {
            outer: self.innermost.get(),
            registered: Cell::new((ptr::null(), ptr::null())),
            children: C::new(),
        }
    }

    fn blocks(&self) -> impl Iterator<Item = &Block<dyn Children>> {
        // SAFETY: a block is linked only while its guard borrows it, and the body is not running.
        let follow = |link: Link| link.map(|block| unsafe { block.as_ref() });
        std::iter::successors(follow(self.innermost.get()), move |it| follow(it.outer))
    }

    /// For a body that has suspended.
    fn register(&self, cx: &mut Context<'_>) {
        let waker = (cx.waker().data(), ptr::from_ref(cx.waker().vtable()));
        for block in self.blocks() {
            // A panic here would break the chain's rules. The attribute links no await in a block,
            // but it is not trusted.
            // SAFETY: the frame is running.
            if (self.frame.get()).is_some_and(|it| unsafe { it.header() }.leaf.get().is_some()) {
                eprintln!("a hidden macro of dunlin's was called inside `task::scope!`");
                std::process::abort();
            }
            if block.registered.get() != waker {
                // A traced poll's waker is on the stack, where another task's can be next time.
                let is_traced = crate::tls::afresh(super::trace::is_capturing);
                (block.registered).set(if is_traced { Default::default() } else { waker });
                block.children.register(cx);
            }
        }
    }

    fn poll<F: Future>(
        &self,
        mut body: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        assert!(
            !self.blocks().any(|it| it.children.is_in_child()),
            "a child of `task::scope!` has polled the coroutine that it borrows from"
        );
        let take_panic = || self.blocks().find_map(|it| it.children.take_panic());
        side_stack::nest(|| {
            let mut panic = take_panic();
            if panic.is_none() {
                let running = body.as_mut().as_pin_mut();
                let running = running.unwrap_or_else(|| polled_after_the_end());
                self.is_polling.set(true);
                defer!(self.is_polling.set(false));
                if let Poll::Ready(output) = running.poll(cx) {
                    return Poll::Ready(output);
                }
                self.register(cx);
                panic = take_panic();
            }
            let Some(panic) = panic else {
                return Poll::Pending;
            };
            // During the unwind, as if the await had panicked.
            defer!(body.set(None));
            resume_unwind(panic)
        })
    }
}

/// The state machine of a frame that has a supervisor.
#[repr(C)]
pub struct Supervised<F> {
    supervisor: Supervisor,
    body: ManuallyDrop<Option<F>>,
}

impl<F> Supervised<F> {
    /// Its first poll is the body's.
    #[inline(always)]
    pub fn new(body: F) -> Self {
        Self {
            // SAFETY: only `Supervisor::of` gives it out.
            supervisor: unsafe { Supervisor::new() },
            body: ManuallyDrop::new(Some(body)),
        }
    }
}

impl<F: Future> Future for Supervised<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: the body stays in place until it is dropped.
        let this = unsafe { self.get_unchecked_mut() };
        // SAFETY: as above.
        let body = unsafe { Pin::new_unchecked(&mut *this.body) };
        this.supervisor.poll(body, cx)
    }
}

impl<F> Drop for Supervised<F> {
    fn drop(&mut self) {
        let mut blocks = self.supervisor.blocks();
        match (blocks.find(|it| it.children.is_in_child())).zip(self.supervisor.frame.get()) {
            // SAFETY: the frame is `'static`, its state machine is being dropped, and stays whole.
            Some((it, frame)) => it.children.drop_after_child(unsafe { Orphan::new(frame) }),
            // SAFETY: no orphan is made, so nothing drops it again.
            None => side_stack::nest(|| unsafe { ManuallyDrop::drop(&mut self.body) }),
        }
    }
}

/// Ends the children of a block: it awaits them, or else its drop cancels them.
pub struct Guard<'a, C: Children> {
    supervisor: &'a Supervisor,
    block: &'a Block<C>,
    has_ended: bool,
}

impl<'a, C: Children> Guard<'a, C> {
    /// Opens the block, and only so can its children be reached.
    #[inline]
    pub fn new(supervisor: &'a Supervisor, block: &'a Block<C>) -> (Self, &'a C) {
        let link: NonNull<Block<dyn Children + 'a>> = NonNull::from(block);
        // SAFETY: this only hides the lifetime. The guard's drop takes the link back.
        let link = unsafe {
            std::mem::transmute::<NonNull<Block<dyn Children + 'a>>, NonNull<Block<dyn Children>>>(
                link,
            )
        };
        supervisor.innermost.set(Some(link));
        let has_ended = false;
        let guard = Self {
            supervisor,
            block,
            has_ended,
        };
        (guard, &block.children)
    }
}

impl<C: Children> Future for Guard<'_, C> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.block.children.poll_end(cx));
        self.has_ended = true;
        Poll::Ready(())
    }
}

impl<C: Children> Drop for Guard<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.supervisor.innermost.set(self.block.outer);
        if !self.has_ended {
            let may_panic = self.supervisor.is_polling.get() && !std::thread::panicking();
            self.block.children.cancel(may_panic);
        }
    }
}
