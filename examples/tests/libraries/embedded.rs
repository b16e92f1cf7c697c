//! `tokio_handle`: dunlin inside an application that already has tokio.

use axum::routing::get;
use dunlin::runtime::{Builder, Runtime};

use crate::fixture::{Server, client, fetch, hello, run_on};
use crate::support::DEADLINE;

fn application() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .thread_name("application")
        .enable_all()
        .build()
        .unwrap()
}

fn embedded_in(handle: &tokio::runtime::Handle) -> Runtime {
    Builder::new()
        .worker_threads(2)
        .tokio_handle(handle.clone())
        .build()
        .unwrap()
}

#[test]
fn tokios_tasks_run_on_the_applications_runtime_and_may_block_in_place() {
    let application = application();
    run_on(embedded_in(application.handle()), async {
        let name = tokio::spawn(async {
            tokio::task::block_in_place(|| std::thread::current().name().map(String::from))
        });
        assert_eq!(name.await.unwrap().as_deref(), Some("application"));
    });
    assert_eq!(
        application
            .block_on(application.spawn(async { 1 }))
            .unwrap(),
        1,
        "it outlives dunlin"
    );
}

#[test]
fn servers_and_clients_use_the_applications_tokio() {
    let application = application();
    run_on(embedded_in(application.handle()), async {
        let app = hello().route(
            "/worker",
            get(async || dunlin::runtime::worker_index().is_some().to_string()),
        );
        for (server, on_worker) in [(Server::Axum, "false"), (Server::Dunlin, "true")] {
            let address = server.spawn(app.clone()).await;
            assert_eq!(fetch(address, "/worker").await, on_worker);
            let response = client()
                .build()
                .unwrap()
                .get(format!("http://{address}/"))
                .send()
                .await;
            assert_eq!(response.unwrap().text().await.unwrap(), "hello");
        }
    });
}

#[test]
fn an_async_main_builds_uses_and_drops_dunlin() {
    application().block_on(async {
        let runtime = embedded_in(&tokio::runtime::Handle::current());
        let task = runtime.spawn(async {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            dunlin::runtime::worker_index()
        });
        assert!(
            tokio::time::timeout(DEADLINE, task)
                .await
                .unwrap()
                .unwrap()
                .is_some()
        );
    });
}
