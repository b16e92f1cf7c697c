//! Which of two ready jobs runs first.

/// How a task or a green thread shares the workers with others.
///
/// What it spawns or forks inherits its priority, unless a builder sets another. Tasks from
/// `tokio::spawn` have none.
///
/// ```
/// use dunlin::task::{Builder, Priority};
///
/// # #[dunlin::main] async fn main() -> std::io::Result<()> {
/// let report = Builder::new().priority(Priority::Background).spawn(async {
///     let mut total = 0;
///     for page in 0..100 {
///         total += page;
///         dunlin::task::yield_now().await;
///     }
///     total
/// })?;
/// assert_eq!(report.await?, 4950);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// It takes its turn with the others.
    #[default]
    Normal,
    /// It runs when no other work is ready. Under any load, a worker still gives one poll in 32 to
    /// its background work.
    ///
    /// A poll is never interrupted, so other work may wait for one. Keep them short.
    Background,
}
