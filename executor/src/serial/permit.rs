//! Which thread has the permit, and which gets it next.
//!
//! All of this is under one lock, so no wake is lost: whoever queues an entry either finds a holder
//! that will come back to choose, or wakes one that is parked, or hands the permit out itself.

use std::io;
use std::task::Waker;

use super::ready::{Entry, Next, Ready};
use super::seed::SeededRun;
use super::{AsSerial, CALLER, Participant};
use crate::job::{Job, Kind, Place};
use crate::scheduler::RunnerShared;
use crate::sync::{Arc, OsThread, SameCpu};

/// What the holder of the permit is to do with it.
pub(super) enum Step {
    Poll(Job),
    PollMain,
    /// Go on with the poll that blocked.
    Unblock,
    PollTokio,
    /// Sleep in tokio.
    Park,
    /// Wait for events, but keep a paused clock still.
    Wait,
    /// Every job has ended.
    Leave,
}

/// What all threads may know of one participant.
#[derive(Default)]
pub(super) struct Member {
    pub(super) shared: Arc<RunnerShared>,
    /// Given to it with the permit, and not yet taken.
    pub(super) step: Option<Step>,
    /// It is in the middle of a step, and the others go on without it.
    pub(super) is_overtaken: bool,
    /// It has said that it blocks.
    pub(super) is_waiting: bool,
    /// It blocks on a future, which has a clock hold of its own, or has held the clock for too long.
    pub(super) is_awaiting: bool,
    pub(super) has_thread: bool,
    /// Its step is to sleep in tokio. In any other, tokio calls the hooks for a park as it polls for events.
    pub(super) parks: bool,
    /// Its thread, while that waits for a step and will come back for it.
    sleeper: Option<OsThread>,
    /// Ends before the step begins, so that no poll sees it.
    same_cpu: Option<SameCpu>,
    /// What only it may run, while it cannot.
    backlog: Vec<Entry>,
}

impl Member {
    fn bring_here(&mut self) {
        if let Some(sleeper) = self.sleeper.take() {
            self.same_cpu = SameCpu::bring(sleeper);
        }
    }

    /// For its own thread, whenever that looks for a step.
    pub(super) fn set_sleeping(&mut self, is_sleeping: bool) {
        (self.sleeper, self.same_cpu) = (is_sleeping.then(|| self.shared.probe.thread()), None);
    }
}

/// Which steps are given out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Open,
    /// None, while the shutdown aborts the jobs.
    Closing,
    Cancelling,
    Drained,
}

/// The first failure of a seeded run.
#[derive(Default)]
pub(super) enum Failure {
    #[default]
    None,
    /// The caller is to panic with this.
    Pending(String),
    /// The caller has panicked.
    Raised,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) ready: Ready,
    pub(super) members: Vec<Member>,
    pub(super) holder: Option<usize>,
    /// The holder waits in tokio, and has not been told to stop.
    pub(super) is_parked: bool,
    pub(super) is_green_step: bool,
    /// How many steps have been given out.
    pub(super) steps: u64,
    /// How many of those were waits.
    pub(super) waits: u64,
    pub(super) mode: Mode,
    /// The shutdown has got to the green threads, whose destructors may need tokio.
    cancels_green_threads: bool,
    /// The thread that dropped a current-thread runtime has left before the drain.
    pub(super) is_left_to_watchdog: bool,
    /// Whether the caller's place is taken.
    pub(super) has_caller: bool,
    /// Other calls of `block_on`, which take that place when it is free.
    pub(super) next_callers: Vec<Waker>,
    pub(super) clock_holds: usize,
    pub(super) failure: Failure,
    /// Those to wake once the lock is free: for a step, and to leave.
    pub(super) to_wake: Option<Arc<RunnerShared>>,
    pub(super) to_dismiss: Vec<Arc<RunnerShared>>,
    /// The system has refused a thread, and entries wait in a backlog for it.
    lacks_thread: bool,
}

impl State {
    pub(super) fn new(run: Option<Arc<SeededRun>>, event_interval: u32) -> Self {
        Self {
            ready: Ready::new(run, event_interval),
            ..Self::default()
        }
    }

    pub(super) fn open(&mut self, owner: AsSerial<'_>) {
        let workers = owner.scheduler.workers.iter().map(|it| it.runner.clone());
        let member = |shared| Member {
            shared,
            ..Member::default()
        };
        self.members = Vec::from_iter([Arc::default()].into_iter().chain(workers).map(member));
        if owner.config().is_current_thread {
            // Metrics and dumps show the thread that runs the tasks.
            self.members.swap(CALLER, 1);
        }
        self.members[CALLER].has_thread = true;
    }

    #[inline]
    pub(super) fn push(&mut self, owner: AsSerial<'_>, entry: Entry) {
        self.ready.push(entry);
        self.notify(owner);
    }

    /// Sees to it that the next step is chosen anew.
    #[inline]
    pub(super) fn notify(&mut self, owner: AsSerial<'_>) {
        match self.holder {
            None => self.pass(owner, None),
            Some(holder) if std::mem::take(&mut self.is_parked) => self.wake(holder),
            Some(_) => {}
        }
    }

    /// Takes the permit from a holder that is in the middle of a step.
    pub(super) fn overtake(&mut self, owner: AsSerial<'_>) {
        if let Some(holder) = self.holder {
            self.members[holder].is_overtaken = true;
            self.pass(owner, None);
        }
    }

    /// Lets a thread that was overtaken have steps again.
    pub(super) fn readmit(&mut self, thread: usize) {
        let member = &mut self.members[thread];
        member.is_overtaken = false;
        member.is_awaiting &= member.is_waiting;
        (member.backlog.drain(..)).for_each(|entry| self.ready.push(entry));
    }

    /// Gives the next step to some thread, if there is one to take. `from` is the thread that calls
    /// this, if it looks for a step of its own afterwards.
    #[inline]
    pub(super) fn pass(&mut self, owner: AsSerial<'_>, from: Option<usize>) {
        (self.holder, self.is_parked) = (None, false);
        let Some((thread, step)) = self.next_step(owner, from) else {
            return;
        };
        self.holder = Some(thread);
        self.is_parked = matches!(step, Step::Park | Step::Wait);
        self.is_green_step = matches!(&step, Step::Poll(job) if job.route().is(Kind::Green));
        self.cancels_green_threads |= self.is_green_step && self.mode != Mode::Open;
        self.steps += 1;
        self.waits += u64::from(matches!(step, Step::Wait));
        self.members[thread].parks = matches!(step, Step::Park);
        self.members[thread].step = Some(step);
        if from != Some(thread) {
            // The thread that passes the permit on is about to sleep.
            if from.is_some() {
                self.members[thread].bring_here();
            }
            self.wake(thread);
        }
    }

    fn wake(&mut self, thread: usize) {
        if let Some(earlier) = self.to_wake.replace(self.members[thread].shared.clone()) {
            earlier.signal.notify();
        }
    }

    #[inline]
    fn next_step(&mut self, owner: AsSerial<'_>, from: Option<usize>) -> Option<(usize, Step)> {
        let is_open = self.mode == Mode::Open;
        let polls_tokio = is_open || self.cancels_green_threads;
        while self.mode == Mode::Cancelling || is_open && self.has_caller {
            match self
                .ready
                .choose(|| owner.scheduler.tokio.count_tasks() > 0)
            {
                Next::Run(Entry::Job(job)) => match self.thread_for(owner, &job, from) {
                    Ok(thread) => return Some((thread, Step::Poll(job))),
                    Err(thread) => self.members[thread].backlog.push(Entry::Job(job)),
                },
                Next::Run(Entry::Main) if !self.has_caller => {}
                Next::Run(Entry::Main) => {
                    if self.members[CALLER].is_overtaken {
                        self.members[CALLER].backlog.push(Entry::Main)
                    } else {
                        return Some((CALLER, Step::PollMain));
                    }
                }
                Next::Run(Entry::Unblocked(thread)) => {
                    self.readmit(thread);
                    return Some((thread, Step::Unblock));
                }
                Next::PollTokio => match polls_tokio.then(|| self.thread_for_tokio(owner, from)) {
                    Some(Some(thread)) => return Some((thread, Step::PollTokio)),
                    _ => self.ready.tokio_polled(),
                },
                Next::Nothing => return self.idle_step(owner, from),
            }
        }
        None
    }

    fn idle_step(&mut self, owner: AsSerial<'_>, from: Option<usize>) -> Option<(usize, Step)> {
        if self.mode != Mode::Open && owner.scheduler.try_drain() {
            self.mode = Mode::Drained;
            self.members.iter_mut().for_each(Member::bring_here);
            self.to_dismiss = self.members.iter().map(|it| it.shared.clone()).collect();
            owner.scheduler.alarm.wake();
            return None;
        }
        let step = match self.is_clock_held() {
            _ if owner.scheduler.tokio.is_stopping() && !self.lacks_thread => return None,
            true => Step::Wait,
            false => Step::Park,
        };
        Some((self.thread_for_tokio(owner, from)?, step))
    }

    pub(super) fn is_clock_held(&self) -> bool {
        let runs_on = |member: &Member| member.is_overtaken && !member.is_awaiting;
        self.clock_holds > 0 || self.lacks_thread || self.members.iter().any(runs_on)
    }

    pub(super) fn tokio_polled(&mut self) {
        if std::mem::take(&mut self.lacks_thread) {
            for thread in 0..self.members.len() {
                if !self.members[thread].is_overtaken {
                    self.readmit(thread);
                }
            }
        }
        self.ready.tokio_polled();
    }
}

// Choosing a thread. `Err` names the one whose backlog must keep the job.
impl State {
    #[inline]
    fn thread_for(
        &mut self,
        owner: AsSerial<'_>,
        job: &Job,
        from: Option<usize>,
    ) -> Result<usize, usize> {
        let route = job.route();
        if owner.config().is_current_thread {
            return match route.is(Kind::Green) || !self.has_caller {
                true if route.place() != Place::Anywhere => self.only(owner, 1),
                true => (self.only(owner, 1)).or_else(|_| self.any_backup(owner).ok_or(1)),
                false => self.only(owner, CALLER),
            };
        }
        let last = route.worker().map(|worker| worker + 1);
        // With no seed to choose, the thread that is awake anyway comes first.
        let awake = from.map_or(0, |thread| thread.saturating_sub(1));
        match (route.place(), last) {
            (Place::Once | Place::Pinned, Some(thread)) => self.only(owner, thread),
            (Place::Preferably, Some(thread)) => (self.only(owner, thread))
                .or_else(|_| self.any_worker(owner, awake, None).ok_or(thread)),
            _ => {
                let run = owner.run().filter(|_| self.mode == Mode::Open);
                let first =
                    run.map_or(awake, |it| it.worker_of(job, owner.scheduler.workers.len()));
                let left = last.filter(|_| owner.scheduler.config.shuffle);
                (self.any_worker(owner, first, left))
                    .or_else(|| self.any_worker(owner, first, None))
                    .or_else(|| self.any_backup(owner))
                    .ok_or(1)
            }
        }
    }

    fn thread_for_tokio(&mut self, owner: AsSerial<'_>, from: Option<usize>) -> Option<usize> {
        // The caller may be in async code as it drops the runtime, where tokio cannot be driven.
        let caller_may = self.mode == Mode::Open && !self.members[CALLER].is_overtaken;
        match from {
            _ if owner.config().is_current_thread && caller_may => Some(CALLER),
            Some(thread) if thread != CALLER => from,
            _ if caller_may => Some(CALLER),
            _ => (self.any_worker(owner, 0, None)).or_else(|| self.any_backup(owner)),
        }
    }

    fn only(&mut self, owner: AsSerial<'_>, thread: usize) -> Result<usize, usize> {
        if !self.members[thread].is_overtaken && self.start(owner, thread) {
            Ok(thread)
        } else {
            Err(thread)
        }
    }

    /// The thread of the worker `first`, or else of the next that can take a step.
    fn any_worker(
        &mut self,
        owner: AsSerial<'_>,
        first: usize,
        except: Option<usize>,
    ) -> Option<usize> {
        let workers = owner.scheduler.workers.len();
        (0..workers)
            .map(|offset| 1 + (first + offset) % workers)
            .find(|&thread| Some(thread) != except && self.only(owner, thread).is_ok())
    }

    fn any_backup(&mut self, owner: AsSerial<'_>) -> Option<usize> {
        let mut backups = owner.scheduler.workers.len() + 1..self.members.len();
        let free = backups.find(|&thread| !self.members[thread].is_overtaken);
        let thread = free.unwrap_or_else(|| {
            self.members.push(Member::default());
            self.members.len() - 1
        });
        self.only(owner, thread).ok()
    }

    /// Whether the participant has a thread, which starts at its first step.
    #[inline]
    fn start(&mut self, owner: AsSerial<'_>, thread: usize) -> bool {
        let has_thread =
            self.members[thread].has_thread || self.start_thread(owner, thread).is_ok();
        self.lacks_thread |= !has_thread;
        has_thread
    }

    #[cold]
    pub(super) fn start_thread(&mut self, owner: AsSerial<'_>, thread: usize) -> io::Result<()> {
        let scheduler = owner.scheduler;
        if owner.config().is_current_thread {
            scheduler.start_monitor()?;
        }
        let worker = Some(thread - 1).filter(|&worker| worker < scheduler.workers.len());
        scheduler.spawn_thread(worker, move |scheduler| {
            Participant::serve(scheduler, thread)
        })?;
        self.members[thread].has_thread = true;
        Ok(())
    }
}
