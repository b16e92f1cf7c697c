//! Spawning from any thread, for work that needs more than an ordinary spawn gives.

use std::borrow::Cow;

use tokio::runtime::Handle as TokioHandle;

use super::{TryCurrentError, carrier};
use crate::bridge::{self, current_tokio};
use crate::job::{Carrier, Job, JoinError, JoinHandle, Origin, Reservation, Shape, ignore_panic};
use crate::scheduler::{Scheduler, context};
use crate::sync::Arc;

/// Spawns on the current runtime, or, on a thread that has none, on the one that it was made in.
pub(crate) enum Spawner {
    Dunlin { id: u64 },
    Tokio(Option<TokioHandle>),
}

impl Spawner {
    #[inline]
    pub(crate) fn current() -> Self {
        match context::scheduler() {
            Some(it) => Self::Dunlin { id: it.config.id },
            None => Self::Tokio(current_tokio()),
        }
    }

    #[inline]
    fn scheduler(&self) -> Option<Cow<'static, Arc<Scheduler>>> {
        context::scheduler().or_else(|| match self {
            Self::Dunlin { id } => context::by_id(*id).map(Cow::Owned),
            Self::Tokio(_) => None,
        })
    }

    /// Starts the job that `create` makes, in a slot that an allocator gives for the shape.
    ///
    /// # Safety
    ///
    /// `create` returns the job and the handle of the cell that it has made in that slot.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn spawn<T>(
        &self,
        origin: Origin,
        create: impl FnOnce(&dyn Fn(&Shape) -> Reservation, Origin) -> (Job, JoinHandle<T>),
    ) -> JoinHandle<T> {
        let Some(scheduler) = self.scheduler() else {
            let tokio = self.tokio();
            let (job, handle) = create(&carrier::reserve_shape, origin);
            // SAFETY: by the contract, and nobody scans the heaps of `reserve_shape`.
            let (carrier, handle) = unsafe { Carrier::new(job, handle) };
            return handle.link(carrier::start(Some(&tokio), carrier));
        };
        let (job, handle) = create(&|shape| scheduler.reserve(shape), origin);
        scheduler.start(job, None);
        handle
    }

    #[cold]
    #[track_caller]
    fn tokio(&self) -> TokioHandle {
        match (current_tokio(), self) {
            (Some(tokio), _) => tokio,
            (None, Self::Tokio(Some(tokio))) => tokio.clone(),
            (None, _) => panic!("{}", TryCurrentError::new()),
        }
    }

    /// Whether it spawns on plain tokio, and the caller is one of that runtime's tasks.
    pub(crate) fn is_tokio_of_this_task(&self) -> bool {
        matches!((self, current_tokio()), (Self::Tokio(Some(own)), Some(it)) if own.id() == it.id())
            && bridge::is_in_task()
    }

    /// Gives the runtime's hook a panic that nobody will see.
    #[cold]
    pub(crate) fn report_unjoined(&self, panic: JoinError) {
        let hook = self
            .scheduler()
            .and_then(|it| it.config.on_unjoined_panic.clone());
        ignore_panic(|| hook.map_or((), |hook| hook(panic)));
    }
}
