//! What has passed on one connection, and so what its client owes.
//!
//! Only the connection's task reads or writes the counters, but for `has_upgraded`. They are atomic
//! because hyper owns the parts that share them. What other tasks change is looked at again at each
//! deadline, so it needs no wake and no ordering.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::upload::Upload;
use crate::bridge::budget;
use crate::sync::Counter;

/// How many pipelined requests a drain answers on one connection, whose client may never pause.
const MAX_REQUESTS_IN_DRAIN: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owed {
    /// The server is at work, or an HTTP/2 client has not been pinged.
    Nothing,
    Head,
    Body,
    /// An HTTP/1 client must take what is written.
    Room,
    /// An HTTP/2 client must answer a ping, or show life in some other way.
    Pong,
    /// It is idle in a drain, and any request must come at once.
    LastRequest,
}

/// Each clone stands for something unfinished.
pub(super) type Token = Arc<()>;

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Activity {
    /// For requests whose responses hyper has not yet written whole.
    pub(super) unanswered: Token,
    /// For HTTP/2's handlers that have all of their requests, and so cannot be waiting for the client.
    pub(super) working: Token,
    requests: Counter,
    read: Counter,
    written: Counter,
    upload: Upload,
    /// The latest read was not pending. hyper reads again only when it has used up what it has.
    has_input: Flag,
    pub(super) is_head_begun: Flag,
    pub(super) is_write_waiting: Flag,
    pub(super) is_http2: Flag,
    pub(super) is_pinged: Flag,
    /// One of HTTP/2's streams has become a tunnel, such as a WebSocket.
    pub(super) has_upgraded: Flag,
    /// The next read fails, or finds the end of the stream.
    pub(super) is_body_overdue: Flag,
    pub(super) is_input_ended: Flag,
    /// hyper has let go of the socket.
    pub(super) is_closing: Flag,
    /// Zero, or in a drain the number of the last request that it answers.
    last_request: Counter,
}

fn is_held(token: &Token) -> bool {
    Arc::strong_count(token) > 1
}

impl Activity {
    /// `None` is a read that is pending.
    #[inline]
    pub(super) fn note_read(&self, bytes: Option<&[u8]>) {
        self.has_input.set(bytes.is_some());
        let Some(bytes) = bytes else {
            return;
        };
        self.read.add(bytes.len() as i64);
        if !self.is_http2.get() {
            let expects_head = !is_held(&self.unanswered) && !self.upload.is_unfinished();
            self.is_head_begun.set(expects_head);
            self.upload.note_read(bytes, expects_head);
        }
    }

    #[inline]
    pub(super) fn note_written(&self, first_byte: Option<&u8>, length: usize) {
        // An HTTP/1 server begins with "HTTP/", and an HTTP/2 server with a short frame's length.
        if self.written.get() == 0 {
            self.is_http2.set(first_byte == Some(&0));
        }
        self.written.add(length as i64);
    }

    #[inline]
    pub(super) fn note_request(&self, body_length: Option<u64>) {
        self.requests.add(1);
        self.is_head_begun.set(false);
        self.upload.begin(body_length);
    }

    pub(super) fn set_draining(&self, is_draining: bool) {
        let last = is_draining.then(|| self.requests.get() + MAX_REQUESTS_IN_DRAIN);
        self.last_request.set(last.unwrap_or(0));
    }

    #[inline]
    pub(super) fn is_draining(&self) -> bool {
        self.last_request.get() != 0
    }

    /// For an HTTP/1 response: whether it is the last, as there is a drain and no request behind it.
    #[inline]
    pub(super) fn is_last_response(&self) -> bool {
        // A read is also pending when the task is out of budget.
        let has_no_more = || !self.has_input.get() && !budget::is_spent();
        self.is_draining() && (has_no_more() || self.requests.get() >= self.last_request.get())
    }

    pub(super) fn is_handler_working(&self) -> bool {
        is_held(&self.working)
    }

    /// For a task that is about to wait. The number changes when the client delivers some of that.
    #[inline]
    pub(super) fn owed(&self) -> (Owed, u64) {
        if self.is_closing.get() {
            (Owed::LastRequest, u64::MAX)
        } else if self.is_http2.get() {
            self.owed_over_http2()
        } else {
            self.owed_over_http1()
        }
    }

    #[inline]
    fn owed_over_http1(&self) -> (Owed, u64) {
        let is_reading = !self.has_input.get();
        if self.is_write_waiting.get() {
            (Owed::Room, self.written.get())
        } else if is_reading && self.upload.is_unfinished() {
            (Owed::Body, self.read.get() + self.written.get())
        } else if !is_reading || is_held(&self.unanswered) {
            (Owed::Nothing, 0)
        } else if self.is_draining() && !self.is_head_begun.get() {
            (Owed::LastRequest, self.requests.get())
        } else if self.upload.is_chunked() {
            // What seems to be a head may be more of that body.
            (Owed::Head, self.read.get())
        } else {
            (Owed::Head, self.requests.get())
        }
    }

    #[inline]
    fn owed_over_http2(&self) -> (Owed, u64) {
        if self.is_draining() && !is_held(&self.unanswered) && !self.is_write_waiting.get() {
            (Owed::LastRequest, self.requests.get())
        } else if self.is_pinged.get() {
            (Owed::Pong, self.read.get())
        } else {
            (Owed::Nothing, 0)
        }
    }
}
