//! What cells need from whoever runs them.

use super::{Job, JoinError};
use crate::sync::Arc;

pub(crate) type PanicHook = Arc<dyn Fn(JoinError) + Send + Sync>;

pub(crate) struct Host {
    pub(crate) scheduler: Arc<dyn Schedule>,
    pub(crate) on_unjoined_panic: Option<PanicHook>,
}

/// Queues jobs that were woken, and never runs user code.
///
/// A job that has been queued may end at once, and take the last reference to its host with it.
///
/// # Safety
///
/// `schedule_locally` queues a job only if the calling thread keeps `self` alive in another way.
pub(crate) unsafe trait Schedule: Send + Sync {
    /// Queues the job with no reference count touched, or gives it back.
    fn schedule_locally(&self, job: Job) -> Result<(), Job>;

    fn schedule_remotely(self: Arc<Self>, job: Job);
}
