//! tokio's libraries, unchanged, on dunlin: the real crates, over loopback.

mod axum_serve;
mod bad_clients;
mod blocked_tasks;
mod differences;
mod embedded;
mod fixture;
mod gate;
mod green_server;
mod grpc;
mod guilty_handler;
mod http;
mod http2_client;
mod outside;
mod serve;
mod serve_downloads;
mod serve_drain;
mod serve_timeouts;
#[cfg(unix)]
mod service;
mod simulated;
mod slow_service;
mod sqlite;
#[path = "../../../executor/tests/support/mod.rs"]
mod support;
mod task_tracker;
mod tls;
mod tokio_modules;
mod traces;
