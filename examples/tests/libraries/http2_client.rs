//! An HTTP/2 client that does only what a test tells it to.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
pub(crate) const PING: u8 = 6;
pub(crate) const GO_AWAY: u8 = 7;
pub(crate) const WINDOW_UPDATE: u8 = 8;

pub(crate) const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

pub(crate) struct Client<S> {
    pub(crate) stream: S,
    pub(crate) answers_pings: bool,
}

pub(crate) struct Frame {
    pub(crate) kind: u8,
    flags: u8,
    pub(crate) length: usize,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Client<S> {
    /// Its windows are so large that it has nothing to say during a download, unless it is pinged.
    pub(crate) async fn new(stream: S) -> Self {
        Self::with_window(stream, 1 << 30).await
    }

    pub(crate) async fn with_window(mut stream: S, window: u32) -> Self {
        (stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await).unwrap();
        let answers_pings = true;
        let mut client = Self {
            stream,
            answers_pings,
        };
        let initial_window = [&[0, 4][..], &window.to_be_bytes()].concat();
        client.send(SETTINGS, 0, 0, &initial_window).await;
        (client.send(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes())).await;
        client
    }

    /// If the server has closed, the next read shows that.
    pub(crate) async fn send(&mut self, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
        let [_, length @ ..] = (payload.len() as u32).to_be_bytes();
        let frame = [&length[..], &[kind, flags, 0, 0, 0, stream], payload].concat();
        _ = self.stream.write_all(&frame).await;
    }

    /// Sends `GET path` on stream 1.
    pub(crate) async fn get(&mut self, path: &str) {
        self.send_head(0x82, path, END_STREAM).await;
    }

    /// Sends the head of `POST path` on stream 1.
    pub(crate) async fn post(&mut self, path: &str) {
        self.send_head(0x83, path, 0).await;
    }

    /// Asks for a tunnel on stream 1.
    pub(crate) async fn connect(&mut self) {
        let fields = b"\x02\x07CONNECT\x01\x06test:1";
        self.send(HEADERS, END_HEADERS, 1, fields).await;
    }

    async fn send_head(&mut self, method: u8, path: &str, flags: u8) {
        let start = [method, 0x86, 0x04, path.len() as u8];
        let fields = [&start, path.as_bytes(), b"\x01\x04test"].concat();
        self.send(HEADERS, END_HEADERS | flags, 1, &fields).await;
    }

    /// The next frame, after any answer that it asks for. `None` if the server has closed.
    pub(crate) async fn receive(&mut self) -> Option<Frame> {
        let mut head = [0; 9];
        self.stream.read_exact(&mut head).await.ok()?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        let (kind, flags, mut payload) = (head[3], head[4], vec![0; length]);
        self.stream.read_exact(&mut payload).await.ok()?;
        match (kind, flags) {
            (SETTINGS, 0) => self.send(SETTINGS, ACK, 0, &[]).await,
            (PING, 0) if self.answers_pings => self.send(PING, ACK, 0, &payload).await,
            _ => {}
        }
        Some(Frame {
            kind,
            flags,
            length,
        })
    }

    pub(crate) async fn receive_until(&mut self, kind: u8) -> Frame {
        loop {
            let frame = self.receive().await.expect("cut off");
            if frame.kind == kind {
                return frame;
            }
        }
    }

    /// The kinds of the frames that come before the server closes.
    pub(crate) async fn receive_until_closed(&mut self) -> Vec<u8> {
        let mut kinds = Vec::new();
        while let Some(frame) = self.receive().await {
            kinds.push(frame.kind);
        }
        kinds
    }

    /// The length of the rest of the response's body.
    pub(crate) async fn download(&mut self, bytes_per_second: u32) -> usize {
        let mut received = 0;
        loop {
            let frame = self.receive_until(DATA).await;
            received += frame.length;
            if frame.flags & END_STREAM != 0 {
                return received;
            }
            tokio::time::sleep(Duration::from_secs(frame.length as u64) / bytes_per_second).await;
        }
    }
}
