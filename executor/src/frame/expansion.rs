//! What `#[coroutine]` expands to. None of it is public interface.

pub use super::body::{Arguments, body, local_ramp, ramp};
pub use super::elide::{Elided, ElidedExit, elided_body};
pub use super::exit::{Continuation, PlaceInFrame};
pub use super::pool::pool;
pub use super::scope::{Awaited, PollAsUsual, Scope};

/// Spells the type `!`, which stable Rust accepts only as the result of a function.
pub type Never = <fn() -> ! as Function>::Output;

pub trait Function {
    type Output;
}

impl<T> Function for fn() -> T {
    type Output = T;
}
