//! Merge sort. A branch cannot borrow, so the branches share their input through an `Arc`.

use dunlin::fork;
use std::ops::Range;
use std::sync::Arc;

/// Runs of at most this length are sorted on one thread.
pub const CUT_OFF: usize = 2048;

/// A sorted copy of `keys[range]`.
#[dunlin::coroutine]
pub async fn parallel(keys: Arc<[u32]>, range: Range<usize>) -> Vec<u32> {
    if range.len() <= CUT_OFF {
        return sequential(&keys[range]);
    }
    let middle = range.start.midpoint(range.end);
    let left = parallel(keys.clone(), range.start..middle);
    let right = parallel(keys, middle..range.end);
    let (left, right) = fork::join(left, right).await;
    merge(&left, &right)
}

/// A sorted copy of `keys`, on one thread.
pub fn sequential(keys: &[u32]) -> Vec<u32> {
    let mut sorted = keys.to_vec();
    sorted.sort_unstable();
    sorted
}

/// Two sorted runs as one.
pub fn merge(left: &[u32], right: &[u32]) -> Vec<u32> {
    let mut merged = Vec::with_capacity(left.len() + right.len());
    let (mut l, mut r) = (0, 0);
    while l < left.len() && r < right.len() {
        let take_left = left[l] <= right[r];
        merged.push(left[l].min(right[r]));
        l += usize::from(take_left);
        r += usize::from(!take_left);
    }
    merged.extend_from_slice(&left[l..]);
    merged.extend_from_slice(&right[r..]);
    merged
}

/// `count` random keys, the same at every call.
pub fn random_keys(count: usize) -> Arc<[u32]> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| random.u32(..)).collect()
}
