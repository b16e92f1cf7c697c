//! Values that follow a task or a green thread.
//!
//! A value stays where its scope keeps it: in a [`TaskLocalFuture`], or on the stack. While the
//! scope runs, a [`Binding`] on the stack points to it. The bindings form a list, innermost first,
//! whose head belongs to the running stack, so a green thread takes its list along when it suspends.

use std::any::TypeId;
use std::cell::Cell;
use std::error::Error;
use std::marker::{PhantomData, PhantomPinned};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, iter, mem, ptr};

use pin_project_lite::pin_project;
use scopeguard::defer;

use crate::tls::stack::{RUNNING, ended_out_of_order};

/// Declares task-locals: values that follow a task or a green thread from worker to worker.
///
/// Each name is a [`task::LocalKey`](crate::task::LocalKey), with the interface of tokio's.
///
/// ```
/// dunlin::task_local! {
///     static REQUEST: u32;
/// }
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let task = dunlin::spawn(REQUEST.scope(7, async {
///     dunlin::task::yield_now().await;
///     REQUEST.get()
/// }));
/// assert_eq!(task.await.unwrap(), 7);
/// # });
/// ```
#[macro_export]
#[cfg_attr(docsrs, doc(cfg(feature = "runtime")))]
macro_rules! task_local {
    ($($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty);* $(;)?) => {$(
        $(#[$attr])*
        $vis static $name: $crate::task::LocalKey<$t> =
            $crate::task::LocalKey::named(::core::stringify!($name));
    )*};
}

/// The key to a task-local from [`task_local!`](crate::task_local).
///
/// It has a value only inside [`scope`](Self::scope) or [`sync_scope`](Self::sync_scope). Tasks and
/// green threads that are spawned there do not inherit the value.
pub struct LocalKey<T: 'static> {
    name: &'static str,
    /// Nothing reads it. The compiler may give two equal constants one address, and with this they
    /// are equal only if their values have one type.
    _value_type: TypeId,
    value: PhantomData<fn(T) -> T>,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            _value_type: TypeId::of::<T>(),
            value: PhantomData,
        }
    }

    /// Gives the key a value for as long as `future` is being polled or dropped.
    ///
    /// ```
    /// dunlin::task_local!(static USER: &'static str);
    ///
    /// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
    /// assert_eq!(USER.scope("ada", async { USER.get() }).await, "ada");
    /// # });
    /// ```
    pub fn scope<F: Future>(&'static self, value: T, future: F) -> TaskLocalFuture<T, F> {
        TaskLocalFuture {
            key: self,
            value: Some(value),
            future: Some(future),
            pinned: PhantomPinned,
        }
    }

    /// Gives the key a value while `f` runs. A green thread may suspend, and move, inside `f`.
    ///
    /// ```
    /// dunlin::task_local!(static USER: &'static str);
    ///
    /// assert_eq!(USER.sync_scope("ada", || USER.get()), "ada");
    /// ```
    pub fn sync_scope<F, R>(&'static self, value: T, f: F) -> R
    where
        F: FnOnce() -> R,
    {
        self.bind(Some(&value), f)
    }

    /// Calls `f` with the value of the innermost scope.
    ///
    /// # Panics
    ///
    /// Outside any scope of this key.
    ///
    /// ```
    /// dunlin::task_local!(static USER: String);
    ///
    /// assert_eq!(USER.sync_scope("ada".into(), || USER.with(String::len)), 3);
    /// ```
    #[track_caller]
    pub fn with<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        match self.try_with(f) {
            Ok(result) => result,
            Err(_) => panic!(
                "cannot access the task-local `{}` without setting it first",
                self.name
            ),
        }
    }

    /// Like [`with`](Self::with), but fails outside any scope of this key.
    ///
    /// ```
    /// dunlin::task_local!(static USER: String);
    ///
    /// assert!(USER.try_with(String::len).is_err());
    /// ```
    pub fn try_with<F, R>(&'static self, f: F) -> Result<R, AccessError>
    where
        F: FnOnce(&T) -> R,
    {
        let innermost = RUNNING.try_with(|stack| stack.innermost_scope.get());
        // SAFETY: a binding is in the list only while it lives, and `bind` does not let it end
        // while it has a reader.
        let innermost = unsafe { innermost.unwrap_or_default().cast::<Binding<'_>>().as_ref() };
        let binding = iter::successors(innermost, |binding| binding.outer)
            .find(|binding| ptr::addr_eq(binding.key, self))
            .ok_or(AccessError)?;
        binding.readers.update(|readers| readers + 1);
        defer!(binding.readers.update(|readers| readers - 1));
        // SAFETY: a key at this address has values of this type, and the binding borrows its value.
        let value = unsafe { binding.value.cast::<T>().as_ref() };
        value.map(f).ok_or(AccessError)
    }

    fn bind<R>(&'static self, value: Option<&T>, f: impl FnOnce() -> R) -> R {
        let outer = RUNNING.with(|stack| stack.innermost_scope.get());
        let binding = Binding {
            key: ptr::from_ref(self).cast(),
            value: value.map_or(ptr::null(), ptr::from_ref).cast(),
            // SAFETY: as in `try_with`.
            outer: unsafe { outer.cast::<Binding<'_>>().as_ref() },
            readers: Cell::new(0),
        };
        // On whichever thread the stack is by then.
        defer! {
            let innermost = RUNNING.with(|stack| stack.innermost_scope.replace(outer));
            if !ptr::addr_eq(innermost, &binding) || binding.readers.get() > 0 {
                ended_out_of_order("a task-local's scope");
            }
        }
        RUNNING.with(|stack| stack.innermost_scope.set(ptr::from_ref(&binding).cast()));
        f()
    }
}

impl<T: Clone + 'static> LocalKey<T> {
    /// A clone of the value.
    ///
    /// # Panics
    ///
    /// Outside any scope of this key.
    ///
    /// ```
    /// dunlin::task_local!(static ATTEMPT: u8);
    ///
    /// assert_eq!(ATTEMPT.sync_scope(2, || ATTEMPT.get()), 2);
    /// ```
    #[track_caller]
    pub fn get(&'static self) -> T {
        self.with(T::clone)
    }

    /// Like [`get`](Self::get), but fails outside any scope of this key.
    ///
    /// ```
    /// dunlin::task_local!(static ATTEMPT: u8);
    ///
    /// assert_eq!(ATTEMPT.try_get().unwrap_or(1), 1);
    /// ```
    pub fn try_get(&'static self) -> Result<T, AccessError> {
        self.try_with(T::clone)
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalKey").field(&self.name).finish()
    }
}

/// A scope that is running.
struct Binding<'a> {
    key: *const (),
    /// Null if it has been taken.
    value: *const (),
    outer: Option<&'a Binding<'a>>,
    /// Calls of `with` that have the value.
    readers: Cell<usize>,
}

pin_project! {
    /// A future that runs with a task-local set. [`LocalKey::scope`] makes it.
    #[must_use = "futures do nothing unless polled"]
    pub struct TaskLocalFuture<T, F>
    where
        T: 'static,
    {
        key: &'static LocalKey<T>,
        value: Option<T>,
        #[pin]
        future: Option<F>,
        #[pin]
        pinned: PhantomPinned,
    }

    impl<T: 'static, F> PinnedDrop for TaskLocalFuture<T, F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if mem::needs_drop::<F>() && this.future.is_some() {
                this.key.bind(this.value.as_ref(), || this.future.set(None));
            }
        }
    }
}

impl<T: 'static, F> TaskLocalFuture<T, F> {
    /// Takes the value out. If the future is polled again, the key has no value there.
    ///
    /// ```
    /// dunlin::task_local!(static TOTAL: std::cell::Cell<u32>);
    ///
    /// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
    /// let counting = TOTAL.scope(0.into(), async { TOTAL.with(|total| total.set(5)) });
    /// let mut counting = std::pin::pin!(counting);
    /// counting.as_mut().await;
    /// assert_eq!(counting.take_value(), Some(5.into()));
    /// # });
    /// ```
    pub fn take_value(self: Pin<&mut Self>) -> Option<T> {
        self.project().value.take()
    }
}

impl<T: 'static, F: Future> Future for TaskLocalFuture<T, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        this.key.bind(this.value.as_ref(), || {
            let future = this.future.as_mut().as_pin_mut();
            let future = future.expect("`TaskLocalFuture` polled after completion");
            let output = std::task::ready!(future.poll(cx));
            this.future.set(None);
            Poll::Ready(output)
        })
    }
}

impl<T: fmt::Debug + 'static, F> fmt::Debug for TaskLocalFuture<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskLocalFuture")
            .field(self.key.name, &self.value)
            .finish_non_exhaustive()
    }
}

/// The error from reading a task-local outside any of its scopes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessError;

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("task-local value not set")
    }
}

impl Error for AccessError {}
