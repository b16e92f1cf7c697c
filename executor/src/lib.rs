//! A runtime for work that moves between OS threads.

// Floor 1
mod sync;

// Floor 2
pub mod tls;

// Floor 3

// Floor 4

// Floor 5

// Floor 6

// Floor 7
