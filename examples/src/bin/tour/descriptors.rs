//! A bound on the files and folders that are open at once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The right to hold one descriptor.
pub(crate) type Permit = OwnedSemaphorePermit;

pub(crate) struct Budget {
    free: Arc<Semaphore>,
    size: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Arc::new(Semaphore::new(size)),
            size: size.into(),
        })
    }

    pub(crate) async fn acquire(&self) -> Permit {
        self.free
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed")
    }

    /// Calls `open`. If the process's own limit proves tighter than the budget, the budget shrinks
    /// and `open` waits for its turn again.
    pub(crate) async fn open<T>(
        &self,
        mut permit: Permit,
        open: impl Fn() -> io::Result<T>,
    ) -> io::Result<(Permit, T)> {
        loop {
            match open() {
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) && self.shrink() => {}
                opened => return Ok((permit, opened?)),
            }
            permit.forget();
            permit = self.acquire().await;
        }
    }

    fn shrink(&self) -> bool {
        cfg!(unix)
            && self
                .size
                .fetch_update(Relaxed, Relaxed, |n| (n > 1).then(|| n - 1))
                .is_ok()
    }
}
