//! Follows a client's bytes just far enough to know which part of a request it is in.
//!
//! hyper reads for a head, for a body and to notice a close, and hides which. It alone judges the
//! bytes: where they are malformed it closes the connection, so nothing here has an error.

use std::mem;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    Between,
    Head,
    /// HTTP/1 only.
    Body,
}

pub(super) enum Framing {
    /// So far there is only this much of HTTP/2's preface.
    Unknown(usize),
    Http1(Messages),
    Http2(Frames),
}

impl Default for Framing {
    fn default() -> Self {
        Self::Unknown(0)
    }
}

impl Framing {
    pub(super) fn read(&mut self, bytes: &[u8]) {
        match self {
            Self::Http1(messages) => messages.read(bytes),
            Self::Http2(frames) => frames.read(bytes),
            Self::Unknown(seen) => {
                let (before, expected) = PREFACE.split_at(*seen);
                if let Some(rest) = bytes.strip_prefix(expected) {
                    *self = Self::Http2(Frames::default());
                    self.read(rest);
                } else if expected.starts_with(bytes) {
                    *seen += bytes.len();
                } else {
                    *self = Self::Http1(Messages::default());
                    self.read(before);
                    self.read(bytes);
                }
            }
        }
    }

    pub(super) fn position(&self) -> Position {
        match self {
            Self::Unknown(0) => Position::Between,
            Self::Unknown(_) => Position::Head,
            Self::Http1(messages) => match messages.part {
                Part::Between => Position::Between,
                Part::Head { .. } | Part::WholeHead => Position::Head,
                _ => Position::Body,
            },
            Self::Http2(frames) if frames.is_in_head => Position::Head,
            Self::Http2(_) => Position::Between,
        }
    }
}

#[derive(Default)]
pub(super) struct Messages {
    part: Part,
    /// What has followed a whole head, and how much of that has been dealt with.
    ahead: Vec<u8>,
    used: usize,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Between,
    Head {
        is_line_empty: bool,
    },
    /// Only hyper can tell what comes next.
    WholeHead,
    Body {
        left: u64,
    },
    ChunkSize {
        size: u64,
        is_number_over: bool,
    },
    /// With its line end.
    Chunk {
        left: u64,
    },
    Trailers {
        is_line_empty: bool,
    },
}

const NEXT_CHUNK: Part = Part::ChunkSize {
    size: 0,
    is_number_over: false,
};

impl Messages {
    fn read(&mut self, bytes: &[u8]) {
        let rest = self.part.advance(bytes);
        self.ahead.extend_from_slice(rest);
    }

    /// For the head that hyper has just parsed. A chunked body has no `length`.
    pub(super) fn begin_body(&mut self, length: Option<u64>) {
        self.part = match length {
            Some(0) => Part::Between,
            Some(left) => Part::Body { left },
            None => NEXT_CHUNK,
        };
        self.used = self.ahead.len() - self.part.advance(&self.ahead[self.used..]).len();
        if self.used == self.ahead.len() {
            (self.ahead, self.used) = (Vec::new(), 0);
        }
    }
}

impl Part {
    /// Returns what follows a whole head.
    fn advance<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while let [first, rest @ ..] = bytes {
            let next = match self {
                Self::WholeHead => break,
                Self::Between if matches!(first, b'\r' | b'\n') => {
                    bytes = rest;
                    None
                }
                Self::Between => Some(Self::Head {
                    is_line_empty: false,
                }),
                Self::Head { is_line_empty } => {
                    skip_line(&mut bytes, is_line_empty).then_some(Self::WholeHead)
                }
                Self::Trailers { is_line_empty } => {
                    skip_line(&mut bytes, is_line_empty).then_some(Self::Between)
                }
                Self::Body { left } => skip(&mut bytes, left).then_some(Self::Between),
                Self::Chunk { left } => skip(&mut bytes, left).then_some(NEXT_CHUNK),
                Self::ChunkSize {
                    size,
                    is_number_over,
                } => {
                    bytes = rest;
                    match char::from(*first).to_digit(16).filter(|_| !*is_number_over) {
                        Some(digit) => *size = size.saturating_mul(16) | u64::from(digit),
                        None => *is_number_over = true,
                    }
                    (*first == b'\n').then_some(match *size {
                        0 => Self::Trailers {
                            is_line_empty: true,
                        },
                        size => Self::Chunk {
                            left: size.saturating_add(2),
                        },
                    })
                }
            };
            *self = next.unwrap_or(*self);
        }
        bytes
    }
}

/// Returns whether none is left.
fn skip(bytes: &mut &[u8], left: &mut u64) -> bool {
    let count = (*left).min(bytes.len() as u64);
    *bytes = &bytes[count as usize..];
    *left -= count;
    *left == 0
}

/// Returns whether an empty line has ended. A line may end with or without `\r`.
fn skip_line(bytes: &mut &[u8], is_line_empty: &mut bool) -> bool {
    let end = memchr::memchr(b'\n', bytes);
    *is_line_empty &= matches!(bytes[..end.unwrap_or(bytes.len())], [] | [b'\r']);
    *bytes = end.map_or(&[], |end| &bytes[end + 1..]);
    end.is_some() && mem::replace(is_line_empty, true)
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PING: u8 = 6;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

#[derive(Default)]
pub(super) struct Frames {
    header: [u8; 9],
    filled: usize,
    /// Of the payload, once the header is whole.
    left: u64,
    is_in_head: bool,
    pub(super) data_frames: u64,
    pub(super) pongs: u64,
}

impl Frames {
    fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.filled < self.header.len() {
                let count = bytes.len().min(self.header.len() - self.filled);
                self.header[self.filled..][..count].copy_from_slice(&bytes[..count]);
                (self.filled, bytes) = (self.filled + count, &bytes[count..]);
                if self.filled < self.header.len() {
                    return;
                }
                let [high, middle, low, kind, ..] = self.header;
                self.left = u32::from_be_bytes([0, high, middle, low]).into();
                self.is_in_head |= kind == HEADERS;
            }
            if skip(&mut bytes, &mut self.left) {
                self.filled = 0;
                match (self.header[3], self.header[4]) {
                    (HEADERS | CONTINUATION, flags) => self.is_in_head = flags & END_HEADERS == 0,
                    (DATA, _) => self.data_frames += 1,
                    (PING, flags) => self.pongs += u64::from(flags & ACK),
                    _ => {}
                }
            }
        }
    }
}

#[cfg(all(test, not(dunlin_loom)))]
mod tests {
    use super::Position::{Between, Body, Head};
    use super::*;

    /// A stream, the position after each of its bytes, and each head's end with its body's length.
    #[derive(Default)]
    struct Script(Vec<u8>, Vec<Position>, Vec<(usize, Option<u64>)>);

    impl Script {
        fn push(&mut self, bytes: impl AsRef<[u8]>, within: Position, after: Position) {
            self.0.extend(bytes.as_ref());
            self.1.resize(self.0.len() - 1, within);
            self.1.push(after);
        }

        fn check(&self, random: &mut fastrand::Rng) -> Framing {
            let (mut framing, mut start, rarity) = (Framing::default(), 0, random.u8(1..100));
            for end in
                (1..=self.0.len()).filter(|&end| end == self.0.len() || random.u8(..rarity) == 0)
            {
                framing.read(&self.0[start..end]);
                for (_, length) in self.2.iter().filter(|it| (start + 1..=end).contains(&it.0)) {
                    let Framing::Http1(messages) = &mut framing else {
                        panic!("not HTTP/1")
                    };
                    messages.begin_body(*length);
                }
                assert_eq!(
                    framing.position(),
                    self.1[end - 1],
                    "{:?}",
                    self.0[..end].escape_ascii().to_string()
                );
                start = end;
            }
            framing
        }
    }

    #[test]
    fn http1_is_followed_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut script = Script::default();
            for _ in 0..3 {
                if random.bool() {
                    script.push("\r\n", Between, Between);
                }
                let head =
                    ["POST / HTTP/1.1\r\na: b\r\n\r\n", "PUT / HTTP/1.1\n\n"][random.usize(..2)];
                let data =
                    Vec::from_iter((0..random.usize(1..40)).map(|_| b"\r\n0"[random.usize(..3)]));
                let length = [Some(0), Some(data.len() as u64), None][random.usize(..3)];
                script.push(head, Head, if length == Some(0) { Between } else { Body });
                script.2.push((script.0.len(), length));
                match length {
                    Some(0) => {}
                    Some(_) => script.push(data, Body, Between),
                    None => {
                        script.push(format!("{:X} ;a=1\r\n", data.len()), Body, Body);
                        script.push(data, Body, Body);
                        let end = ["\r\n0\r\n\r\n", "\r\n00\r\na: b\r\n\r\n"][random.usize(..2)];
                        script.push(end, Body, Between);
                    }
                }
            }
            script.check(&mut random);
        }
    }

    #[test]
    fn http2_is_followed_however_it_is_cut() {
        let (mut random, mut script) = (fastrand::Rng::with_seed(1), Script::default());
        script.push(PREFACE, Head, Between);
        for (kind, flags, length, [before, within, after]) in [
            (DATA, 0, 0, [Between; 3]),
            (PING, 0, 8, [Between; 3]),
            (HEADERS, 0, 5, [Between, Head, Head]),
            (CONTINUATION, END_HEADERS, 5, [Head, Head, Between]),
            (PING, ACK, 8, [Between; 3]),
            (DATA, 0, 200, [Between; 3]),
        ] {
            script.push([0, 0, length, kind, flags, 0, 0, 0, 1], before, within);
            if length > 0 {
                script.push(vec![1; length.into()], within, after);
            }
        }
        for _ in 0..1000 {
            let Framing::Http2(frames) = script.check(&mut random) else {
                panic!("not HTTP/2")
            };
            assert_eq!((frames.data_frames, frames.pongs), (2, 1));
        }
    }
}
