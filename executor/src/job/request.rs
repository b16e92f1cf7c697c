//! The request that a task is serving, for stall reports and dumps.

use std::fmt;

use crate::sync::{Arc, Mutex};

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

/// Bytes that a client chose. They print as ASCII with escapes, so they can forge no line of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClientText(Vec<u8>);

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
pub(crate) struct RequestSlot(Mutex<State>);

struct State {
    latest: Request,
    /// A count, because a request may begin just before the last response is dropped.
    unanswered: usize,
}

impl RequestSlot {
    pub(crate) fn empty(peer: Arc<str>) -> Self {
        let (method, path) = Default::default();
        Self(Mutex::new(State {
            latest: Request { method, path, peer },
            unanswered: 0,
        }))
    }

    pub(crate) fn begin(&self, method: &str, path: &str) {
        let mut state = self.0.lock();
        state.latest.method.set(method);
        state.latest.path.set(path);
        state.unanswered += 1;
    }

    pub(crate) fn end(&self) {
        let mut state = self.0.lock();
        state.unanswered = state.unanswered.saturating_sub(1);
    }

    /// Moves the request to a slot for the task that takes it over.
    pub(crate) fn take(&self) -> Self {
        let mut state = self.0.lock();
        Self(Mutex::new(State {
            latest: Request {
                method: std::mem::take(&mut state.latest.method),
                path: std::mem::take(&mut state.latest.path),
                peer: state.latest.peer.clone(),
            },
            unanswered: std::mem::take(&mut state.unanswered),
        }))
    }

    pub(super) fn get(&self) -> Option<Request> {
        let state = self.0.lock();
        (state.unanswered > 0).then(|| state.latest.clone())
    }
}
