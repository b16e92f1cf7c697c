//! The request that a task is serving, for stall reports and dumps.

use std::fmt;

use smallvec::SmallVec;

use super::write_pattern;
use crate::sync::{Arc, Counter, Mutex};

/// How many bytes of a method or a path are kept.
const MAX_TEXT: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) method: ClientText,
    pub(crate) path: ClientText,
    pub(crate) peer: Arc<str>,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} from {}", self.method, self.path, self.peer)
    }
}

impl Request {
    /// Appends the method, and the pattern of the path. Escape the result to print it.
    pub(crate) fn write_route(&self, route: &mut Vec<u8>) {
        route.extend_from_slice(&self.method.0);
        route.push(b' ');
        write_pattern(&self.path.0, route);
    }
}

/// Bytes that a client chose. They print as ASCII with escapes, so they can forge no line of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClientText(SmallVec<[u8; 24]>);

impl ClientText {
    /// Keeps one byte more than it prints, to know that there were more.
    fn set(&mut self, text: &str) {
        self.0.clear();
        (self.0).extend_from_slice(&text.as_bytes()[..text.len().min(MAX_TEXT + 1)]);
    }
}

impl fmt::Display for ClientText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.len() > MAX_TEXT {
            write!(f, "{}...", self.0[..MAX_TEXT].escape_ascii())
        } else {
            self.0.escape_ascii().fmt(f)
        }
    }
}

/// Where a task shows other threads its request. Its buffers are reused for the next.
pub(crate) struct RequestSlot {
    latest: Mutex<Request>,
    /// A count, because a request may begin just before the last response is dropped. Only the task
    /// changes it.
    unanswered: Counter,
}

impl RequestSlot {
    pub(crate) fn empty(peer: Arc<str>) -> Self {
        let (method, path) = Default::default();
        Self {
            latest: Mutex::new(Request { method, path, peer }),
            unanswered: Counter::default(),
        }
    }

    pub(crate) fn begin(&self, method: &str, path: &str) {
        let mut latest = self.latest.lock();
        latest.method.set(method);
        latest.path.set(path);
        self.unanswered.add(1);
    }

    #[inline]
    pub(crate) fn end(&self) {
        self.unanswered.set(self.unanswered.get().saturating_sub(1));
    }

    /// Moves the request to a slot for the task that takes it over.
    pub(crate) fn take(&self) -> Self {
        let mut latest = self.latest.lock();
        let taken = Self {
            latest: Mutex::new(Request {
                method: std::mem::take(&mut latest.method),
                path: std::mem::take(&mut latest.path),
                peer: latest.peer.clone(),
            }),
            unanswered: Counter::default(),
        };
        taken.unanswered.set(self.unanswered.get());
        self.unanswered.set(0);
        taken
    }

    #[cfg(feature = "timeline")]
    pub(crate) fn is_serving(&self) -> bool {
        self.unanswered.get() > 0
    }

    /// Shows the last request, answered or not, unless another task has taken it over.
    #[cfg(feature = "timeline")]
    pub(crate) fn with_latest<R>(&self, show: impl FnOnce(&Request) -> R) -> Option<R> {
        let latest = self.latest.lock();
        (!latest.method.0.is_empty()).then(|| show(&latest))
    }

    pub(super) fn get(&self) -> Option<Request> {
        let latest = self.latest.lock();
        (self.unanswered.get() > 0).then(|| latest.clone())
    }
}
