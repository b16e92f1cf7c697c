//! The migration barrier: what keeps a thread-local's address from outliving a move.
//!
//! The compiler may reuse such an address anywhere in one function, including all that is inlined
//! into it. So std's access is right only in a function that has not moved since it was called.

use std::marker::PhantomData;

/// Proof that the running function holds no thread-local's address from another thread.
///
/// It is good until the stack next suspends, so no function that may suspend takes or keeps one.
#[derive(Clone, Copy)]
pub(crate) struct Barrier(PhantomData<*const ()>);

impl Barrier {
    /// The proof for code that is right without [`barrier`]. The optimiser sees nothing of it.
    ///
    /// # Safety
    ///
    /// The stack does not change threads during any function that the caller can be inlined into:
    /// it is a thread's own stack, say, or the caller is reached only through a vtable.
    #[inline(always)]
    pub(crate) unsafe fn assumed() -> Self {
        Self(PhantomData)
    }
}

/// Makes the `#[inline(never)]` function that begins with it run at every call.
///
/// The attribute alone is not enough: LLVM may find that the function is pure, and reuse the
/// result of a call that was made on another thread.
#[inline(always)]
pub(crate) fn barrier() -> Barrier {
    // SAFETY: there is no instruction. Without `pure`, the block still counts as a side effect.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) }
    Barrier(PhantomData)
}

/// Runs `f` in a function of its own, so that it shares no thread-local's address with its caller.
#[inline(never)]
pub(crate) fn afresh<R>(f: impl FnOnce(Barrier) -> R) -> R {
    f(barrier())
}
