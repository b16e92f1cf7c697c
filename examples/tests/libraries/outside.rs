//! Tests a server from a plain thread, which nothing that happens in the runtime can hold up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use axum::Router;
use dunlin::runtime::Runtime;
use tokio::sync::oneshot;

use crate::fixture::{Server, listen};
use crate::support::DEADLINE;

/// Where the server's future is awaited.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Host {
    BlockOn,
    DunlinTask,
    TokioTask,
}

impl Host {
    pub(crate) const ALL: [Self; 3] = [Self::BlockOn, Self::DunlinTask, Self::TokioTask];

    /// Serves `app` for as long as `test` runs.
    pub(crate) fn serve(
        self,
        runtime: &Runtime,
        server: Server,
        app: Router,
        test: impl FnOnce(SocketAddr),
    ) {
        let (listener, address) = runtime.block_on(listen());
        self.run(runtime, server.serve(listener, app), || test(address));
    }

    pub(crate) fn run(
        self,
        runtime: &Runtime,
        serving: impl Future<Output = io::Result<()>> + Send + 'static,
        test: impl FnOnce(),
    ) {
        let serving = async move {
            match self {
                Self::BlockOn => serving.await,
                Self::DunlinTask => dunlin::spawn(serving).await.unwrap(),
                Self::TokioTask => tokio::spawn(serving).await.unwrap(),
            }
        };
        thread::scope(|scope| {
            let (_stop_on_drop, stopped) = oneshot::channel::<()>();
            scope.spawn(|| {
                runtime.block_on(async {
                    tokio::select! {
                        ended = serving => panic!("the server ended: {ended:?}"),
                        _ = stopped => {}
                    }
                });
            });
            test();
        });
    }
}

/// An HTTP/1 connection that is kept alive.
pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub(crate) fn get(&mut self, path: &str) -> String {
        self.request(path);
        self.response()
    }

    pub(crate) fn request(&mut self, path: &str) {
        let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
    }

    /// The body of the next response, which must be a success.
    pub(crate) fn response(&mut self) -> String {
        let lines = (&mut self.0).lines().map(|it| it.expect("no answer"));
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(head.first().map(String::as_str), Some("HTTP/1.1 200 OK"));
        let length = head
            .iter()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).expect("the body stopped");
        String::from_utf8(body).unwrap()
    }
}
