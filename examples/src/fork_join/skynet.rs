//! Skynet: each node starts ten more, and the leaves' numbers are summed on the way back.

use dunlin::fork;

/// The sum of the `leaves` numbers from `first` on. `leaves` is a power of ten.
#[dunlin::coroutine]
pub async fn parallel(first: u64, leaves: u64) -> u64 {
    if leaves <= 1 {
        return first;
    }
    let each = leaves / 10;
    let children = (0..10).map(move |child| parallel(first + child * each, each));
    fork::join_all(children).await.into_iter().sum()
}

/// The sum of the numbers below `leaves`, by formula.
pub fn expected(leaves: u64) -> u64 {
    leaves * (leaves - 1) / 2
}
