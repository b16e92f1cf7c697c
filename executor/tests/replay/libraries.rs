//! Servers from the ecosystem run under seeds and in virtual time.

use dunlin::runtime::Builder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::support::isolated;
use crate::{millis, paused};

fn router() -> axum::Router {
    let slowly = || async {
        dunlin::spawn(sleep(millis(2)))
            .await
            .map(|()| "hello")
            .unwrap()
    };
    axum::Router::new().route("/", axum::routing::get(slowly))
}

async fn ask(address: std::net::SocketAddr) {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";
    stream.write_all(request).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("hello"), "{reply}");
}

#[test]
fn axum_serves_and_shuts_down_gracefully() {
    isolated(|| {
        let in_real_time = |seed| Builder::new().seed(seed).start_paused(false).build();
        let runtimes = (0..20).map(|seed| in_real_time(seed).unwrap());
        for runtime in runtimes.chain(paused()) {
            runtime.block_on(async {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let (address, (stop, stopped)) =
                    (listener.local_addr().unwrap(), oneshot::channel());
                let server = axum::serve(listener, router());
                let server = server.with_graceful_shutdown(async { stopped.await.unwrap() });
                let server = dunlin::spawn(server.into_future());
                for client in [(); 3].map(|()| dunlin::spawn(ask(address))) {
                    client.await.unwrap();
                }
                stop.send(()).unwrap();
                server.await.unwrap().unwrap();
            });
        }
    });
}
