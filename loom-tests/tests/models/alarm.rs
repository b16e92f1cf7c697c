//! The monitor never dozes on while a worker stays awake. If it does, loom reports a deadlock.

use std::rc::Rc;

use dunlin::__loom::Alarm;
use dunlin_loom_tests::{explore, race};

#[test]
fn a_worker_that_wakes_ends_the_doze() {
    explore(3, &[], || {
        let [alarm, monitor] = std::array::repeat(Rc::new(Alarm::default()));
        race(move || alarm.worker_wakes(0), move || monitor.sleep_while());
    });
}

#[test]
fn a_worker_that_wakes_again_ends_the_next_doze() {
    explore(3, &[], || {
        let [alarm, monitor] = std::array::repeat(Rc::new(Alarm::default()));
        let worker = move || {
            alarm.worker_wakes(0);
            alarm.worker_sleeps(0);
            alarm.worker_wakes(0);
        };
        race(worker, move || (0..2).for_each(|_| monitor.sleep_while()));
    });
}

#[test]
fn a_ring_ends_the_doze() {
    explore(3, &[], || {
        let [alarm, monitor] = std::array::repeat(Rc::new(Alarm::default()));
        race(move || alarm.wake(), move || monitor.sleep_while());
    });
}
