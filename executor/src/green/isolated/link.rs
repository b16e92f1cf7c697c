//! What a donor shares with whoever has leased it, and every hand-over between the two.
//!
//! # Who may use the donor's thread-locals
//!
//! 1. While `BUSY` is set, the donor: it is starting, or running a message. Only the lessee sets
//!    that flag, and only the donor clears it. Both release, and the other side acquires.
//! 2. While `LEASED` is set and `BUSY` is not, the lessee.
//! 3. Once `RETIRED` is set, the donor, for their destructors. It sets that flag only in place of
//!    a lease, in one exchange, and nobody can lease it afterwards.
//!
//! So between two messages, [`Link::serve`] touches only `state` and the signals. It takes no lock,
//! since std's read a thread-local to learn of panics, and it calls no C library, for `errno`'s sake.
//!
//! # No wake is lost
//!
//! A signal keeps a notification that comes before the wait, and whoever makes a change that the other side
//! waits for notifies afterwards. A lessee that polls leaves its waker under the lock that the donor
//! takes to end the message. Waking needs thread-locals, so the donor does that before it clears
//! `BUSY`, and a lessee that comes back in between waits for the signal.
#![cfg_attr(
    not(dunlin_loom),
    expect(unreachable_pub, reason = "the loom models use it")
)]

use std::task::{Poll, Waker};
use std::time::Duration;

use super::futex_signal::FutexSignal;
use crate::stacks::trim_thread_stack;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const BUSY: u32 = 1 << 0;
const LEASED: u32 = 1 << 1;
const RETIRED: u32 = 1 << 2;
/// The lessee waits for `BUSY` to clear.
const AWAITED: u32 = 1 << 3;
/// A lease has ended since the donor's timer last ran out.
const USED: u32 = 1 << 4;
/// The lease has lasted so long that the donor has stopped its timer.
const DORMANT: u32 = 1 << 5;
/// The donor retires as soon as it is not leased.
const DISMISSED: u32 = 1 << 6;
/// The lease will never end.
const ABANDONED: u32 = 1 << 7;

/// Work for the donor's own thread. It returns a waker to wake when it is over.
pub type Message = Box<dyn FnOnce() -> Option<Waker> + Send>;

/// Why a donor has stopped serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Exit {
    /// Its thread-locals are its own again.
    Retired,
    /// Something that was leaked points to its thread-locals.
    Abandoned,
}

/// The state of one donor.
pub struct Link {
    state: AtomicU32,
    mailbox: Mutex<Mailbox>,
    donors_signal: FutexSignal,
    lessees_signal: FutexSignal,
}

struct Mailbox {
    message: Option<Message>,
    /// False once the donor has nothing left to do but park.
    is_running: bool,
    waker: Option<Waker>,
}

/// The lessee's side.
impl Link {
    /// For a donor that is about to start, and is leased to the caller.
    pub fn leased() -> Self {
        Self {
            state: AtomicU32::new(BUSY | LEASED),
            mailbox: Mutex::new(Mailbox {
                message: None,
                is_running: true,
                waker: None,
            }),
            donors_signal: FutexSignal::new(),
            lessees_signal: FutexSignal::new(),
        }
    }

    /// Leases a donor that nobody else is leasing, unless it has retired or is about to.
    #[inline]
    #[must_use]
    pub fn try_lease(&self) -> bool {
        let step = |now| (now & (RETIRED | DISMISSED) == 0).then_some(now | LEASED);
        // The lessee acquires when it finds the donor parked.
        self.state.fetch_update(Relaxed, Relaxed, step).is_ok()
    }

    /// Ends the lease.
    #[inline]
    pub fn release(&self) {
        let step = |now| Some(now & !(LEASED | DORMANT) | USED);
        let (Ok(before) | Err(before)) = self.state.fetch_update(Release, Relaxed, step);
        if before & (DORMANT | DISMISSED) != 0 {
            self.donors_signal.notify();
        }
    }

    /// Keeps the lease for ever.
    pub fn abandon(&self) {
        self.tell_donor(ABANDONED);
    }

    /// Has the donor retire, now or when its lease ends. Anybody may call this.
    pub fn dismiss(&self) {
        self.tell_donor(DISMISSED);
    }

    /// Starts a message on a donor that is parked.
    pub fn send(&self, message: Message) {
        let mut mailbox = self.mailbox.lock();
        (mailbox.message, mailbox.is_running) = (Some(message), true);
        drop(mailbox);
        self.tell_donor(BUSY);
    }

    /// Ready once the donor is parked, and its thread-locals are the lessee's.
    #[inline]
    pub fn poll_parked(&self, waker: &Waker) -> Poll<()> {
        if self.is_parked() {
            Poll::Ready(())
        } else {
            self.poll_busy(waker)
        }
    }

    #[inline]
    fn is_parked(&self) -> bool {
        self.state.load(Acquire) & BUSY == 0
    }

    #[cold]
    fn poll_busy(&self, waker: &Waker) -> Poll<()> {
        let mut mailbox = self.mailbox.lock();
        if mailbox.is_running {
            let _earlier = mailbox.waker.replace(waker.clone());
            drop(mailbox);
            return Poll::Pending;
        }
        drop(mailbox);
        self.wait_until_parked();
        Poll::Ready(())
    }

    /// As `poll_parked`, but it blocks.
    pub fn wait_until_parked(&self) {
        if self.is_parked() {
            return;
        }
        while self.state.fetch_or(AWAITED, Acquire) & BUSY != 0 {
            self.lessees_signal.wait(None);
        }
        self.state.fetch_and(!AWAITED, Relaxed);
    }

    fn tell_donor(&self, flag: u32) {
        // loom cannot see this Release: the lock orders a message, but taking it uses thread-locals.
        self.state.fetch_or(flag, Release);
        self.donors_signal.notify();
    }
}

/// The donor's side.
impl Link {
    /// Has `run` run each message, until the donor has had no lease for between one and two
    /// `keep_alive`s, or is dismissed or abandoned.
    pub fn serve(&self, keep_alive: Duration, run: impl Fn(Message) -> Option<Waker>) -> Exit {
        // That wake runs deep, and most donors never use their stacks again.
        self.hand_back(None, trim_thread_stack);
        loop {
            if let Some(exit) = self.park(keep_alive) {
                return exit;
            }
            let message = self.mailbox.lock().message.take();
            self.hand_back(message.and_then(&run), || ());
        }
    }

    fn hand_back(&self, messages_waker: Option<Waker>, after_wake: fn()) {
        let mut mailbox = self.mailbox.lock();
        mailbox.is_running = false;
        let lessees_waker = mailbox.waker.take();
        drop(mailbox);
        if messages_waker.is_some() || lessees_waker.is_some() {
            (messages_waker.into_iter().chain(lessees_waker)).for_each(Waker::wake);
            after_wake();
        }
        // This is the end of rule 1.
        if self.state.fetch_and(!BUSY, Release) & AWAITED != 0 {
            self.lessees_signal.notify();
        }
    }

    /// Returns `None` for a message.
    fn park(&self, keep_alive: Duration) -> Option<Exit> {
        let mut has_timed_out = false;
        loop {
            let step = |now| next_state(now, has_timed_out);
            // The read acquires enough: a lease between it and a retirement would change the state.
            let now = match self.state.fetch_update(Relaxed, Acquire, step) {
                Ok(before) => step(before).unwrap_or(before),
                Err(unchanged) => unchanged,
            };
            match now {
                _ if now & BUSY != 0 => return None,
                _ if now & RETIRED != 0 => return Some(Exit::Retired),
                _ if now & ABANDONED != 0 => return Some(Exit::Abandoned),
                _ => {}
            }
            let limit = (now & DORMANT == 0).then_some(keep_alive);
            has_timed_out = self.donors_signal.wait(limit);
        }
    }
}

/// The change that a parked donor makes to its own state, if any.
fn next_state(now: u32, has_timed_out: bool) -> Option<u32> {
    let is_leased = now & LEASED != 0;
    match has_timed_out {
        _ if !is_leased && now & DISMISSED != 0 => Some(now | RETIRED),
        false => None,
        true if now & USED != 0 => Some(now & !USED),
        true if is_leased => Some(now | DORMANT),
        true => Some(now | RETIRED),
    }
}
