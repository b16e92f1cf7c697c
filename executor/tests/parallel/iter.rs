//! rayon's iterators on the workers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dunlin::parallel::OnWorkers;
use rayon::prelude::*;

use crate::support::isolated;
use crate::{join_with_theft, run, runtime, spin_until};

fn agree_with_sequential_iterators() {
    for len in [0, 1, 2, 63, 64, 65, 10_007] {
        let mut numbers = Vec::from_iter(0..len as u64);
        let all = || numbers.par_iter().copied().on_workers();
        assert_eq!(
            all().map(|n| n * n).sum::<u64>(),
            numbers.iter().map(|n| n * n).sum()
        );
        assert_eq!(all().collect::<Vec<_>>(), numbers);
        assert_eq!(
            all().filter(|n| n % 3 == 0).collect::<Vec<_>>(),
            Vec::from_iter((0..len as u64).step_by(3))
        );
        assert_eq!(all().find_first(|&n| n > 40), numbers.get(41).copied());
        assert_eq!(all().flat_map_iter(|n| [n, n]).count(), 2 * len);
        assert_eq!(
            all().map(|n| (n, n)).unzip::<_, _, Vec<_>, Vec<_>>().1,
            numbers
        );
        assert_eq!(all().map(|n| (n, ())).collect::<HashMap<_, _>>().len(), len);
        assert_eq!(
            all().try_for_each(|n| (n != 63).then_some(())).is_none(),
            len > 63
        );
        numbers
            .par_iter_mut()
            .enumerate()
            .on_workers()
            .for_each(|(index, n)| *n -= index as u64);
        assert_eq!(numbers.into_par_iter().on_workers().max().unwrap_or(0), 0);
    }
}

#[test]
fn they_give_the_right_results_and_start_no_thread_of_rayons() {
    isolated(|| {
        agree_with_sequential_iterators();
        run(&runtime(2), async { agree_with_sequential_iterators() });
        // It fails if anything has started the global pool.
        rayon::ThreadPoolBuilder::new().build_global().unwrap();
    });
}

#[test]
fn the_items_run_on_several_workers() {
    let workers = run(&runtime(2), async {
        let arrived = AtomicUsize::new(0);
        let meet = |_| {
            arrived.fetch_add(1, SeqCst);
            spin_until(|| arrived.load(SeqCst) == 2);
            dunlin::runtime::worker_index().unwrap()
        };
        (0..2).into_par_iter().on_workers().map(meet).sum::<usize>()
    });
    assert_eq!(workers, 1);
}

#[test]
fn the_bounds_on_a_pieces_length_hold() {
    run(&runtime(2), async {
        let items = || (0..4096).into_par_iter();
        let count = |count, _| count + 1;
        let shortest = items()
            .with_min_len(1000)
            .on_workers()
            .fold(|| 0, count)
            .min();
        let longest = items().with_max_len(4).on_workers().fold(|| 0, count).max();
        assert_eq!((shortest, longest), (Some(1024), Some(4)));
    });
}

#[test]
fn pieces_are_few_unless_they_are_stolen() {
    fn pieces() -> usize {
        let items = (0..4096).into_par_iter().on_workers();
        items.fold(|| (), |(), _| ()).count()
    }

    assert_eq!(run(&runtime(1), async { pieces() }), 1);
    let has_ended = AtomicUsize::new(0);
    let beside_a_busy_thief = move || {
        let count = || (pieces(), has_ended.store(1, SeqCst)).0;
        join_with_theft(count, || spin_until(|| has_ended.load(SeqCst) == 1)).0
    };
    assert_eq!(run(&runtime(2), async move { beside_a_busy_thief() }), 4);
}

#[test]
fn a_stolen_piece_is_divided_anew() {
    const ITEMS: usize = 4096;

    let lengths = run(&runtime(2), async {
        let seen = AtomicUsize::new(0);
        // The first piece lasts until a thief has done all the others.
        let count = |count, item| {
            seen.fetch_add(1, SeqCst);
            spin_until(|| item > 0 || seen.load(SeqCst) > ITEMS / 4 * 3);
            count + 1
        };
        let items = (0..ITEMS).into_par_iter().on_workers();
        items.fold(|| 0, count).collect::<Vec<usize>>()
    });
    // The thief takes a half and then a quarter, and cuts each in four at least.
    assert_eq!(lengths[0], ITEMS / 4);
    assert!(
        lengths[1..].iter().all(|&it| it <= ITEMS / 8),
        "{lengths:?}"
    );
}
