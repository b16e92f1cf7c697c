//! Unbalanced tree search: counting the nodes of a random tree that is generated as it is walked.
//!
//! A node has four children or none, and 0.99 on average. Most subtrees are thus a single node and
//! a few are huge, and nothing tells them apart in advance. There is no cut-off.

use dunlin::{Frame, fork};
use fastrand::Rng;

/// A node, which determines the whole subtree below it.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    seed: u64,
    /// How many children it has.
    pub children: u32,
}

impl Node {
    /// A root with the given number of children, each of which has about 100 descendants.
    pub fn root(children: u32) -> Self {
        Self { seed: 1, children }
    }

    /// Generates a child. The rounds of hashing stand for the work that a search does at a node.
    pub fn child(self, index: u32) -> Self {
        let hash = |seed, _| Rng::with_seed(seed).u64(..);
        let seed = (0..64).fold(self.seed.wrapping_add(index.into()), hash);
        Self {
            seed,
            children: if seed % 10_000 < 2475 { 4 } else { 0 },
        }
    }
}

/// The number of nodes below `node`.
#[dunlin::coroutine]
pub async fn parallel(node: Node) -> u64 {
    fork::join_all(subtrees(node)).await.into_iter().sum()
}

fn subtrees(node: Node) -> impl Iterator<Item = Frame<'static, u64>> {
    (0..node.children).map(move |index| subtree(node, index))
}

#[dunlin::coroutine]
async fn subtree(parent: Node, index: u32) -> u64 {
    match parent.child(index) {
        Node { children: 0, .. } => 1,
        node => 1 + fork::join_all(subtrees(node)).await.iter().sum::<u64>(),
    }
}

/// The same number, on one thread.
pub fn sequential(node: Node) -> u64 {
    (0..node.children)
        .map(|index| 1 + sequential(node.child(index)))
        .sum()
}
