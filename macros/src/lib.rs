//! The attribute macros of dunlin. Use them through that crate.
