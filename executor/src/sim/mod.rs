//! Connections and random numbers that a test's seed decides.
//!
//! Under a seed, a connection cuts writes and reads short, and takes up to 100 ms of virtual time
//! to carry each write. So a timer can fire in the middle of a message. With no seed it does neither.
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[dunlin::main(seeds = 20)] /*
//! #[dunlin::test(seeds = 20)]
//! # */
//! async fn a_greeting_arrives_whole() -> std::io::Result<()> {
//!     let (mut client, mut server) = dunlin::sim::duplex(1024);
//!     client.write_all(b"hello").await?;
//!     let mut greeting = [0; 5];
//!     server.read_exact(&mut greeting).await?;
//!     assert_eq!(&greeting, b"hello");
//!
//!     client.link().reset();
//!     assert!(server.read_u8().await.is_err());
//!     Ok(())
//! }
//! # a_greeting_arrives_whole();
//! ```

mod listener;
mod pipe;
mod stream;

pub use listener::{Connector, Listener};
pub use stream::{Link, Stream, duplex};

use crate::scheduler::context;
use crate::serial::AsSerial;

/// A random number, which the seed fixes. Each task has a series of its own, so the numbers stay the
/// same while a failure is shrunk. With no seed, they differ from run to run.
///
/// ```
/// let number = |seed| {
///     let runtime = dunlin::runtime::Builder::new().seed(seed).build().unwrap();
///     runtime.block_on(async { dunlin::sim::random() })
/// };
/// assert_eq!(number(1), number(1));
/// assert_ne!(number(1), number(2));
/// ```
pub fn random() -> u64 {
    with_seed(|it| it.next_key()).map_or_else(unseeded, |key| key.random().u64(..))
}

/// Never inlined, because it uses a foreign thread-local for a stack that may move.
#[inline(never)]
fn unseeded() -> u64 {
    fastrand::u64(..)
}

fn with_seed<R>(decide: impl FnOnce(AsSerial<'_>) -> Option<R>) -> Option<R> {
    decide(AsSerial::of(&*context::scheduler()?)?)
}
