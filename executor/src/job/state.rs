//! The state word of a cell, and every transition that it makes.

use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// A `Job` exists: the work is queued or running. It stays set after the work has ended.
const BUSY: u64 = 1 << 0;
/// A wake came while the work was busy, and no poll has begun since.
const NOTIFIED: u64 = 1 << 1;
const ABORTED: u64 = 1 << 2;
/// A dump wants to see where the next poll suspends.
const TRACED: u64 = 1 << 3;
/// The join waker is to be woken only if the work fails.
const ON_FAILURE: u64 = 1 << 4;
/// A carrier polls the work, and the cell has its handle.
const CARRIED: u64 = 1 << 5;
/// The work has not ended.
const ALIVE: u64 = 1 << 6;
/// The `JoinHandle` exists.
const HANDLE: u64 = 1 << 7;
/// The join waker is stored and waits for the work to end.
const JOIN_WAKER: u64 = 1 << 8;
/// One waker or abort handle. The 55 bits that count them cannot overflow in a process's lifetime.
const REFERENCE: u64 = 1 << 9;
const HOLDS: u64 = !(ALIVE - 1);

pub(super) struct State(pub(super) AtomicU64);

/// What keeps a slot occupied, besides the work itself.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Hold {
    Handle = HANDLE,
    JoinWaker = JOIN_WAKER,
    Reference = REFERENCE,
}

#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Reason {
    Wake = 0,
    Abort = ABORTED,
    Trace = TRACED,
}

/// What a joiner wants to be woken for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Interest {
    AnyEnd = 0,
    /// It waits for something else first, and will look for a result after that.
    Failure = ON_FAILURE as u8,
}

#[must_use]
pub(super) enum Action {
    Nothing,
    /// The caller now owns the cell's `Job`.
    Schedule,
    /// The work is aborted, and its carrier has yet to learn that.
    AbortCarrier,
    /// The caller gave up the last hold.
    Vacate,
}

#[must_use]
pub(super) struct Start {
    pub(super) aborted: bool,
    pub(super) traced: bool,
    /// A wake has come besides the one that queued the job.
    pub(super) notified: bool,
}

#[must_use]
pub(super) enum Suspend {
    Idle,
    /// The work was woken during its poll, so the caller keeps the `Job`.
    Woken,
}

#[must_use]
pub(super) enum Deliver {
    /// The handle will find the outcome. The caller may no longer touch the cell.
    Stored,
    /// As `Stored`, but the caller now owns the join waker and its hold.
    WakeJoiner(Interest),
    /// Nothing changed: the caller drops the outcome and calls `end_detached`.
    NoHandle,
}

/// The work ended first, so the transition did not happen.
pub(super) struct Ended;

impl State {
    pub(super) fn vacant() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Publishes a filled cell, with its `Job`, its `JoinHandle` and some references, to threads that
    /// scan pages.
    #[inline]
    pub(super) fn occupy(&self, references: u64) {
        self.0
            .store(BUSY | ALIVE | HANDLE | (references * REFERENCE), Release);
    }

    /// Always writes, even when a wake is pending, so that the next poll sees the waker's writes.
    #[inline]
    pub(super) fn notify(&self, reason: Reason) -> Action {
        // A second dump shares the poll that the first has asked for, and must not pass for a wake.
        let is_repeat = |now| matches!(reason, Reason::Trace) && now & TRACED != 0;
        let step = |now| {
            Some(if is_repeat(now) {
                now
            } else {
                woken(now) | reason as u64
            })
        };
        let (Ok(before) | Err(before)) = self.0.fetch_update(AcqRel, Relaxed, step);
        match before & BUSY {
            0 => Action::Schedule,
            _ if matches!(reason, Reason::Abort) && before & CARRIED != 0 => Action::AbortCarrier,
            _ => Action::Nothing,
        }
    }

    /// `notify` and the release of a reference, in one step.
    #[inline]
    pub(super) fn notify_and_release(&self) -> Action {
        let step = |now| Some(woken(now) - REFERENCE);
        let (Ok(before) | Err(before)) = self.0.fetch_update(AcqRel, Relaxed, step);
        match before & BUSY {
            0 => Action::Schedule,
            _ => vacate_if_last(before, REFERENCE),
        }
    }

    /// For the owner of both the job and the handle of a cell that nobody scans. Saves the atomic
    /// write of `mark_carried`, unless a reference exists or has left its mark.
    #[inline]
    pub(super) fn mark_carried_if_unshared(&self) -> bool {
        const NEW: u64 = BUSY | ALIVE | HANDLE;
        let is_unshared = self.0.load(Acquire) == NEW;
        if is_unshared {
            self.0.store(NEW | CARRIED, Relaxed);
        }
        is_unshared
    }

    /// An abort may have come too early to find the carrier's handle.
    pub(super) fn mark_carried(&self) -> Action {
        match self.0.fetch_or(CARRIED, Release) & ABORTED {
            0 => Action::Nothing,
            _ => Action::AbortCarrier,
        }
    }

    #[inline]
    pub(super) fn is_carried(&self) -> bool {
        self.0.load(Relaxed) & CARRIED != 0
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.0.load(Relaxed) & ABORTED != 0
    }

    /// Consumes the wakes that the coming poll will answer.
    #[inline]
    pub(super) fn start(&self) -> Start {
        let mut now = self.0.load(Relaxed);
        let consumed = now & (NOTIFIED | TRACED);
        if consumed != 0 {
            // Only the job clears these flags, so subtracting is exact.
            now = self.0.fetch_sub(consumed, Acquire);
        }
        Start {
            aborted: now & ABORTED != 0,
            traced: now & TRACED != 0,
            notified: now & NOTIFIED != 0,
        }
    }

    #[inline]
    pub(super) fn suspend(&self) -> Suspend {
        let step = |now| (now & NOTIFIED == 0).then_some(now & !BUSY);
        match self.0.fetch_update(Release, Relaxed, step) {
            Ok(_) => Suspend::Idle,
            Err(_) => Suspend::Woken,
        }
    }

    /// Ends the work, if a handle is there to take the outcome.
    #[inline]
    pub(super) fn deliver(&self) -> Deliver {
        let step = |now| (now & HANDLE != 0).then_some(now & !ALIVE);
        match self.0.fetch_update(AcqRel, Relaxed, step) {
            Ok(before) if before & JOIN_WAKER == 0 => Deliver::Stored,
            Ok(before) if before & ON_FAILURE == 0 => Deliver::WakeJoiner(Interest::AnyEnd),
            Ok(_) => Deliver::WakeJoiner(Interest::Failure),
            Err(_) => Deliver::NoHandle,
        }
    }

    #[inline]
    pub(super) fn end_detached(&self) -> Action {
        vacate_if_last(self.0.fetch_sub(ALIVE, AcqRel), ALIVE)
    }

    /// Hands the stored join waker to the work.
    #[inline]
    pub(super) fn lend_join_waker(&self, interest: Interest) -> Result<(), Ended> {
        self.while_alive(|now| now & !ON_FAILURE | JOIN_WAKER | interest as u64)
    }

    /// Makes sure that the join waker belongs to the handle.
    #[inline]
    pub(super) fn reclaim_join_waker(&self) -> Result<(), Ended> {
        match self.0.load(Acquire) {
            now if now & ALIVE == 0 => Err(Ended),
            now if now & JOIN_WAKER == 0 => Ok(()),
            _ => self.while_alive(|now| now & !JOIN_WAKER),
        }
    }

    /// Gives up the handle's hold, and with it the claim on the outcome.
    #[inline]
    pub(super) fn detach(&self) -> Result<(), Ended> {
        self.while_alive(|now| now & !HANDLE)
    }

    /// Takes a reference to whatever live work is in the slot.
    pub(super) fn try_reference(&self) -> Result<(), Ended> {
        self.while_alive(|now| now + REFERENCE)
    }

    /// Takes a reference on the strength of a hold that the caller already has.
    #[inline]
    pub(super) fn reference(&self) {
        self.0.fetch_add(REFERENCE, Relaxed);
    }

    #[inline]
    pub(super) fn release(&self, hold: Hold) -> Action {
        vacate_if_last(self.0.fetch_sub(hold as u64, AcqRel), hold as u64)
    }

    /// `release` for a hold that is probably the last. Then it need not write: no new hold can be
    /// taken on ended work.
    #[inline]
    pub(super) fn release_last(&self, hold: Hold) -> Action {
        if self.0.load(Acquire) & HOLDS == hold as u64 {
            Action::Vacate
        } else {
            self.release(hold)
        }
    }

    #[inline]
    pub(super) fn is_alive(&self) -> bool {
        self.0.load(Acquire) & ALIVE != 0
    }

    #[cfg(feature = "timeline")]
    pub(super) fn is_traced(&self) -> bool {
        self.0.load(Relaxed) & TRACED != 0
    }

    pub(super) fn is_busy(&self) -> bool {
        let now = self.0.load(Relaxed);
        now & BUSY != 0 && now & (TRACED | NOTIFIED) != TRACED
    }

    #[inline]
    fn while_alive(&self, change: impl Fn(u64) -> u64) -> Result<(), Ended> {
        let step = |now| (now & ALIVE != 0).then(|| change(now));
        // The read before the exchange acquires all that is needed. No slot is reused between the
        // two: the caller has a hold, or else the heap's lock.
        match self.0.fetch_update(Release, Acquire, step) {
            Ok(_) => Ok(()),
            Err(_) => Err(Ended),
        }
    }
}

/// The wake that makes work busy needs no flag, since it queues the job itself. That saves the poll
/// an atomic write.
#[inline]
fn woken(now: u64) -> u64 {
    now | if now & BUSY == 0 { BUSY } else { NOTIFIED }
}

#[inline]
fn vacate_if_last(before: u64, released: u64) -> Action {
    if before & HOLDS == released {
        Action::Vacate
    } else {
        Action::Nothing
    }
}
