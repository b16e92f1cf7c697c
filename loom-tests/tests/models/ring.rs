//! The ring and the run-next slot: each job is taken once, and whole.

use std::rc::Rc;

use dunlin::__loom::{Cells, Job, Ring, RunNext, ring};
use dunlin_loom_tests::{Token, explore, race, saw};

/// Makes jobs whose tokens object unless each runs exactly once. The handles stay here, so that
/// freeing a cell adds no interleavings.
#[derive(Default)]
struct Jobs(Cells, Vec<dunlin::task::JoinHandle<()>>);

impl Jobs {
    fn make(&mut self) -> Job {
        let token = Token::default();
        let (job, handle) = self.0.spawn(async move { token.touch() });
        self.1.push(handle);
        job
    }
}

fn thief(ring: &Ring) -> impl FnOnce() + use<> {
    let ring = ring.clone();
    move || {
        for job in ring.steal() {
            saw("stolen");
            job.run();
        }
    }
}

#[test]
fn pushes_and_pops_race_with_a_thief() {
    explore(3, &["stolen", "popped"], || {
        let (producer, ring) = ring();
        let owner = move || {
            let mut jobs = Jobs::default();
            for _ in 0..2 {
                assert!(producer.push(jobs.make()).is_ok());
            }
            while let Some(job) = producer.pop() {
                saw("popped");
                job.run();
            }
            jobs
        };
        race(owner, thief(&ring));
    });
}

#[test]
fn a_thief_never_runs_an_overwritten_slot() {
    explore(3, &["stolen", "full", "wrapped"], || {
        let ((producer, ring), mut jobs) = (ring(), Jobs::default());
        let [first, second, third, fourth] = std::array::from_fn(|_| jobs.make());
        assert!(producer.push(first).is_ok() && producer.push(second).is_ok());
        let owner = move || {
            let mut taken = Vec::from_iter(producer.pop());
            for job in [third, fourth] {
                let refused = producer.push(job).err();
                saw(if refused.is_some() { "full" } else { "wrapped" });
                taken.extend(refused);
            }
            (producer, taken)
        };
        let ((producer, taken), ()) = race(owner, thief(&ring));
        let left = std::iter::from_fn(|| producer.pop());
        left.chain(taken).for_each(Job::run);
    });
}

#[test]
fn two_thieves_share_what_is_pushed() {
    explore(2, &["stolen"], || {
        let ((producer, ring), mut jobs) = (ring(), Jobs::default());
        let (job, thieves) = (jobs.make(), (thief(&ring), thief(&ring)));
        let owner = move || {
            assert!(producer.push(job).is_ok());
            producer
        };
        let (producer, _) = race(owner, || race(thieves.0, thieves.1));
        producer.pop().into_iter().for_each(Job::run);
    });
}

#[test]
fn a_thief_that_loses_its_claim_looks_again() {
    explore(2, &["stolen"], || {
        let ((producer, ring), mut jobs) = (ring(), Jobs::default());
        let [first, second] = std::array::from_fn(|_| jobs.make());
        assert!(producer.push(first).is_ok());
        let owner = move || {
            assert!(producer.push(second).is_ok());
            Vec::from_iter(std::iter::from_fn(|| producer.pop()))
        };
        race(owner, thief(&ring)).0.into_iter().for_each(Job::run);
    });
}

#[test]
fn the_run_next_job_goes_to_its_owner_or_to_a_thief() {
    explore(3, &["stolen", "kept"], || {
        let slot = Rc::new(RunNext::default());
        let victim = slot.clone();
        let owner = move || {
            let mut jobs = Jobs::default();
            for _ in 0..2 {
                let job = slot.fill(jobs.make()).err().or_else(|| slot.take());
                job.inspect(|_| saw("kept")).into_iter().for_each(Job::run);
            }
            jobs
        };
        let thief = move || victim.take().inspect(|_| saw("stolen")).map(Job::run);
        race(owner, thief);
    });
}
