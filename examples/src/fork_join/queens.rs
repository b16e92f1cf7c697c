//! Counting the ways to place n queens on an n by n board, so that none attacks another.

use dunlin::fork;

/// A board whose first rows have their queens. Each mask has a bit for each square of the next row.
#[derive(Clone, Copy, Debug)]
pub struct Board {
    squares: u32,
    columns: u32,
    rising: u32,
    falling: u32,
}

impl Board {
    /// An empty board with `n` squares a side.
    ///
    /// # Panics
    ///
    /// If `n` is 32 or more.
    pub fn new(n: u32) -> Self {
        assert!(n < 32, "a board has at most 31 squares a side");
        Self {
            squares: (1 << n) - 1,
            columns: 0,
            rising: 0,
            falling: 0,
        }
    }

    /// The boards that have one more queen.
    pub fn successors(self) -> impl Iterator<Item = Self> {
        let mut free = self.squares & !(self.columns | self.rising | self.falling);
        std::iter::from_fn(move || {
            let queen = free & free.wrapping_neg();
            free ^= queen;
            (queen != 0).then_some(Self {
                columns: self.columns | queen,
                rising: (self.rising | queen) << 1,
                falling: (self.falling | queen) >> 1,
                ..self
            })
        })
    }

    /// The cut-off: whether so few rows are left that forking no longer pays.
    pub fn is_small(self) -> bool {
        (self.squares & !self.columns).count_ones() <= 8
    }
}

/// The number of ways to complete `board`.
#[dunlin::coroutine]
pub async fn parallel(board: Board) -> u64 {
    if board.is_small() {
        return sequential(board);
    }
    fork::join_all(board.successors().map(parallel))
        .await
        .into_iter()
        .sum()
}

/// The same number, on one thread.
pub fn sequential(board: Board) -> u64 {
    if board.columns == board.squares {
        return 1;
    }
    board.successors().map(sequential).sum()
}
