//! Random trees of joins, scopes and waits, which finish, are aborted or are shut down.

use std::panic::resume_unwind;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use dunlin::{green, parallel};
use fastrand::Rng;

use super::spawn;
use crate::support::{OnDrop, isolated};
use crate::{finish, runtime, shuffling};

const DEPTH: u32 = 5;
const NAP: Duration = Duration::from_millis(1);

fn count_leaves(depth: u32, seed: u64) -> u32 {
    thread_local!(static OWN: Rc<()> = Rc::default());

    let (identity, own) = (thread::current().id(), OWN.with(Rc::clone));
    let _check = OnDrop(|| {
        match seed % 32 {
            0 => green::wait(tokio::time::sleep(NAP)),
            1..8 => green::yield_now(),
            _ => {}
        }
        assert_eq!(thread::current().id(), identity);
        assert!(OWN.with(|now| Rc::ptr_eq(now, &own)));
    });
    let mut random = Rng::with_seed(seed);
    let Some(depth) = depth.checked_sub(1) else {
        match random.u8(..3) {
            0 => green::yield_now(),
            1 => green::sleep(NAP),
            _ => thread::sleep(NAP),
        }
        return 1;
    };
    let [left, right] = [random.u64(..), random.u64(..)].map(|it| move || count_leaves(depth, it));
    let (left, right) = match random.u8(..4) {
        0 => (green::on_own_thread(left), right()),
        1 => green::scope(|scope| {
            let (child, right) = (scope.spawn(left), right());
            (child.join().unwrap_or_else(|it| resume_unwind(it)), right)
        }),
        _ => parallel::join(left, right),
    };
    left + right
}

#[test]
fn each_tree_is_counted_or_cancelled() {
    isolated(|| {
        for seed in 0..90 {
            eprintln!("seed {seed}");
            let mut random = Rng::with_seed(seed);
            let mut host = match random.usize(..4) {
                0 => shuffling(),
                workers => runtime(workers),
            };
            let roots = [(); 3].map(|()| random.u64(..));
            let trees = roots.map(|root| spawn(&host, move || count_leaves(DEPTH, root)));
            thread::sleep(NAP * random.u32(..20));
            match seed % 3 {
                0 => {}
                1 => trees.iter().for_each(|tree| tree.abort()),
                _ => host = runtime(1),
            }
            for tree in trees {
                match finish(&host, tree) {
                    Ok(leaves) => assert_eq!(leaves, 1 << DEPTH),
                    Err(error) => assert!(error.is_cancelled() && seed % 3 != 0, "{error}"),
                }
            }
        }
    });
}
