//! Random programs, and the results that they must give.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::closures::Mishap;
use crate::stalls::length_of_block;

/// One step, and the programs that it runs. Its result depends on all of theirs, and on their order.
pub(crate) struct Plan {
    pub(crate) step: Step,
    pub(crate) salt: u64,
    pub(crate) parts: Vec<Arc<Plan>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Yield,
    Sleep,
    /// Blocks the thread, which may be rescued.
    Stall {
        length: Duration,
        in_place: bool,
    },
    Migrate(usize),
    Echo,
    Descend(u32),
    Aligned,
    SideExit,
    Spawn,
    SpawnPinned,
    SpawnOnTokio,
    SpawnBlocking,
    /// Starts a copy of the first part as a task or a green thread, and aborts it.
    Abort {
        green: bool,
    },
    /// Runs a copy of the first part in a fork whose other branch panics.
    Panic,
    Fork,
    ForkAll,
    Green {
        migrating: bool,
    },
    Scope,
    /// Runs the parts as scoped tasks, after a scope that ends in some other way.
    ScopedTasks,
    /// Spawns the parts in the background.
    Background,
    /// Computes a tree of closures.
    Join(Caller, Mishap),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Caller {
    /// Whatever runs the plan.
    Here,
    BlockingJob,
    Green {
        migrating: bool,
    },
}

impl Step {
    fn join(random: &mut Rng) -> Self {
        let caller = match random.u32(..4) {
            0 => Caller::BlockingJob,
            1 => Caller::Green {
                migrating: random.bool(),
            },
            _ => Caller::Here,
        };
        let mishap = match (random.u32(..64), caller) {
            (0, _) => Mishap::Block(length_of_block(random) / 4),
            (1..16, _) => Mishap::Panic,
            (16..32, Caller::Green { .. }) => Mishap::Suspend,
            (32..48, Caller::Green { .. }) => Mishap::Hang,
            _ => Mishap::None,
        };
        Self::Join(caller, mishap)
    }
}

impl Plan {
    pub(crate) fn random(random: &mut Rng, workers: usize) -> Arc<Self> {
        Self::grow(random, workers, 5, true)
    }

    fn grow(random: &mut Rng, workers: usize, depth: u32, may_move: bool) -> Arc<Self> {
        let step = match random.u32(..46) {
            _ if random.u32(..3000) == 0 => Step::Stall {
                length: length_of_block(random),
                in_place: random.bool(),
            },
            0 => Step::Sleep,
            1 => Step::Echo,
            2..7 if may_move => Step::Migrate(random.usize(..workers)),
            7 => Step::Descend(random.u32(..500)),
            8 => Step::Aligned,
            9..11 => Step::SideExit,
            11..16 => Step::Spawn,
            16 => Step::SpawnPinned,
            17 => Step::SpawnOnTokio,
            18 => Step::SpawnBlocking,
            19..22 => Step::Abort {
                green: random.bool(),
            },
            22 => Step::Panic,
            23..28 => Step::Fork,
            28..31 => Step::ForkAll,
            31..34 => Step::Green {
                migrating: random.bool(),
            },
            34 => Step::Scope,
            35 => Step::Background,
            36..38 => Step::join(random),
            38..41 => Step::ScopedTasks,
            _ => Step::Yield,
        };
        let may_move = match step {
            Step::Spawn
            | Step::Background
            | Step::ScopedTasks
            | Step::Green { migrating: true } => true,
            Step::SpawnPinned | Step::SpawnOnTokio | Step::Scope | Step::Green { .. } => false,
            Step::Abort { green: true } => false,
            _ => may_move,
        };
        let parts = match step {
            _ if depth == 0 => 0,
            Step::Fork => 2,
            Step::ForkAll | Step::Spawn | Step::Scope | Step::ScopedTasks => random.usize(..6),
            _ => random.usize(1..3),
        };
        let parts = (0..parts)
            .map(|_| Self::grow(random, workers, depth - 1, may_move))
            .collect();
        Arc::new(Self {
            step,
            salt: random.u64(..),
            parts,
        })
    }

    pub(crate) fn result(&self) -> u64 {
        self.combine(self.parts.iter().map(|part| part.result()))
    }

    pub(crate) fn combine(&self, results: impl IntoIterator<Item = u64>) -> u64 {
        results.into_iter().fold(self.salt, |sum, result| {
            sum.rotate_left(7).wrapping_add(result)
        })
    }
}
