//! The tasks that dunlin itself spawns on tokio, which metrics and dumps leave out.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// Each such task holds one reference.
#[derive(Default)]
pub(super) struct Helpers(Arc<()>);

impl Helpers {
    pub(super) fn spawn(
        &self,
        runtime: &Handle,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        let counted = self.0.clone();
        runtime.spawn(async move {
            let _counted = counted;
            future.await;
        })
    }

    /// tokio counts a task for a moment longer than its future lives, and may show one that ends now.
    pub(super) fn subtract_from(&self, count_all: impl FnOnce() -> usize) -> usize {
        let count = || Arc::strong_count(&self.0) - 1;
        let before = count();
        count_all().saturating_sub(before.max(count()))
    }
}
