//! Tells whether an HTTP/1 client has yet to send some of a request's body.
//!
//! hyper reads both for a body and to notice a close, and hides which. This errs only one way: a
//! body that is said to be unfinished is so, as long as hyper has used up all that it has read.

use crate::sync::Counter;

/// The shortest chunked body. Each ends as this does, in an empty line.
const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

#[derive(Default)]
pub(super) struct Upload {
    /// At most this many bytes of the latest read follow the end of a head.
    after_head: Counter,
    /// At least this many bytes of the body are to come.
    left: Counter,
    is_chunked: Counter,
    last_four_bytes: Counter,
}

impl Upload {
    /// `expects_head` only makes the count more exact, at the cost of a search.
    pub(super) fn note_read(&self, bytes: &[u8], expects_head: bool) {
        let head = expects_head.then(|| end_of_head(bytes)).flatten();
        self.after_head
            .set((bytes.len() - head.unwrap_or(0)) as u64);
        (self.left).set(self.left.get().saturating_sub(bytes.len() as u64));
        let tail = bytes[bytes.len().saturating_sub(4)..].iter();
        let before = self.last_four_bytes.get() as u32;
        (self.last_four_bytes).set(
            tail.fold(before, |all, &it| all << 8 | u32::from(it))
                .into(),
        );
    }

    /// For a head, which has ended in the latest read. A chunked body has no `length`.
    pub(super) fn begin(&self, length: Option<u64>) {
        let least = length.unwrap_or(LAST_CHUNK.len() as u64);
        self.left.set(least.saturating_sub(self.after_head.get()));
        self.is_chunked.set(length.is_none().into());
    }

    pub(super) fn is_unfinished(&self) -> bool {
        let tail = (self.last_four_bytes.get() as u32).to_be_bytes();
        self.left.get() > 0 || self.is_chunked() && !LAST_CHUNK.ends_with(&tail)
    }

    /// If so, it may be unfinished although it does not seem so.
    pub(super) fn is_chunked(&self) -> bool {
        self.is_chunked.get() != 0
    }
}

/// The length up to the first line that may be empty. A line may end with or without `\r`.
fn end_of_head(bytes: &[u8]) -> Option<usize> {
    let ends_empty_line = |&end: &usize| {
        matches!(
            bytes[..end],
            [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']
        )
    };
    let end = memchr::memchr_iter(b'\n', bytes).find(ends_empty_line)?;
    Some(end + 1)
}

#[cfg(all(test, not(dunlin_loom)))]
mod tests {
    use super::*;

    /// Whether the body seems unfinished after each read from the one that ends the head.
    fn verdicts(head: &str, body: &str, length: Option<u64>, cuts: &[usize]) -> Vec<(usize, bool)> {
        let (upload, message, mut start) = (Upload::default(), [head, body].concat(), 0);
        let verdict = |&end: &usize| {
            upload.note_read(&message.as_bytes()[start..end], start < head.len());
            if (start + 1..=end).contains(&head.len()) {
                upload.begin(length);
            }
            start = end;
            (end >= head.len()).then(|| (end - head.len(), upload.is_unfinished()))
        };
        cuts.iter().filter_map(verdict).collect()
    }

    #[test]
    fn a_whole_body_never_seems_unfinished_however_it_is_read() {
        let mut random = fastrand::Rng::with_seed(1);
        let heads = [
            "POST / HTTP/1.1\r\na: b\r\n\r\n",
            "\r\nPOST / HTTP/1.1\na: b\n\n",
        ];
        for _ in 0..5000 {
            let head = heads[random.usize(..2)];
            let data = String::from_iter(
                (0..random.usize(1..10)).map(|_| ['\r', '\n', 'x'][random.usize(..3)]),
            );
            let (body, length) = match random.bool() {
                true => (format!("{}\r\n{data}\r\n0\r\n\r\n", data.len()), None),
                false => (data.clone(), Some(data.len() as u64)),
            };
            let total = head.len() + body.len();
            let cuts =
                Vec::from_iter((1..=total).filter(|&end| end == total || random.u8(..8) == 0));
            let last = verdicts(head, &body, length, &cuts).pop();
            assert_eq!(
                last,
                Some((body.len(), false)),
                "{head:?} {body:?} {cuts:?}"
            );
        }
    }

    #[test]
    fn a_body_that_lacks_any_byte_seems_unfinished() {
        let head = "POST / HTTP/1.1\r\na: b\r\n\r\n";
        for (body, length) in [("a\r\n\r\nb", Some(6)), ("2\r\nab\r\n0\r\n\r\n", None)] {
            for sent in 0..body.len() {
                let seen = verdicts(head, body, length, &[head.len() + sent]);
                assert_eq!(seen, [(sent, true)], "{body:?}");
            }
        }
    }
}
