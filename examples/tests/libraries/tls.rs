//! rustls, through tokio-rustls, under `dunlin::hyper::serve`.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::fixture::{
    Pipes, fetch_on, get_request, hello, listen, read_until_closed, run_on, run_paused,
};

/// Both sides, for the name `localhost`.
pub(crate) struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    connector: TlsConnector,
    /// The server's, as PEM.
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Tls {
    pub(crate) fn new() -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = identity.signing_key.serialize_pem();
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![identity.cert.der().clone()],
                identity.signing_key.into(),
            );
        Self {
            acceptor: TlsAcceptor::from(Arc::new(server.unwrap())),
            connector: TlsConnector::from(Arc::new(client)),
            certificate: identity.cert.pem(),
            key,
        }
    }

    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> TlsStream<S> {
        let name = "localhost".try_into().unwrap();
        self.connector.connect(name, stream).await.unwrap()
    }

    /// In memory, until a drain begins after `lifetime`.
    fn serve(&self, lifetime: Duration) -> Pipes {
        let ((listener, pipes), acceptor) = (Pipes::listen(), self.acceptor.clone());
        let server =
            dunlin::hyper::serve(listener, hello()).with_graceful_shutdown(sleep(lifetime));
        dunlin::spawn(
            server
                .handshake(move |it| acceptor.accept(it))
                .into_future(),
        );
        pipes
    }
}

#[test]
fn https_works_while_every_resume_moves_and_a_wrong_name_is_refused() {
    let Tls {
        acceptor,
        connector,
        ..
    } = Tls::new();
    let mut runtime = dunlin::runtime::Builder::new();
    run_on(
        runtime.worker_threads(2).shuffle(true).build().unwrap(),
        async move {
            let (listener, address) = listen().await;
            let server =
                dunlin::hyper::serve(listener, hello()).handshake(move |it| acceptor.accept(it));
            dunlin::spawn(server.into_future());
            for (name, trusted) in [("elsewhere", false), ("localhost", true)] {
                let stream = TcpStream::connect(address).await.unwrap();
                let stream = connector.connect(name.try_into().unwrap(), stream).await;
                assert_eq!(stream.is_ok(), trusted);
                if let Ok(stream) = stream {
                    assert_eq!(fetch_on(stream, "/").await, "hello");
                }
            }
        },
    );
}

#[test]
fn a_handshake_that_stalls_holds_up_nobody_and_ends_at_the_header_timeout() {
    run_paused(async {
        let (tls, start) = (Tls::new(), Instant::now());
        let pipes = tls.serve(Duration::from_secs(1000));
        let stalled = [
            pipes.connect(),
            pipes.send(b"\x16\x03\x01\x02\x00\x01").await,
        ];
        let (late, mut idle) = (pipes.connect(), tls.connect(pipes.connect()).await);
        assert_eq!(
            fetch_on(tls.connect(pipes.connect()).await, "/").await,
            "hello"
        );
        assert_eq!(start.elapsed(), Duration::ZERO);

        sleep(Duration::from_secs(20)).await;
        // These end with TLS's own notice, or the reads would fail.
        tls.connect(late)
            .await
            .read_to_end(&mut Vec::new())
            .await
            .unwrap();
        idle.read_to_end(&mut Vec::new()).await.unwrap();
        for stream in stalled {
            read_until_closed(stream).await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(30));
    });
}

#[test]
fn a_drain_waits_for_a_handshake_that_has_begun_and_not_for_a_silent_client() {
    run_paused(async {
        let (tls, start) = (Tls::new(), Instant::now());
        let pipes = tls.serve(Duration::from_secs(1));
        let name = "localhost".try_into().unwrap();
        let mut begun = Box::pin(tls.connector.connect(name, pipes.connect()));
        assert!(futures_util::FutureExt::now_or_never(&mut begun).is_none());

        read_until_closed(pipes.connect()).await;
        assert_eq!(start.elapsed(), Duration::from_millis(1250));
        sleep(Duration::from_secs(10)).await;
        let mut stream = begun.await.unwrap();
        stream.write_all(get_request("/").as_bytes()).await.unwrap();
        assert!(read_until_closed(stream).await.ends_with(b"hello"));
    });
}
