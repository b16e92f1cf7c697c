//! Workers that are stepped by hand on one thread, with a clock that moves only when it is read.

use std::future::poll_fn;
use std::panic::Location;
use std::task::Poll;
use std::time::Duration;

use super::Worker;
use crate::bridge::Core;
use crate::job::{Origin, Task};
use crate::scheduler::role::Role;
use crate::scheduler::runner::Pause;
use crate::scheduler::{Clock, Config, Scheduler, WorkerShared, current};
use crate::sync::{Arc, Mutex};
use crate::tuning::STEAL_PAUSE;

/// Which task was polled, and on which worker.
type Log = Arc<Mutex<Vec<(usize, usize)>>>;

struct Rig {
    scheduler: Arc<Scheduler>,
    #[expect(clippy::vec_box, reason = "they are claimed so")]
    workers: Vec<Box<Worker>>,
    log: Log,
}

impl Rig {
    fn new(workers: usize, shuffle: bool, seed: u64) -> Self {
        let clock = Clock::counting(Duration::from_micros(1));
        let config = Config {
            shuffle,
            seed: Some(seed),
            workers,
            clock,
            ..Config::default()
        };
        let scheduler = Scheduler::new(config);
        let claim = |it: &Arc<WorkerShared>| it.handover.claim().unwrap();
        let workers = Vec::from_iter(scheduler.workers.iter().map(claim));
        workers.iter().for_each(|it| it.runner.is_home.set(true));
        Self {
            scheduler,
            workers,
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

    fn pass(&self, time: Duration) {
        let clock = &self.scheduler.config.clock;
        clock.spin_until(clock.now() + time);
    }

    /// Has `worker` poll one job, unless it finds none.
    fn poll(&self, worker: usize) -> Option<Pause> {
        let worker = &self.workers[worker];
        Role::Worker(worker).during(|| worker.step()).break_value()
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
    rig.workers[1].runner.shared.request_maintenance();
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
fn a_slice_of_long_polls_ends_after_each_of_them() {
    let rig = Rig::new(1, false, 0);
    rig.spawn(0, 0..2);
    let polls_in_slice = [(); 10].map(|()| {
        rig.workers[0].runner.begin_slice();
        let long_poll = || {
            rig.poll(0)
                .is_none()
                .then(|| rig.pass(Duration::from_millis(1)))
        };
        std::iter::from_fn(long_poll).take(1000).count()
    });
    assert_eq!(polls_in_slice[4..], [1; 6]);
}

#[test]
fn a_thief_gives_tokio_one_turn_in_the_pause_before_its_next_theft() {
    let steps_of_thief = |is_home, has_had_wake, poll_time| {
        let rig = Rig::new(2, false, 0);
        // The first is in the run-next slot, and the others are stolen one by one.
        for _ in 0..3 {
            let origin = Origin::new(None, Location::caller());
            let future = std::future::ready(());
            Role::Worker(&rig.workers[0]).during(|| rig.scheduler.spawn(Task { future }, origin));
        }
        rig.workers[1].runner.is_home.set(is_home);
        if has_had_wake {
            let core = Core::default();
            core.busy.start();
            rig.workers[1].note_wake_between_slices(&core);
        }
        let first = rig.poll(1);
        if let Some(time) = poll_time {
            rig.pass(time);
        }
        [first, rig.poll(1), rig.poll(1)]
    };
    let yields = Some(Pause::Yield);
    assert_eq!(steps_of_thief(false, true, None), [None, yields, None]);
    assert_eq!(
        steps_of_thief(false, true, Some(STEAL_PAUSE))[..2],
        [None, None]
    );
    assert_eq!(steps_of_thief(false, false, None)[..2], [None, None]);
    assert_eq!(steps_of_thief(true, true, None)[..2], [None, None]);
}

#[test]
fn only_the_home_takes_work_that_needs_it() {
    let rig = Rig::new(1, false, 0);
    let future = poll_fn(|cx| current::poll_move(cx, 0).map(drop));
    let task = rig
        .scheduler
        .spawn(Task { future }, Origin::new(None, Location::caller()));
    rig.workers[0].runner.is_home.set(false);
    assert_eq!([rig.poll(0), rig.poll(0)], [None, Some(Pause::Park)]);
    assert!(!task.is_finished());
    rig.workers[0].runner.is_home.set(true);
    assert_eq!(rig.poll(0), None);
    assert!(task.is_finished());
}

#[test]
fn a_worker_that_blocks_beside_an_idle_one_still_wakes_the_monitor() {
    let rig = Rig::new(2, false, 0);
    (rig.scheduler).add_sleeper(&rig.scheduler.workers[1].runner, false, false);
    Role::Worker(&rig.workers[0]).during(|| current::while_blocked(|| ()));
    assert!(rig.scheduler.alarm.sleep_for(Duration::ZERO));
}

#[test]
fn a_busy_worker_steals_from_one_that_has_got_nowhere_for_a_slice() {
    for other_goes_on in [false, true] {
        let rig = Rig::new(2, false, 0);
        rig.spawn(0, 0..20);
        rig.spawn(1, 100..120);
        for _ in 0..4 {
            rig.workers[1].runner.begin_slice();
            while rig.poll(1).is_none() {
                rig.pass(Duration::from_micros(2));
                other_goes_on.then(|| rig.poll(0));
            }
        }
        let has_stolen = rig
            .log
            .lock()
            .iter()
            .any(|&(name, on)| name < 20 && on == 1);
        assert_eq!(has_stolen, !other_goes_on);
    }
}
