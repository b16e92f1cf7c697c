//! rayon's parallel iterators, divided by dunlin's join.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::iter::plumbing::{
    Consumer, Folder, Producer, ProducerCallback, Reducer, UnindexedConsumer,
};
use rayon::iter::{IndexedParallelIterator, ParallelIterator};

use super::closures::{self, join};
use crate::scheduler::context;

/// Runs one of rayon's parallel iterators on dunlin's workers, and starts none of rayon's threads.
///
/// ```
/// use dunlin::parallel::OnWorkers;
/// use rayon::prelude::*;
///
/// # #[dunlin::main] async fn main() {
/// let (prices, counts) = (vec![3, 5, 7], vec![10, 1, 2]);
/// let total: u64 = (prices.par_iter().zip(&counts))
///     .on_workers()
///     .map(|(price, count)| price * count)
///     .sum();
/// assert_eq!(total, 49);
/// # }
/// ```
pub trait OnWorkers: IndexedParallelIterator {
    /// Has [`join`] divide this iterator, for whatever adapters and consumer follow.
    ///
    /// `zip`, `enumerate`, `chunks`, `with_min_len` and the other adapters that need indices go
    /// before this call. Of those, `skip` uses rayon's own pool for the items that it skips. So do
    /// `chain`, and the inner iterators of `flat_map` and `flatten`, if they come after it.
    fn on_workers(self) -> WorkerIter<Self> {
        WorkerIter(self)
    }
}

impl<I: IndexedParallelIterator> OnWorkers for I {}

/// The iterator that [`OnWorkers::on_workers`] returns.
///
/// It is not an [`IndexedParallelIterator`], whose adapters would divide it on rayon's own pool.
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy and do nothing unless consumed"]
pub struct WorkerIter<I>(I);

impl<I: IndexedParallelIterator> ParallelIterator for WorkerIter<I> {
    type Item = I::Item;

    fn drive_unindexed<C: UnindexedConsumer<I::Item>>(self, consumer: C) -> C::Result {
        let len = self.0.len();
        self.0.with_producer(Bridge { len, consumer })
    }

    /// It lets `collect` write in place, and obliges `divide` to split the consumer by index.
    fn opt_len(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

struct Bridge<C> {
    len: usize,
    consumer: C,
}

impl<T, C: Consumer<T>> ProducerCallback<T> for Bridge<C> {
    type Output = C::Result;

    fn callback<P: Producer<Item = T>>(self, producer: P) -> C::Result {
        let workers = context::scheduler()
            .filter(|it| closures::is_parallel(it))
            .map_or(1, |it| it.workers.len());
        let renewed_splits = if workers > 1 { workers } else { 0 };
        let division = Division {
            min_len: producer.min_len().max(1),
            max_len: producer.max_len(),
            splits: renewed_splits,
            renewed_splits,
        };
        divide(self.len, division, producer, self.consumer)
    }
}

/// How finely to divide, by rayon's rule. A join costs little, but a piece may cost much: `fold` and
/// `map_init` make a value for each. So pieces are few, unless thefts show that workers lack work.
#[derive(Clone, Copy)]
struct Division {
    /// It comes before `max_len`.
    min_len: usize,
    max_len: usize,
    /// Each division halves it, until it is zero.
    splits: usize,
    /// What a theft raises `splits` to.
    renewed_splits: usize,
}

fn divide<P, C>(len: usize, mut division: Division, producer: P, consumer: C) -> C::Result
where
    P: Producer,
    C: Consumer<P::Item>,
{
    let half = len / 2;
    if consumer.full() {
        return consumer.into_folder().complete();
    }
    if division.splits == 0 && len <= division.max_len || half < division.min_len {
        return producer.fold_with(consumer.into_folder()).complete();
    }
    division.splits /= 2;
    let (left_items, right_items) = producer.split_at(half);
    let (left, right, reducer) = consumer.split_at(half);
    let has_left_ended = &AtomicBool::new(false);
    let (left, right) = join(
        move || {
            let result = divide(half, division, left_items, left);
            has_left_ended.store(true, Relaxed);
            result
        },
        move || {
            // Only a thief begins sooner.
            if !has_left_ended.load(Relaxed) {
                division.splits = division.renewed_splits;
            }
            divide(len - half, division, right_items, right)
        },
    );
    reducer.reduce(left, right)
}
