//! One direction of a simulated connection.

use std::collections::VecDeque;
use std::io;
use std::task::{Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use tokio::io::ReadBuf;
use tokio::time::Instant;

use super::with_seed;
use crate::serial::seed::{Choice, Key};

pub(super) struct Pipe {
    capacity: usize,
    bytes: VecDeque<u8>,
    /// The last of those bytes, which are on their way: when each write arrives, and its length.
    in_transit: VecDeque<(Instant, usize)>,
    arrived: usize,
    /// Choices go by the place in the stream, so that they do not depend on the order of tasks.
    key: Option<Key>,
    read: u64,
    pub(super) is_write_closed: bool,
    pub(super) is_read_closed: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
}

/// Why a read has nothing yet.
pub(super) enum Lack {
    Until(Instant),
    NothingSent,
}

impl Pipe {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            bytes: VecDeque::new(),
            in_transit: VecDeque::new(),
            arrived: 0,
            key: None,
            read: 0,
            is_write_closed: false,
            is_read_closed: false,
            reader: None,
            writer: None,
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8], max_latency: Duration) -> Poll<io::Result<usize>> {
        if self.is_write_closed || self.is_read_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let mut length = bytes.len().min(self.capacity - self.bytes.len());
        if length == 0 {
            return Poll::Pending;
        }
        self.key = self.key.or_else(|| with_seed(|it| it.next_key()));
        let place = self.read + self.bytes.len() as u64;
        let shorter = |random: &mut Rng| fewer(random, length).map(Choice::ShortWrite);
        if let Some(Choice::ShortWrite(shorter)) = self.choose(0, place, shorter) {
            length = shorter;
        }
        let has_latency = with_seed(|it| Some(it.run()?.mix.has_latency)) == Some(true);
        let max_latency = if has_latency {
            max_latency
        } else {
            Duration::ZERO
        };
        let latency = match self.choose(1, place, |random| latency(random, max_latency)) {
            Some(Choice::Latency(latency)) => latency,
            _ => Duration::ZERO,
        };
        self.bytes.extend(&bytes[..length]);
        if latency.is_zero() && self.in_transit.is_empty() {
            self.arrived += length;
        } else {
            self.in_transit
                .push_back((Instant::now() + latency, length));
        }
        Poll::Ready(Ok(length))
    }

    /// At the end of the stream, it succeeds with nothing.
    pub(super) fn read(&mut self, buffer: &mut ReadBuf<'_>) -> Result<(), Lack> {
        // No write overtakes an earlier one.
        while let Some((_, length)) = self.in_transit.pop_front_if(|it| it.0 <= Instant::now()) {
            self.arrived += length;
        }
        match self.in_transit.front() {
            _ if self.arrived > 0 => {}
            Some(&(arrival, _)) => return Err(Lack::Until(arrival)),
            None if self.is_write_closed => return Ok(()),
            None => return Err(Lack::NothingSent),
        }
        let mut length = self.arrived.min(buffer.remaining());
        let shorter = |random: &mut Rng| fewer(random, length).map(Choice::ShortRead);
        if let Some(Choice::ShortRead(shorter)) = self.choose(2, self.read, shorter) {
            length = shorter;
        }
        let (front, back) = self.bytes.as_slices();
        let in_front = length.min(front.len());
        buffer.put_slice(&front[..in_front]);
        buffer.put_slice(&back[..length - in_front]);
        self.bytes.drain(..length);
        self.arrived -= length;
        self.read += length as u64;
        Ok(())
    }

    fn choose(
        &self,
        series: u64,
        place: u64,
        draw: impl FnOnce(&mut Rng) -> Option<Choice>,
    ) -> Option<Choice> {
        let key = self.key?.of(series).of(place);
        with_seed(|it| it.run()?.choose_now(key, draw))
    }
}

/// Half of the time, a number from 1 to below `length`. Small ones are likely, since headers are short.
fn fewer(random: &mut Rng, length: usize) -> Option<usize> {
    let most = (length as u64 - 1).min(if random.bool() { 8 } else { u64::MAX });
    (most > 0 && random.bool()).then(|| random.u64(1..=most) as usize)
}

/// Half of the time, some whole milliseconds, which is all that tokio's timers tell apart.
fn latency(random: &mut Rng, longest: Duration) -> Option<Choice> {
    let most = u32::try_from(longest.as_millis()).unwrap_or(u32::MAX);
    let millis = (most > 0 && random.bool()).then(|| random.u32(1..=most))?;
    Some(Choice::Latency(Duration::from_millis(millis.into())))
}
