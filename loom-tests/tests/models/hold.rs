//! A socket learns that its reactor is held. If it does not, loom reports a deadlock.

use dunlin::__loom::Hold;
use dunlin_loom_tests::{explore, race};
use loom::future::block_on;

#[test]
fn a_watcher_sees_the_hold_or_is_woken() {
    explore(3, &[], || {
        let hold = Hold::default();
        let watched = hold.clone();
        race(move || hold.begin(), move || block_on(watched.begun()));
    });
}
