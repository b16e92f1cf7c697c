//! The monitor never dozes on while a worker stays awake. If it does, loom reports a deadlock.

use std::rc::Rc;

use dunlin::__loom::Alarm;
use dunlin_loom_tests::{explore, race};

fn with_and_without_a_timer(model: impl Fn(Rc<Alarm>, Rc<Alarm>)) {
    for has_timer in [false, true] {
        let alarm = Rc::new(Alarm::new(has_timer));
        model(alarm.clone(), alarm);
    }
}

#[test]
fn a_worker_that_wakes_ends_the_doze() {
    explore(3, &[], || {
        with_and_without_a_timer(|alarm, monitor| {
            race(move || alarm.worker_wakes(0), move || monitor.doze());
        });
    });
}

#[test]
fn a_worker_that_wakes_again_ends_the_next_doze() {
    explore(3, &[], || {
        with_and_without_a_timer(|alarm, monitor| {
            let worker = move || {
                alarm.worker_sleeps(alarm.worker_wakes(0));
                alarm.worker_wakes(0)
            };
            race(worker, move || (0..2).for_each(|_| monitor.doze()));
        });
    });
}

#[test]
fn a_worker_that_goes_back_to_sleep_leaves_the_timer_of_one_that_stays_awake() {
    explore(3, &[], || {
        let [brief, lasting, monitor] = std::array::repeat(Rc::new(Alarm::new(true)));
        let monitor = loom::thread::spawn(move || monitor.doze());
        race(
            move || brief.worker_sleeps(brief.worker_wakes(0)),
            move || lasting.worker_wakes(1),
        );
        monitor.join().unwrap();
    });
}

#[test]
fn a_ring_ends_the_doze_whoever_goes_back_to_sleep() {
    explore(3, &[], || {
        with_and_without_a_timer(|alarm, monitor| {
            let worker = move || {
                let awake = alarm.worker_wakes(0);
                alarm.ring();
                alarm.worker_sleeps(awake);
            };
            race(worker, move || monitor.doze());
        });
    });
}

#[test]
fn a_ring_ends_the_doze() {
    explore(3, &[], || {
        with_and_without_a_timer(|alarm, monitor| {
            race(move || alarm.ring(), move || monitor.doze());
        });
    });
}
