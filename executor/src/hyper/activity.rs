//! What has passed on one connection, and so what its client owes.
//!
//! Only the connection's task reads or writes the counters, but for `has_upgraded`. They are atomic
//! because hyper owns the parts that share them. What other tasks change is looked at again at each
//! deadline, so it needs no wake and no ordering.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::framing::{Framing, Position};
use crate::bridge::budget;
use crate::sync::{Counter, Mutex};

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
    /// As `LastRequest`, beside tunnels over HTTP/2, whose traffic does not count.
    LastBesideTunnels,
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
    framing: Mutex<Framing>,
    /// These two show its position, with no lock.
    pub(super) is_in_head: Flag,
    is_in_body: Flag,
    /// The latest read was not pending. hyper reads again only when it has used up what it has.
    has_input: Flag,
    pub(super) is_write_waiting: Flag,
    pub(super) is_http1: Flag,
    pub(super) is_http2: Flag,
    pub(super) is_pinged: Flag,
    /// The connection, or one of HTTP/2's streams, has become a tunnel, such as a WebSocket.
    pub(super) has_upgraded: Flag,
    /// The next read fails, or finds the end of the stream.
    pub(super) is_body_overdue: Flag,
    pub(super) is_input_ended: Flag,
    /// hyper has let go of the socket.
    pub(super) is_closing: Flag,
    /// Zero, or in a drain the number of the last request that it answers.
    last_request: Counter,
    pongs_before_drain: Counter,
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
        if !(self.is_http1.get() && self.has_upgraded.get()) {
            self.follow(|framing| framing.read(bytes));
        }
    }

    fn follow(&self, change: impl FnOnce(&mut Framing)) {
        let mut framing = self.framing.lock();
        change(&mut framing);
        self.is_http1.set(matches!(*framing, Framing::Http1(_)));
        self.is_http2.set(matches!(*framing, Framing::Http2(_)));
        let position = framing.position();
        self.is_in_head.set(position == Position::Head);
        self.is_in_body.set(position == Position::Body);
    }

    #[inline]
    pub(super) fn note_written(&self, length: usize) {
        self.written.add(length as i64);
    }

    #[inline]
    pub(super) fn note_request(&self, body_length: Option<u64>) {
        self.requests.add(1);
        if self.is_http1.get() {
            self.follow(|framing| {
                if let Framing::Http1(messages) = framing {
                    messages.begin_body(body_length);
                }
            });
        }
    }

    /// How many answers to pings, and how many frames of bodies, an HTTP/2 client has sent.
    fn frames(&self) -> (u64, u64) {
        match &*self.framing.lock() {
            Framing::Http2(frames) => (frames.pongs, frames.data_frames),
            _ => (0, 0),
        }
    }

    pub(super) fn set_draining(&self, is_draining: bool) {
        let last = is_draining.then(|| self.requests.get() + MAX_REQUESTS_IN_DRAIN);
        self.last_request.set(last.unwrap_or(0));
        self.pongs_before_drain.set(self.frames().0);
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
        } else if is_reading && self.is_in_body.get() && !self.is_body_overdue.get() {
            (Owed::Body, self.read.get() + self.written.get())
        } else if !is_reading || is_held(&self.unanswered) {
            (Owed::Nothing, 0)
        } else if self.is_draining() && !self.is_in_head.get() {
            (Owed::LastRequest, self.requests.get())
        } else {
            (Owed::Head, self.requests.get())
        }
    }

    #[inline]
    fn owed_over_http2(&self) -> (Owed, u64) {
        let is_idle = !is_held(&self.unanswered);
        if is_idle && self.is_in_head.get() && !self.has_input.get() {
            (Owed::Head, self.requests.get())
        } else if is_idle
            && self.is_draining()
            && let Some(owed) = self.owed_in_drain()
        {
            owed
        } else if self.is_pinged.get() {
            (Owed::Pong, self.read.get())
        } else {
            (Owed::Nothing, 0)
        }
    }

    /// For an HTTP/2 connection with no response under way. If its client has answered the drain's
    /// ping, hyper closes it once the last upload has ended.
    #[cold]
    fn owed_in_drain(&self) -> Option<(Owed, u64)> {
        if self.has_upgraded.get() {
            return Some((Owed::LastBesideTunnels, self.requests.get()));
        }
        let (pongs, data_frames) = self.frames();
        (pongs == self.pongs_before_drain.get() && !self.is_write_waiting.get())
            .then(|| (Owed::LastRequest, self.requests.get() + data_frames))
    }
}
