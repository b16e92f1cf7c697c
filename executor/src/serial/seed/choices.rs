//! The choices of a seed.

use std::collections::BTreeSet;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;

/// The logical time for which a ready task waits, unless a choice says otherwise.
pub(super) const TURN: u64 = 1 << 10;

/// A seed, or what is left of it once a failure has been shrunk. It prints as `DUNLIN_SEED` takes it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seed {
    pub(crate) number: u64,
    /// The only choices to make, and the tasks that a report shows.
    pub(crate) only: Option<BTreeSet<Label>>,
}

/// Stands for a task or for one of its choices, whatever the others do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key(u64);

/// A key that is short enough to print. Choices that share one are made or left out together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Label(u32);

/// One departure from the plain schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// Each of the task's waits is this many times as long.
    Lag(u64),
    /// A ready task waits this long, in place of a `TURN`.
    Wait(u64),
    Worker(usize),
    /// How much of tokio's budget a poll gets.
    Budget(u8),
    /// How many forks run in place before one is stolen.
    Theft(u8),
    /// For a simulated connection: the bytes that a write or a read gets, and the time in transit.
    ShortWrite(usize),
    ShortRead(usize),
    Latency(Duration),
}

impl Key {
    /// The key of this one's `part`. It is SplitMix64's mix, which never changes.
    pub(crate) fn of(self, part: u64) -> Self {
        let mut bits = (self.0.rotate_left(1) ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ bits >> 31)
    }

    pub(super) fn label(self) -> Label {
        Label((self.0 >> 40) as u32)
    }

    pub(crate) fn random(self) -> Rng {
        Rng::with_seed(self.0)
    }
}

/// The kinds of choice that one seed leans on. One kind can hide the bugs that another finds, as
/// latency keeps two requests from racing, so each seed has only some.
#[derive(Clone, Copy)]
pub(crate) struct Mix {
    has_lags: bool,
    has_stalls: bool,
    has_tight_budgets: bool,
    has_many_moves: bool,
    pub(crate) has_latency: bool,
    /// tokio has one queue for the tasks that it has woken itself, and one for the rest, which comes
    /// first once in this many polls. At its default, a task that yields goes on ahead of new ones.
    pub(crate) global_queue_interval: u32,
}

/// Each draws from `random`, and returns `None` for what the plain schedule does.
impl Mix {
    pub(super) fn new(random: &mut Rng) -> Self {
        Self {
            has_lags: random.bool(),
            has_stalls: random.bool(),
            has_tight_budgets: random.bool(),
            has_latency: random.bool(),
            has_many_moves: random.u8(..4) == 0,
            global_queue_interval: [2, 2, 3, 31][usize::from(random.u8(..4))],
        }
    }

    /// Some races need one task to fall behind for many steps, which even chances hardly ever give.
    pub(super) fn lag(self, random: &mut Rng) -> Option<Choice> {
        (self.has_lags && random.u8(..4) == 0).then(|| Choice::Lag(8 << random.u8(..3)))
    }

    /// Near an exponential, under which each ready task is as likely as any other to come next. A
    /// stall is far longer, so that a task stops in the middle of its work.
    pub(super) fn wait(self, random: &mut Rng) -> Option<Choice> {
        let halvings = u64::from(random.u32(..).leading_zeros());
        let wait = (halvings * TURN + random.u64(..TURN)) * 2 / 3;
        let is_stall = self.has_stalls && random.u8(..8) == 0;
        Some(Choice::Wait(if is_stall { wait * 32 } else { wait }))
    }

    /// The steps go on from there, so each task moves. That costs a switch of threads, which is most
    /// of the time of a short run.
    pub(super) fn worker(self, random: &mut Rng, workers: usize, last: usize) -> Option<Choice> {
        let one_in = if self.has_many_moves { 2 } else { 8 };
        // Not `Rng::usize`, whose numbers depend on the machine's word.
        let other = (workers > 1).then(|| last + random.u64(1..workers as u64) as usize)?;
        (random.u8(..one_in) == 0).then_some(Choice::Worker(other % workers))
    }

    pub(super) fn budget(self, random: &mut Rng) -> Option<Choice> {
        if self.has_tight_budgets {
            // Some polls still get all, for a loop may need many operations to get anywhere.
            (random.u8(..8) > 0).then(|| Choice::Budget(random.u8(..3)))
        } else {
            random.bool().then(|| Choice::Budget(few(random)))
        }
    }
}

impl Choice {
    /// A theft makes two more polls, so at one in two a whole tree would become tasks.
    pub(super) fn theft(random: &mut Rng) -> Option<Self> {
        (random.u8(..3) == 0).then(|| Self::Theft(few(random)))
    }

    /// Whether it only changes which steps are taken where, which a list of them shows anyway.
    pub(crate) fn is_evident(self) -> bool {
        matches!(
            self,
            Self::Lag(_) | Self::Wait(_) | Self::Worker(_) | Self::Theft(_)
        )
    }
}

/// Mostly 0 to 2, but it can reach far into a long poll.
fn few(random: &mut Rng) -> u8 {
    let bits = random.u8(1..=6).min(random.u8(1..=6));
    random.u8(..1 << bits)
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lag(_) => f.write_str("it lags"),
            Self::Wait(..TURN) => f.write_str("it runs early"),
            Self::Wait(_) => f.write_str("it runs late"),
            Self::Worker(worker) => write!(f, "it goes to worker {worker}"),
            Self::Budget(left) => write!(f, "its budget is cut to {left}"),
            Self::Theft(before) => write!(f, "its fork {} is stolen", before + 1),
            Self::ShortWrite(bytes) => write!(f, "a write is cut to {bytes} B"),
            Self::ShortRead(bytes) => write!(f, "a read is cut to {bytes} B"),
            Self::Latency(time) => write!(f, "a write takes {time:?} to arrive"),
        }
    }
}

impl From<u64> for Seed {
    fn from(number: u64) -> Self {
        Self { number, only: None }
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        match &self.only {
            None => Ok(()),
            Some(only) => {
                let labels = Vec::from_iter(only.iter().map(|it| format!("{:06x}", it.0)));
                write!(f, ":{}", labels.join("."))
            }
        }
    }
}

impl FromStr for Seed {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let Some((number, labels)) = text.split_once(':') else {
            return text.parse::<u64>().map(Self::from);
        };
        let label = |text: &str| u32::from_str_radix(text.trim(), 16).map(Label);
        let only = labels.split_terminator('.').map(label);
        Ok(Self {
            number: number.trim().parse()?,
            only: Some(only.collect::<Result<_, _>>()?),
        })
    }
}
