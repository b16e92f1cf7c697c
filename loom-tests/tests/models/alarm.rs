//! The monitor never dozes while a worker is awake. If it does, loom reports a deadlock.

use std::rc::Rc;

use dunlin::__loom::Alarm;
use dunlin_loom_tests::{explore, race};

#[test]
fn a_worker_that_wakes_ends_the_doze() {
    explore(3, &[], || {
        let alarm = Rc::new(Alarm::default());
        let monitor = alarm.clone();
        race(move || alarm.worker_wakes(), move || monitor.doze());
    });
}

#[test]
fn a_worker_that_wakes_again_ends_the_next_doze() {
    explore(3, &[], || {
        let alarm = Rc::new(Alarm::default());
        let monitor = alarm.clone();
        let worker = move || {
            alarm.worker_wakes();
            alarm.worker_sleeps();
            alarm.worker_wakes();
        };
        race(worker, move || (0..2).for_each(|_| monitor.doze()));
    });
}

#[test]
fn a_ring_ends_the_doze() {
    explore(3, &[], || {
        let alarm = Rc::new(Alarm::default());
        let monitor = alarm.clone();
        race(move || alarm.ring(), move || monitor.doze());
    });
}
