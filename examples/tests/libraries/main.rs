//! tokio's libraries, unchanged, on dunlin: the real crates, over loopback.

mod bad_clients;
mod differences;
mod embedded;
mod fixture;
mod green_server;
mod http;
mod serve;
#[cfg(unix)]
mod service;
#[path = "../../../executor/tests/support/mod.rs"]
mod support;
mod tls;
mod tokio_modules;
mod traces;
