//! A set of tasks that are awaited in the order in which they finish.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::{fmt, panic};

use slab::Slab;

use super::{AbortHandle, Id, JoinError, JoinHandle, LocalSet};
use crate::bridge::budget;
use crate::runtime::Handle;
use crate::scheduler::closing;
use crate::sync::{Arc, Mutex};

/// A set of tasks that are awaited in the order in which they finish. Dropping it aborts them.
///
/// Each completion takes constant time, however many tasks the set holds.
///
/// ```
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let mut set = dunlin::task::JoinSet::new();
/// for n in 1..=4 {
///     set.spawn(async move { n * n });
/// }
/// let mut sum = 0;
/// while let Some(square) = set.join_next().await {
///     sum += square.unwrap();
/// }
/// assert_eq!(sum, 30);
/// # });
/// ```
pub struct JoinSet<T> {
    /// Each handle has been given a [`MemberWaker`].
    members: Slab<JoinHandle<T>>,
    finished: Arc<Mutex<Finished>>,
}

/// The keys of the members that have finished, oldest first, and whoever waits for the next.
#[derive(Default)]
struct Finished {
    keys: VecDeque<usize>,
    waiter: Option<Waker>,
}

/// One member's join waker. It is woken once, when that member has finished.
struct MemberWaker {
    key: usize,
    finished: Arc<Mutex<Finished>>,
}

impl Wake for MemberWaker {
    fn wake(self: Arc<Self>) {
        let mut finished = self.finished.lock();
        finished.keys.push_back(self.key);
        let waiter = finished.waiter.take();
        drop(finished);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}

impl<T> JoinSet<T> {
    /// An empty set.
    pub fn new() -> Self {
        Self {
            members: Slab::new(),
            finished: Arc::default(),
        }
    }

    /// The number of tasks that have not been joined yet, finished or not.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether there is no task left to join.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Aborts every task. They stay in the set, and those that had finished keep their results.
    pub fn abort_all(&mut self) {
        self.members.iter().for_each(|(_, handle)| handle.abort());
    }

    /// Empties the set and lets its tasks run on.
    pub fn detach_all(&mut self) {
        // Wakers that are being called right now must not name the members that come next.
        self.finished = Arc::default();
        self.members.clear();
    }
}

impl<T: 'static> JoinSet<T> {
    /// Spawns a task into the set.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    #[track_caller]
    pub fn spawn<F>(&mut self, task: F) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
        T: Send,
    {
        self.insert(super::spawn(task))
    }

    /// Spawns a task into the set, on the given runtime.
    #[track_caller]
    pub fn spawn_on<F>(&mut self, task: F, handle: &Handle) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
        T: Send,
    {
        self.insert(handle.spawn(task))
    }

    /// Spawns a task into the set, as [`spawn_local`](super::spawn_local) does.
    #[track_caller]
    pub fn spawn_local<F: Future<Output = T> + 'static>(&mut self, task: F) -> AbortHandle {
        self.insert(super::spawn_local(task))
    }

    /// Spawns a task into the set, to run in `local_set`.
    #[track_caller]
    pub fn spawn_local_on<F>(&mut self, task: F, local_set: &LocalSet) -> AbortHandle
    where
        F: Future<Output = T> + 'static,
    {
        self.insert(local_set.spawn_local(task))
    }

    /// Runs a closure on the blocking pool, as a member of the set. Once it has started, it cannot
    /// be aborted.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    #[track_caller]
    pub fn spawn_blocking<F>(&mut self, f: F) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send,
    {
        self.insert(super::spawn_blocking(f))
    }

    /// As [`spawn_blocking`](Self::spawn_blocking), on the given runtime.
    #[track_caller]
    pub fn spawn_blocking_on<F>(&mut self, f: F, handle: &Handle) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send,
    {
        self.insert(handle.spawn_blocking(f))
    }

    fn insert(&mut self, mut handle: JoinHandle<T>) -> AbortHandle {
        let abort = handle.abort_handle();
        let entry = self.members.vacant_entry();
        handle.watch(Waker::from(Arc::new(MemberWaker {
            key: entry.key(),
            finished: self.finished.clone(),
        })));
        entry.insert(handle);
        abort
    }

    /// The result of the next task to finish, or `None` if the set is empty.
    ///
    /// This is cancel safe: a call that loses a `select!` has removed no task.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// As [`join_next`](Self::join_next), with the task's id. An error has it in [`JoinError::id`].
    pub async fn join_next_with_id(&mut self) -> Option<Result<(Id, T), JoinError>> {
        poll_fn(|cx| self.poll_join_next_with_id(cx)).await
    }

    /// The result of a task that has already finished, if there is one.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        self.try_join_next_with_id().map(without_id)
    }

    /// As [`try_join_next`](Self::try_join_next), with the task's id.
    pub fn try_join_next_with_id(&mut self) -> Option<Result<(Id, T), JoinError>> {
        let key = self.finished.lock().keys.pop_front()?;
        match self.remove(key, &Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// [`join_next`](Self::join_next) for a future that is written by hand. Only the waker of the
    /// latest call is woken.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        self.poll_join_next_with_id(cx)
            .map(|next| next.map(without_id))
    }

    /// As [`poll_join_next`](Self::poll_join_next), with the task's id.
    pub fn poll_join_next_with_id(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<(Id, T), JoinError>>> {
        if self.is_empty() {
            return Poll::Ready(None);
        }
        // A loop over a set that always has a result ready must still let other tasks run.
        let key = ready!(budget::spend(cx, |cx| self.poll_key(cx)));
        self.remove(key, cx).map(Some)
    }

    fn poll_key(&self, cx: &Context<'_>) -> Poll<usize> {
        if let Some(key) = self.finished.lock().keys.pop_front() {
            return Poll::Ready(key);
        }
        // A waker is foreign code, so it is cloned and dropped outside the lock.
        let mut waiter = Some(cx.waker().clone());
        let mut finished = self.finished.lock();
        std::mem::swap(&mut finished.waiter, &mut waiter);
        finished.keys.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// For a task that has ended.
    fn remove(&mut self, key: usize, cx: &Context<'_>) -> Poll<Result<(Id, T), JoinError>> {
        let is_hidden = || closing::hides_cancellation(cx);
        let Poll::Ready(result) = self.members[key].poll_unless_hidden(cx, is_hidden) else {
            self.finished.lock().keys.push_front(key);
            return Poll::Pending;
        };
        let id = self.members.remove(key).id();
        Poll::Ready(result.map(|output| (id, output)))
    }

    /// The outputs of all tasks, in the order in which they finish.
    ///
    /// # Panics
    ///
    /// If a task panics or is cancelled. The other tasks are then aborted.
    ///
    /// ```
    /// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
    /// let set: dunlin::task::JoinSet<_> = (0..3).map(|n| async move { n }).collect();
    /// let mut outputs = set.join_all().await;
    /// outputs.sort();
    /// assert_eq!(outputs, [0, 1, 2]);
    /// # });
    /// ```
    pub async fn join_all(mut self) -> Vec<T> {
        let mut outputs = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(output) => outputs.push(output),
                Err(Ok(payload)) => panic::resume_unwind(payload),
                Err(Err(cancelled)) => panic!("{cancelled}"),
            }
        }
        outputs
    }

    /// Aborts every task, and waits until all are gone. Their results and panics are discarded.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.join_next().await.is_some() {}
    }
}

fn without_id<T>(result: Result<(Id, T), JoinError>) -> Result<T, JoinError> {
    result.map(|(_, output)| output)
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.abort_all();
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}

impl<T, F> Extend<F> for JoinSet<T>
where
    F: Future<Output = T> + Send + 'static,
    T: Send + 'static,
{
    #[track_caller]
    fn extend<I: IntoIterator<Item = F>>(&mut self, tasks: I) {
        for task in tasks {
            self.spawn(task);
        }
    }
}

impl<T, F> FromIterator<F> for JoinSet<T>
where
    F: Future<Output = T> + Send + 'static,
    T: Send + 'static,
{
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = F>>(tasks: I) -> Self {
        let mut set = Self::new();
        set.extend(tasks);
        set
    }
}
