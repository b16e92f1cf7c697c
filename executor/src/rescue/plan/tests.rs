use std::time::Duration;

use super::Decision::{Appoint, Dismiss, Keep};
use super::*;

const ASLEEP: Thread = Thread {
    condition: Condition::Asleep,
    phase: Phase::Asleep,
};
const RUNNING: Thread = in_jobs(Condition::Running);
const SLOW: Thread = in_jobs(Condition::Slow);
const BLOCKED: Thread = stalled(Cause::Blocked, 3);
const BLOCKED_LONG: Thread = stalled(Cause::Blocked, 1000);
const IN_PLACE: Thread = stalled(Cause::Announced, 0);
const IN_PLACE_LONG: Thread = stalled(Cause::Announced, 1000);
const PARALLEL: Thread = stalled(Cause::Parallel, 0);

const fn in_jobs(condition: Condition) -> Thread {
    let phase = Phase::Jobs;
    Thread { condition, phase }
}

const fn stalled(cause: Cause, millis: u64) -> Thread {
    in_jobs(Condition::Stalled(cause, Duration::from_millis(millis)))
}

const fn computing(millis: u64) -> Thread {
    stalled(Cause::Computing, millis)
}

/// Jobs wait for these workers.
fn workers<const N: usize>(threads: [Thread; N]) -> Observations {
    let worker = |thread| Worker {
        thread,
        backup: None,
    };
    Observations {
        workers: threads.map(worker).into(),
        max_in_place: 20,
        work_waits: true,
        ..Observations::default()
    }
}

impl Observations {
    fn first_covered_by(mut self, backup: Thread) -> Self {
        self.workers[0].backup = Some(backup);
        self
    }

    fn dismissed(mut self, count: usize, backup: Thread) -> Self {
        self.dismissed.extend(vec![backup; count]);
        self
    }

    fn no_work(mut self) -> Self {
        self.work_waits = false;
        self
    }

    fn left_running(mut self) -> Self {
        self.is_left_running = true;
        self
    }
}

#[test]
fn backups_are_appointed_by_the_rules() {
    #[rustfmt::skip]
    let table: [(Observations, &[Decision]); _] = [
        (workers([RUNNING, SLOW, ASLEEP]), &[Dismiss; 3]),
        (workers([RUNNING]).first_covered_by(BLOCKED), &[Dismiss]),
        // Another worker runs the jobs.
        (workers([BLOCKED, RUNNING]), &[Dismiss, Dismiss]),
        (workers([computing(5000), ASLEEP]), &[Dismiss, Dismiss]),
        (workers([BLOCKED, RUNNING]).first_covered_by(RUNNING), &[Dismiss, Dismiss]),
        // The others are busy, and `block_in_place` has given a CPU up.
        (workers([IN_PLACE_LONG, RUNNING]), &[Appoint, Dismiss]),
        (workers([IN_PLACE_LONG, IN_PLACE_LONG, SLOW]), &[Appoint, Appoint, Dismiss]),
        (workers([IN_PLACE_LONG, RUNNING]).no_work(), &[Dismiss, Dismiss]),
        (workers([IN_PLACE_LONG, RUNNING, ASLEEP]), &[Dismiss, Dismiss, Dismiss]),
        (workers([IN_PLACE_LONG, RUNNING]).first_covered_by(computing(9)), &[Dismiss, Dismiss]),
        (workers([IN_PLACE, RUNNING]), &[Dismiss, Dismiss]),
        // None can.
        (workers([BLOCKED]), &[Appoint]),
        (workers([BLOCKED]).no_work(), &[Appoint]),
        (workers([BLOCKED, IN_PLACE]), &[Appoint; 2]),
        (workers([BLOCKED]).first_covered_by(SLOW), &[Keep]),
        (workers([BLOCKED]).first_covered_by(BLOCKED), &[Appoint]),
        // A parallel computation is covered for in full, however many there are.
        (workers([PARALLEL, ASLEEP]), &[Appoint, Dismiss]),
        (workers([PARALLEL; 4]), &[Appoint; 4]),
        (workers([PARALLEL]).first_covered_by(PARALLEL).dismissed(15, PARALLEL), &[Appoint]),
        // Computing threads keep their CPUs.
        (workers([BLOCKED, computing(9)]), &[Appoint, Dismiss]),
        (workers([computing(99)]), &[Dismiss]),
        (workers([computing(100)]).first_covered_by(ASLEEP), &[Keep]),
        (workers([computing(500), computing(99)]), &[Dismiss; 2]),
        (workers([computing(500), computing(100)]), &[Appoint, Dismiss]),
        (workers([BLOCKED]).first_covered_by(computing(9)), &[Dismiss]),
        (workers([computing(5000)]).dismissed(1, computing(999)), &[Dismiss]),
        (workers([computing(5000)]).dismissed(1, computing(1000)), &[Appoint]),
        // The limits on threads.
        (workers([BLOCKED]).dismissed(3, BLOCKED), &[Appoint]),
        (workers([BLOCKED]).dismissed(4, BLOCKED), &[Dismiss]),
        (workers([BLOCKED]).first_covered_by(ASLEEP).dismissed(3, BLOCKED), &[Keep]),
        (workers([BLOCKED]).dismissed(5, RUNNING), &[Dismiss]),
        (workers([BLOCKED]).first_covered_by(BLOCKED).dismissed(4, BLOCKED), &[Keep]),
        (workers([BLOCKED; 2]).dismissed(4, BLOCKED), &[Dismiss, Dismiss]),
        (workers([BLOCKED; 2]).dismissed(3, BLOCKED), &[Appoint, Dismiss]),
        (workers([BLOCKED; 4]), &[Appoint; 4]),
        (workers([BLOCKED; 4]).dismissed(4, BLOCKED), &[Dismiss; 4]),
        (workers([BLOCKED]).dismissed(15, BLOCKED_LONG), &[Appoint]),
        (workers([BLOCKED]).dismissed(16, BLOCKED_LONG), &[Dismiss]),
        (workers([BLOCKED]).dismissed(23, IN_PLACE), &[Appoint]),
        (workers([BLOCKED]).dismissed(24, IN_PLACE), &[Dismiss]),
        (workers([BLOCKED]).dismissed(36, IN_PLACE_LONG), &[Dismiss]),
    ];
    for (seen, decisions) in table {
        assert_eq!(plan(&seen).decisions, decisions, "{seen:#?}");
    }
}

#[test]
fn green_threads_are_rescued_when_no_runner_is_left_for_them() {
    #[rustfmt::skip]
    let table = [
        (workers([BLOCKED]).dismissed(4, BLOCKED), true),
        (workers([BLOCKED]).dismissed(24, IN_PLACE), true),
        (workers([computing(5000)]).dismissed(16, computing(1000)), true),
        // A runner is free, or on its way.
        (workers([BLOCKED, RUNNING]).dismissed(4, BLOCKED), false),
        (workers([BLOCKED]).first_covered_by(ASLEEP).dismissed(3, BLOCKED), false),
        (workers([BLOCKED]).dismissed(3, BLOCKED), false),
        // They have the CPUs, and wait for nothing.
        (workers([computing(99)]), false),
    ];
    for (seen, is_due) in table {
        assert_eq!(plan(&seen).rescues_green_threads, is_due, "{seen:#?}");
    }
}

#[test]
fn the_monitor_dozes_only_when_nothing_can_need_it() {
    #[rustfmt::skip]
    let table = [
        (workers([ASLEEP; 2]).no_work(), true),
        (workers([ASLEEP, RUNNING]).no_work(), false),
        (workers([ASLEEP]).dismissed(1, BLOCKED).no_work(), false),
        (workers([BLOCKED_LONG]).no_work(), false),
        (workers([BLOCKED, ASLEEP]).no_work().left_running(), false),
        (workers([BLOCKED_LONG, ASLEEP]).no_work().left_running(), true),
        (workers([BLOCKED_LONG]).left_running(), false),
    ];
    for (seen, may_sleep) in table {
        assert_eq!(plan(&seen).may_sleep, may_sleep, "{seen:#?}");
    }
}
