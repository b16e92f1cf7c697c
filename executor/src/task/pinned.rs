//! Tasks whose futures are not `Send`.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::job::{JoinHandle, Kind, Origin, Work, is_bulky};
use crate::runtime;
use crate::scheduler::current;

/// Makes a future on one of the workers, and polls and drops it only there, so it need not be `Send`.
///
/// New pinned tasks go to workers that have few. They are not rescued when their worker stalls.
///
/// In a current-thread runtime, the task belongs to the thread in `block_on`. While it lives, no
/// other thread can run that runtime, and one that drops the runtime leaks the task.
///
/// # Panics
///
/// Outside a dunlin runtime.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let task = dunlin::task::spawn_pinned(|| async {
///     let shared = std::rc::Rc::new(7);
///     dunlin::task::yield_now().await;
///     *shared
/// });
/// assert_eq!(task.await.unwrap(), 7);
/// # }
/// ```
#[track_caller]
pub fn spawn_pinned<M, F>(make_future: M) -> JoinHandle<F::Output>
where
    M: FnOnce() -> F + Send + 'static,
    F: Future + 'static,
    F::Output: Send + 'static,
{
    if const { is_bulky::<F>() } {
        spawn_in_place(|| Box::pin(make_future()))
    } else {
        spawn_in_place(make_future)
    }
}

#[track_caller]
fn spawn_in_place<M, F>(make_future: M) -> JoinHandle<F::Output>
where
    M: FnOnce() -> F + Send + 'static,
    F: Future<Output: Send + 'static> + 'static,
{
    let origin = Origin::new(None, Location::caller());
    let work = Pinned {
        make_future: Some(make_future),
        future: None,
    };
    runtime::current().spawn(work, origin)
}

pin_project_lite::pin_project! {
    struct Pinned<M, F> {
        make_future: Option<M>,
        #[pin]
        future: Option<F>,
    }
}

// SAFETY: the future exists only once the job is pinned, and nothing unpins it. A pinned job is
// resumed and dropped by its own worker, or else leaked.
unsafe impl<M: Send, F> Send for Pinned<M, F> {}

impl<M, F> Work for Pinned<M, F>
where
    M: FnOnce() -> F + Send + 'static,
    F: Future<Output: Send + 'static> + 'static,
{
    type Output = F::Output;

    const KIND: Kind = Kind::Task;

    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if this.future.is_none() {
            ready!(current::settle(cx));
            this.future.set(this.make_future.take().map(|make| make()));
        }
        this.future.as_pin_mut().expect("it was just made").poll(cx)
    }
}
