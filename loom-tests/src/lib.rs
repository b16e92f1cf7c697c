//! Loom models of dunlin's shipped code.
