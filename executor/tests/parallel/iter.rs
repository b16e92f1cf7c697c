//! rayon's iterators on the workers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dunlin::parallel::OnWorkers;
use rayon::prelude::*;

use crate::support::isolated;
use crate::{run, runtime, spin_until};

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
