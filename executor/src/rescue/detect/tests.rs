use super::Cause::{Announced, Blocked, Computing};
use super::Condition::{Asleep, Running, Slow, Stalled};
use super::*;

/// What a thread does for one tick.
#[derive(Clone, Copy, Debug)]
enum Tick {
    Polls,
    Parks,
    Sleeps,
    Computes,
    Blocks,
    WaitsForCpu,
    /// It computes, but at the moment of the sample it is in the kernel.
    ComputesAndFaults,
    /// It uses no CPU, and the system does not say why.
    IsHidden,
    /// The system says nothing at all.
    IsUnknown,
    Announces,
    StaysAnnounced,
}

use Tick::*;

struct Told(Option<Duration>, Option<bool>);

impl SystemView for Told {
    fn cpu_time(&self) -> Option<Duration> {
        self.0
    }

    fn is_runnable(&self) -> Option<bool> {
        self.1
    }
}

/// The last condition, and the number of reports.
fn after(ticks: &[Tick]) -> (Condition, usize) {
    let (mut tracker, mut progress, mut cpu, mut reports) = (StallTracker::default(), 0, TICK, 0);
    for (count, &tick) in (1..).zip(ticks) {
        progress += u64::from(matches!(tick, Polls | Parks | Announces));
        cpu += TICK * u32::from(matches!(tick, Polls | Computes | ComputesAndFaults));
        let sample = Sample {
            progress,
            is_awake: !matches!(tick, Parks | Sleeps),
            is_waiting: matches!(tick, Announces | StaysAnnounced),
        };
        let system = match tick {
            IsUnknown => Told(None, None),
            IsHidden => Told(Some(cpu), None),
            _ => Told(
                Some(cpu),
                Some(matches!(tick, Polls | Computes | WaitsForCpu)),
            ),
        };
        tracker.observe(TICK * count, sample, &system);
        reports += usize::from(tracker.take_report());
    }
    (tracker.condition(), reports)
}

#[test]
fn each_history_has_its_condition_and_its_reports() {
    let in_place = Announced;
    #[rustfmt::skip]
    let table: &[(&[Tick], Condition, usize)] = &[
        (&[Sleeps], Asleep, 0),
        (&[Polls, Polls], Running, 0),
        (&[Polls, Parks], Running, 0),
        (&[Polls, Parks, Sleeps], Asleep, 0),
        (&[Polls, Computes, Computes], Slow, 0),
        (&[Polls, Computes, Computes, Computes], Stalled(Computing, TICK * 3), 1),
        (&[Polls, Blocks], Stalled(Blocked, TICK), 0),
        (&[Polls, Blocks, Blocks, Blocks, Blocks, Blocks], Stalled(Blocked, TICK * 5), 1),
        (&[Polls, Blocks, Blocks, Blocks, Polls], Running, 1),
        (&[Polls, Blocks, Blocks, Blocks, Polls, Blocks, Computes, Computes], Stalled(Computing, TICK * 3), 2),
        (&[Polls, WaitsForCpu, WaitsForCpu, WaitsForCpu, WaitsForCpu, Computes], Slow, 0),
        (&[Polls, ComputesAndFaults], Slow, 0),
        (&[Polls, IsHidden, IsHidden], Slow, 0),
        (&[Polls, IsHidden, IsHidden, IsHidden], Stalled(Computing, TICK * 3), 1),
        (&[Polls, IsUnknown, IsUnknown, IsUnknown], Stalled(Computing, TICK * 3), 1),
        (&[Polls, Announces], Stalled(in_place, Duration::ZERO), 0),
        (&[Announces, StaysAnnounced, StaysAnnounced, StaysAnnounced], Stalled(in_place, TICK * 3), 0),
    ];
    for &(ticks, condition, reports) in table {
        assert_eq!(after(ticks), (condition, reports), "{ticks:?}");
    }
}

#[test]
fn a_sample_between_two_ticks_does_not_make_a_short_poll_a_stall() {
    let sample = Sample::awake(1);
    let (mut tracker, blocked) = (StallTracker::default(), Told(Some(TICK), Some(false)));
    tracker.observe(TICK, sample, &blocked);
    assert_eq!(tracker.observe(TICK + TICK / 2, sample, &blocked), Running);
    let condition = tracker.observe(TICK * 2, sample, &blocked);
    assert_eq!(condition, Stalled(Blocked, TICK));
}
