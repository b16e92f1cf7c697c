//! rustls, through tokio-rustls, under hyper.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::fixture::{fetch_on, hello, listen, run_on};

#[test]
fn https_works_while_every_resume_moves_and_a_wrong_name_is_refused() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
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
    let acceptor = TlsAcceptor::from(Arc::new(server.unwrap()));
    let connector = TlsConnector::from(Arc::new(client));

    let runtime = dunlin::runtime::Builder::new()
        .worker_threads(2)
        .shuffle(true)
        .build()
        .unwrap();
    run_on(runtime, async move {
        let (listener, address) = listen().await;
        dunlin::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(stream).await else {
                    continue;
                };
                let http = hyper::server::conn::http1::Builder::new();
                dunlin::spawn(
                    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(hello())),
                );
            }
        });
        for (name, trusted) in [("elsewhere", false), ("localhost", true)] {
            let stream = TcpStream::connect(address).await.unwrap();
            let stream = connector.connect(name.try_into().unwrap(), stream).await;
            assert_eq!(stream.is_ok(), trusted);
            if let Ok(stream) = stream {
                assert_eq!(fetch_on(stream, "/").await, "hello");
            }
        }
    });
}
