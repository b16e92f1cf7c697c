//! Fibonacci numbers the slow way, with a fork at every call: nearly all overhead.

use dunlin::fork;

/// The `n`th Fibonacci number.
#[dunlin::coroutine]
pub async fn parallel(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = fork::join(parallel(n - 1), parallel(n - 2)).await;
    a + b
}

/// The same number, by iteration.
pub fn expected(n: u32) -> u64 {
    (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0
}
