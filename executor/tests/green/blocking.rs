//! std's I/O traits over tokio's.

use std::io::{BufRead, BufWriter, Cursor, ErrorKind, IoSlice, Read, Seek, SeekFrom, Write};

use dunlin::green::{self, Blocking};
use tokio::io::{BufReader, duplex};
use tokio::net::{TcpListener, TcpStream};

use crate::in_green;

#[test]
fn both_ends_of_a_socket_stream_on_one_worker() {
    let sent: Vec<u8> = (0..4_000_000).map(|index| (index % 251) as u8).collect();
    let expected = sent.clone();
    let received = in_green(1, move || {
        let listener = green::wait(TcpListener::bind("127.0.0.1:0")).unwrap();
        let near = green::wait(TcpStream::connect(listener.local_addr().unwrap())).unwrap();
        let (far, _) = green::wait(listener.accept()).unwrap();
        let (mut near, mut received) = (Blocking::new(near), Vec::new());
        green::scope(|scope| {
            scope.spawn(|| Blocking::new(far).read_to_end(&mut received).unwrap());
            near.write_all(&sent).unwrap();
            near.shutdown().unwrap();
        });
        received
    });
    assert!(received == expected);
}

#[test]
fn lines_arrive_whole_through_a_narrow_pipe() {
    let lines = in_green(1, || {
        let (near, far) = duplex(3);
        green::scope(|scope| {
            // Dropping the buffer flushes it, which suspends inside a destructor.
            scope.spawn(|| write!(BufWriter::new(Blocking::new(near)), "first\nsecond").unwrap());
            let lines = Blocking::new(BufReader::new(far)).lines();
            lines.collect::<Result<Vec<_>, _>>()
        })
    });
    assert_eq!(lines.unwrap(), ["first", "second"]);
}

#[test]
fn seeks_and_vectored_writes_reach_the_inner_value() {
    let (position, contents) = in_green(1, || {
        let mut file = Blocking::new(Cursor::new(Vec::new()));
        let parts = [IoSlice::new(b"abc"), IoSlice::new(b"def")];
        assert_eq!(file.write_vectored(&parts).unwrap(), 6);
        let position = file.seek(SeekFrom::End(-2)).unwrap();
        file.write_all(b"X").unwrap();
        (position, file.into_inner().into_inner())
    });
    assert_eq!((position, &contents[..]), (4, &b"abcdXf"[..]));
}

#[test]
fn errors_pass_through_and_an_empty_read_does_not_wait() {
    in_green(1, || {
        let (near, far) = duplex(8);
        let mut near = Blocking::new(near);
        assert_eq!(near.read(&mut []).unwrap(), 0);
        drop(far);
        assert_eq!(near.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}
