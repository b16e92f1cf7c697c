//! Workers that are stepped by hand on one thread, with a clock that moves only when it is read.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::panic::Location;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Worker;
use crate::job::{Origin, Task};
use crate::reactor::{Chooser, Reactors};
use crate::scheduler::role::Role;
use crate::scheduler::runner::Pause;
use crate::scheduler::{Config, CountingClock, Phase, Scheduler, current};
use crate::sync::{Arc, Mutex};

/// Which task was polled, and on which worker.
type Log = Arc<Mutex<Vec<(usize, usize)>>>;

struct Rig {
    scheduler: Arc<Scheduler>,
    workers: Vec<Worker>,
    log: Log,
}

impl Rig {
    fn new(workers: usize, shuffle: bool, seed: u64) -> Self {
        let config = Config {
            workers,
            stack_size: 0,
            shuffle,
            clock: Arc::new(CountingClock::new(Duration::from_micros(1))),
            seed,
            serial: None,
            on_unjoined_panic: None,
        };
        let (scheduler, inits) = Scheduler::new(config, Reactors::default(), Arc::default());
        Self {
            scheduler,
            workers: inits.into_iter().map(Worker::new).collect(),
            log: Log::default(),
        }
    }

    /// Has `worker` spawn tasks that yield for ever.
    fn spawn(&self, worker: usize, names: std::ops::Range<usize>) {
        for name in names {
            let log = self.log.clone();
            let future = poll_fn(move |cx| {
                log.lock().push((name, current::worker_index().unwrap()));
                cx.waker().wake_by_ref();
                Poll::<()>::Pending
            });
            let origin = Origin::new(None, Location::caller());
            Role::Worker(&self.workers[worker])
                .during(|| self.scheduler.spawn(Task { future }, origin));
        }
    }

    /// Has the first worker's reactor wake one batch of tasks, each of which takes a poll.
    fn wake_by_events(&self, count: usize) {
        let worker = &self.workers[0];
        worker.take_batch(|| {
            for name in 0..count {
                let log = self.log.clone();
                let future =
                    async move { log.lock().push((name, current::worker_index().unwrap())) };
                let origin = Origin::new(None, Location::caller());
                worker.push_event(self.scheduler.create(Task { future }, origin).0);
            }
            worker.runner.now()
        });
    }

    /// Two workers, of which the first has learnt that its events take a few microseconds.
    fn with_short_events() -> Self {
        let rig = Self::new(2, false, 0);
        for _ in 0..30 {
            rig.wake_by_events(2);
            (0..2).for_each(|_| _ = rig.poll(0));
        }
        rig.log.lock().clear();
        rig
    }

    fn has_free_job(&self) -> bool {
        self.scheduler.work_waits()
    }

    fn pass(&self, time: Duration) {
        let clock = &self.scheduler.config.clock;
        clock.spin_until(clock.now() + time);
    }

    /// Steps `worker` until it has polled one job, or has found none.
    fn poll(&self, worker: usize) -> Option<Pause> {
        let worker = &self.workers[worker];
        let once = |tokio: &Chooser<'_>| ControlFlow::Break(worker.step(tokio));
        let step = || self.scheduler.reactors.repeat(0, false, once);
        loop {
            match Role::Worker(worker).during(step).break_value() {
                Some(Pause::PollReactor) => _ = worker.runner.poll_reactor(),
                pause => return pause,
            }
        }
    }

    /// Three workers, of which the last is in a poll, and the second has just seen that.
    fn with_last_in_a_poll() -> Self {
        let rig = Self::new(3, false, 0);
        rig.workers[2].runner.shared.vitals.set_phase(Phase::Jobs);
        assert_eq!(rig.poll(1), Some(Pause::Park));
        rig
    }

    fn polled(&self) -> Vec<usize> {
        self.log.lock().iter().map(|&(name, _)| name).collect()
    }
}

#[test]
fn the_seed_and_the_clock_fix_the_whole_run() {
    let run = |seed| {
        let rig = Rig::new(4, true, seed);
        rig.spawn(0, 0..10);
        (0..2000).for_each(|step| _ = rig.poll(step % 4));
        std::mem::take(&mut *rig.log.lock())
    };
    assert!(run(1).len() > 1000);
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(100));
}

#[test]
fn a_busy_worker_gives_every_other_poll_to_a_stalled_one_in_its_order() {
    let rig = Rig::new(2, false, 0);
    rig.spawn(0, 0..20);
    rig.spawn(1, 100..200);
    rig.scheduler.set_stalled(0, true);
    rig.workers[1].runner.shared.remind();
    (0..40).for_each(|_| _ = rig.poll(1));
    let every_other = Vec::from_iter(rig.polled().into_iter().step_by(2));
    assert_eq!(every_other, Vec::from_iter(0..20));
}

#[test]
fn a_worker_that_comes_back_goes_on_where_its_rescuer_left_off() {
    let rig = Rig::new(2, false, 0);
    rig.spawn(0, 0..20);
    rig.scheduler.set_stalled(0, true);
    rig.poll(1);
    rig.scheduler.set_stalled(0, false);
    (1..20).for_each(|_| _ = rig.poll(0));
    assert_eq!(rig.polled(), Vec::from_iter(0..20));
}

#[test]
fn a_few_short_events_are_kept_from_thieves_and_many_are_not() {
    let rig = Rig::with_short_events();
    rig.wake_by_events(8);
    assert!(!rig.has_free_job());
    // The first is in the run-next slot, which a thief may take from a worker that lingers.
    (0..8).for_each(|_| _ = rig.poll(1));
    assert!(rig.polled().iter().all(|&name| name == 0));

    let rig = Rig::with_short_events();
    rig.wake_by_events(100);
    assert!(rig.has_free_job());
}

#[test]
fn kept_events_are_freed_by_a_delay_by_other_work_and_by_the_monitor() {
    let causes: [fn(&Rig); 3] = [
        |rig| {
            rig.pass(Duration::from_micros(200));
            rig.poll(0);
        },
        |rig| rig.spawn(0, 100..101),
        |rig| rig.scheduler.relieve(0, &rig.workers[0].runner.shared),
    ];
    for cause in causes {
        let rig = Rig::with_short_events();
        rig.wake_by_events(8);
        assert!(!rig.has_free_job());
        cause(&rig);
        assert!(rig.has_free_job());
    }
}

#[test]
fn events_that_come_seldom_are_kept_too() {
    let rig = Rig::with_short_events();
    rig.pass(Duration::from_secs(1));
    rig.wake_by_events(2);
    assert!(!rig.has_free_job());
}

#[test]
fn long_polls_after_short_ones_and_a_pause_do_not_keep_the_reactor_waiting() {
    let rig = Rig::new(1, false, 0);
    let mut short_polls = 0..200;
    let future = poll_fn(move |cx| match short_polls.next() {
        Some(_) => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        None => Poll::Ready(()),
    });
    let origin = Origin::new(None, Location::caller());
    rig.scheduler.spawn(Task { future }, origin);
    while rig.poll(0) != Some(Pause::Park) {}

    rig.spawn(0, 0..1);
    let runner = &rig.workers[0].runner;
    let is_overdue = [(); 20].map(|()| {
        rig.pass(Duration::from_millis(1));
        rig.poll(0);
        runner.parker.is_reactor_due(runner.now())
    });
    assert_eq!(is_overdue[1..], [false; 19]);
}

#[test]
fn a_worker_that_blocks_beside_an_idle_one_still_wakes_the_monitor() {
    const FOR_EVER: Duration = Duration::from_secs(60);

    let rig = Rig::new(2, false, 0);
    (rig.scheduler).add_sleeper(&rig.scheduler.workers[1].runner, false, false);
    Role::Worker(&rig.workers[0]).during(|| current::while_blocked(|| ()));
    let start = Instant::now();
    rig.scheduler.alarm.nap(FOR_EVER);
    assert!(start.elapsed() < FOR_EVER);
}

#[test]
fn of_two_long_jobs_on_one_reactor_one_goes_to_a_sleeper() {
    let rig = Rig::new(2, false, 0);
    let sleeper = &rig.scheduler.workers[1];
    rig.scheduler.add_sleeper(&sleeper.runner, false, false);
    let handed_over = [(); 3].map(|()| {
        let origin = Origin::new(None, Location::caller());
        let (mut job, _) = rig.scheduler.create(Task { future: async {} }, origin);
        job.set_route(job.route().with_long(true));
        rig.workers[0].push_event(job);
        sleeper.inbox.len()
    });
    // The first has no rival, and for the third nobody sleeps.
    assert_eq!(handed_over, [0, 1, 1]);
}

#[test]
fn an_idle_worker_takes_the_kept_jobs_of_one_in_a_long_poll_and_then_its_events() {
    let rig = Rig::with_short_events();
    rig.wake_by_events(4);
    rig.poll(0);
    rig.workers[0].runner.shared.vitals.set_phase(Phase::Jobs);
    assert_eq!([rig.poll(1), rig.poll(1)], [Some(Pause::Park); 2]);

    rig.pass(Duration::from_micros(100));
    let pauses = [(); 4].map(|()| rig.poll(1));
    assert_eq!(pauses, [None, None, None, Some(Pause::StealEvents(0))]);
    assert_eq!(*rig.log.lock(), [(0, 0), (1, 1), (2, 1), (3, 1)]);
}

#[test]
fn a_worker_that_has_stolen_events_goes_to_sleep() {
    let rig = Rig::with_last_in_a_poll();
    rig.pass(Duration::from_micros(100));
    assert_eq!(rig.poll(1), Some(Pause::StealEvents(2)));
    rig.workers[1].steal_events(2);
    assert_eq!(rig.poll(1), Some(Pause::Park));
}

#[test]
fn no_events_are_stolen_from_a_worker_that_gets_on_or_sleeps_or_has_stalled() {
    let changes: [fn(&Rig); 3] = [
        |rig| rig.workers[2].runner.shared.vitals.polls.add(1),
        |rig| rig.workers[2].runner.fall_asleep(),
        |rig| rig.scheduler.set_stalled(2, true),
    ];
    for change in changes {
        let rig = Rig::with_last_in_a_poll();
        for _ in 0..3 {
            change(&rig);
            rig.pass(Duration::from_micros(100));
            assert_eq!(rig.poll(1), Some(Pause::Park));
        }
    }
}

#[test]
fn a_job_that_yields_to_kept_events_does_not_free_them() {
    let rig = Rig::with_short_events();
    rig.spawn(0, 100..101);
    rig.poll(0);
    rig.wake_by_events(3);
    rig.poll(0);
    assert_eq!(rig.polled(), [100, 0]);
    assert!(!rig.has_free_job());
}

#[test]
fn of_a_job_that_yields_after_its_event_only_the_next_poll_is_timed() {
    let rig = Rig::new(1, false, 0);
    let (worker, next) = (&rig.workers[0], &rig.scheduler.workers[0].next);
    rig.spawn(0, 0..1);
    worker.push_event(next.take().unwrap());
    let is_timed = [(); 3].map(|()| {
        rig.poll(0);
        let job = next.take().unwrap();
        let is_timed = job.route().has_event();
        assert!(next.fill(job).is_ok());
        is_timed
    });
    assert_eq!(is_timed, [true, false, false]);
}
