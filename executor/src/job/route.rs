//! Where a job may run next, packed into the 32 bits that a cell has for it.

use super::{GreenKind, Kind, Priority};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Any worker. The route's worker is the one that ran the job last.
    Anywhere,
    /// The route's worker, for one poll, unless it stalls.
    Preferably,
    /// The route's worker, for one poll.
    Once,
    /// The route's worker, until the job is unpinned.
    Pinned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route(pub(super) u32);

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    mask: u32,
}

const fn field(shift: u32, bits: u32) -> Field {
    let mask = ((1 << bits) - 1) << shift;
    Field { shift, mask }
}

const WORKER: Field = field(0, 16);
const PLACE: Field = field(16, 2);
const SETTLED: Field = field(18, 1);
const BACKGROUND: Field = field(19, 1);
const REFUSED: Field = field(20, 1);
const STOLEN: Field = field(21, 1);
const KIND: Field = field(30, 2);

// Work that never settles has another use for that bit.
const STARTED: Field = SETTLED;
const ISOLATED: Field = SETTLED;
/// The value of `KIND` for a green thread that moves.
const MOVING_GREEN: u32 = Kind::Green as u32 + 1;

impl Route {
    /// One index is kept for "no worker yet".
    pub(crate) const MAX_WORKERS: usize = WORKER.mask as usize;

    /// Whether a word that holds at most `link` reads as the route of `kind`.
    pub(super) const fn reads_as(link: usize, kind: Kind) -> bool {
        link < 1 << KIND.shift && kind as u32 == 0
    }

    #[inline]
    pub(super) const fn new(kind: Kind) -> Self {
        Self(WORKER.mask).set(KIND, kind as u32)
    }

    pub(crate) const fn green(kind: GreenKind) -> Self {
        let pinned = Self::new(Kind::Green);
        match kind {
            GreenKind::Pinned => pinned,
            GreenKind::Migrating => pinned.set(KIND, MOVING_GREEN),
            GreenKind::Isolated => pinned.set(KIND, MOVING_GREEN).set(ISOLATED, 1),
        }
    }

    #[inline]
    pub(crate) fn is(self, kind: Kind) -> bool {
        match kind {
            Kind::Green => self.get(KIND) >= kind as u32,
            _ => self.get(KIND) == kind as u32,
        }
    }

    pub(crate) fn green_kind(self) -> Option<GreenKind> {
        match (self.get(KIND), self.get(ISOLATED)) {
            (MOVING_GREEN, 0) => Some(GreenKind::Migrating),
            (MOVING_GREEN, _) => Some(GreenKind::Isolated),
            _ => self.is(Kind::Green).then_some(GreenKind::Pinned),
        }
    }

    /// For blocking work: whether a thread has taken it.
    pub(crate) fn is_started(self) -> bool {
        self.get(STARTED) != 0
    }

    pub(crate) fn started(self) -> Self {
        self.set(STARTED, 1)
    }

    /// For blocking work: whether it is a closure of a join, on a compute thread.
    pub(crate) fn is_stolen(self) -> bool {
        self.get(STOLEN) != 0
    }

    pub(crate) fn stolen(self) -> Self {
        self.set(STOLEN, 1)
    }

    #[inline]
    pub(crate) fn place(self) -> Place {
        match self.get(PLACE) {
            0 => Place::Anywhere,
            1 => Place::Preferably,
            2 => Place::Once,
            _ => Place::Pinned,
        }
    }

    #[inline]
    pub(crate) fn worker(self) -> Option<usize> {
        Some(self.get(WORKER) as usize).filter(|&worker| worker != Self::MAX_WORKERS)
    }

    #[inline]
    pub(crate) fn to(self, place: Place, worker: usize) -> Self {
        self.set(PLACE, place as u32).set(WORKER, worker as u32)
    }

    /// Whether a poll on `worker` leaves the route as it is: the job ran there last, and was not sent.
    #[inline]
    pub(crate) fn stays_on(self, worker: usize) -> bool {
        self.set(BACKGROUND, 0).is_routine_on(worker)
    }

    /// Whether the job stays on `worker`, and is not a background job either.
    #[inline]
    pub(crate) fn is_routine_on(self, worker: usize) -> bool {
        let relevant = self.0 & (WORKER.mask | PLACE.mask | BACKGROUND.mask);
        relevant == worker as u32 || relevant == worker as u32 | PLACE.mask
    }

    /// Whether it may go anywhere, and is not a background job.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.0 & (PLACE.mask | BACKGROUND.mask) == 0
    }

    #[inline]
    pub(crate) fn is_background(self) -> bool {
        self.get(BACKGROUND) != 0
    }

    pub(crate) fn priority(self) -> Priority {
        if self.is_background() {
            Priority::Background
        } else {
            Priority::Normal
        }
    }

    #[inline]
    pub(crate) fn with_priority(self, priority: Priority) -> Self {
        self.set(BACKGROUND, (priority == Priority::Background).into())
    }

    /// Whether the job came too late to be queued, so that its one poll must end it.
    pub(crate) fn is_refused(self) -> bool {
        self.get(REFUSED) != 0
    }

    pub(crate) fn refused(self) -> Self {
        self.set(REFUSED, 1)
    }

    /// Whether the job has already been passed on once in search of a worker to stay on.
    pub(crate) fn is_settled(self) -> bool {
        self.get(SETTLED) != 0
    }

    pub(crate) fn settled(self) -> Self {
        self.set(SETTLED, 1)
    }

    #[inline]
    const fn get(self, field: Field) -> u32 {
        (self.0 & field.mask) >> field.shift
    }

    #[inline]
    const fn set(self, field: Field, value: u32) -> Self {
        Self(self.0 & !field.mask | (value << field.shift) & field.mask)
    }
}
