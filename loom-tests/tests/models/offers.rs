//! A branch on its owner's stack, against the thieves that split it.

use std::rc::Rc;

use dunlin::__loom::{Cells, Job, Offers};
use dunlin_loom_tests::{Token, explore, race, saw};

/// Offers `jobs` one by one, and returns those that are left. The token stands for the branch.
fn offer(offers: &Offers, mut jobs: Vec<Job>) -> Vec<Job> {
    let mut branch = Token::default();
    let (lent, unstarted) = (&mut branch, &mut jobs);
    let split = move || {
        lent.touch();
        let job = unstarted.pop().expect("an empty offer was split");
        (job, !unstarted.is_empty())
    };
    offers.offer(split, loom::thread::yield_now);
    branch.touch();
    jobs
}

fn jobs(count: usize) -> Vec<Job> {
    let mut cells = Cells::default();
    Vec::from_iter((0..count).map(|_| cells.spawn(async {}).0))
}

/// The owner offers each of `offered` in turn, in the same slot, while a thief tries `attempts` times.
fn steal_against_withdrawal(offers: Offers, offered: Vec<Vec<Job>>, attempts: usize) {
    let offers = Rc::new(offers);
    let victim = offers.clone();
    let (kept, stolen) = race(
        move || Vec::from_iter(offered.into_iter().flat_map(|jobs| offer(&offers, jobs))),
        move || Vec::from_iter((0..attempts).filter_map(|_| victim.steal())),
    );
    saw(["none stolen", "one stolen", "two stolen"][stolen.len()]);
    loom::skip_branch();
    kept.into_iter().chain(stolen).for_each(Job::run);
}

#[test]
fn a_branch_is_stolen_or_withdrawn() {
    explore(3, &["none stolen", "one stolen"], || {
        steal_against_withdrawal(Offers::new(false), vec![jobs(1)], 1);
    });
}

#[test]
fn a_thief_puts_back_what_it_leaves() {
    explore(3, &["none stolen", "one stolen", "two stolen"], || {
        steal_against_withdrawal(Offers::new(false), vec![jobs(3)], 2);
    });
}

#[test]
fn a_late_thief_takes_the_next_offer_in_the_slot() {
    explore(3, &["one stolen", "two stolen"], || {
        steal_against_withdrawal(Offers::new(false), vec![jobs(2), jobs(1)], 2);
    });
}

/// The first withdrawal may end the owner's fences, and the thief must then bring them back.
#[test]
fn a_thief_reaches_an_offer_whose_owner_does_not_fence() {
    explore(3, &["none stolen", "one stolen", "two stolen"], || {
        steal_against_withdrawal(Offers::new(true), vec![jobs(1), jobs(1)], 2);
    });
}

#[test]
fn a_thief_that_is_refused_its_fence_has_the_owner_fence() {
    explore(3, &["none stolen", "one stolen"], || {
        steal_against_withdrawal(Offers::with_refused_fence(), vec![jobs(1), jobs(1)], 2);
    });
}
