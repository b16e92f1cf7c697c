//! A socket that no task from `tokio::spawn` can hold up.
//!
//! It lives on one worker's reactor. While a task holds that reactor it waits in the refuge, and it
//! comes back at its first wait after that.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::sealed::{Socket, Stream};
use crate::reactor::Entered;
use crate::reactor::hold::HoldWatch;
use crate::runtime::Handle;

/// Two tasks may wait on one socket, as they do on the halves of a WebSocket.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

pub(super) struct Roaming<S> {
    /// `None` once a move has failed.
    socket: Option<S>,
    runtime: Handle,
    worker: usize,
    is_in_refuge: bool,
    /// For each direction.
    watches: [Option<HoldWatch>; 2],
}

/// Makes the reactor of `worker` current. There is none if the application drives the events.
pub(super) fn enter_reactor(runtime: &Handle, worker: usize) -> Option<Entered> {
    let reactor = runtime.scheduler().reactors.of(worker)?;
    Some(Entered::new(&reactor.handle))
}

impl<S: Socket> Roaming<S> {
    /// For a socket that was made under `enter_reactor(runtime, worker)`.
    pub(super) fn new(socket: S, runtime: Handle, worker: usize) -> Self {
        Self {
            socket: Some(socket),
            runtime,
            worker,
            is_in_refuge: false,
            watches: [None, None],
        }
    }

    /// For a socket that was made anywhere.
    pub(super) fn adopt(socket: S, runtime: Handle, worker: usize) -> io::Result<Self> {
        let socket = match enter_reactor(&runtime, worker) {
            Some(_current) => socket.register_again()?,
            None => socket,
        };
        Ok(Self::new(socket, runtime, worker))
    }

    /// `None` if a failed move has closed it.
    pub(super) fn socket(&self) -> Option<&S> {
        self.socket.as_ref()
    }

    /// Polls `operation`, and sees to it that the wait which may follow will end.
    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        direction: Direction,
        cx: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let socket = self.socket.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let poll = operation(Pin::new(socket), cx);
        if poll.is_pending() {
            self.prepare_to_wait(direction, cx.waker())?;
        }
        poll
    }

    fn prepare_to_wait(&mut self, direction: Direction, waker: &Waker) -> io::Result<()> {
        let reactors = &self.runtime.scheduler().reactors;
        let Some(reactor) = reactors.of(self.worker) else {
            return Ok(());
        };
        let watch = &mut self.watches[direction as usize];
        if !watch.as_ref().is_some_and(|it| it.waker.will_wake(waker)) {
            *watch = Some(reactor.hold.watch(waker));
        }
        let destination = match (reactor.hold.is_on(), self.is_in_refuge) {
            (true, false) => reactors.start_refuge(),
            (false, true) => Some(&reactor.handle),
            _ => None,
        };
        let Some(_current) = destination.map(Entered::new) else {
            return Ok(());
        };
        self.is_in_refuge = !self.is_in_refuge;
        // The old drivers forget who waits, so each must poll again.
        (self.watches.iter().flatten()).for_each(|it| it.waker.wake_by_ref());
        self.socket = self.socket.take().map(S::register_again).transpose()?;
        Ok(())
    }
}

impl<S: Stream> AsyncRead for Roaming<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(Direction::In, cx, |it, cx| it.poll_read(cx, buffer))
    }
}

impl<S: Stream> AsyncWrite for Roaming<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Out, cx, |it, cx| it.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Out, cx, |it, cx| {
            it.poll_write_vectored(cx, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.socket().is_some_and(S::is_write_vectored)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(Direction::Out, cx, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(Direction::Out, cx, S::poll_shutdown)
    }
}
