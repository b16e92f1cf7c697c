//! rayon's parallel iterators, divided by dunlin's join.

use rayon::iter::plumbing::{
    Consumer, Folder, Producer, ProducerCallback, Reducer, UnindexedConsumer,
};
use rayon::iter::{IndexedParallelIterator, ParallelIterator};

use super::join;
use crate::runtime;

/// A join costs so little that the division need not adapt to thefts: this many pieces even out
/// items of unequal cost.
const PIECES_PER_WORKER: usize = 32;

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
    /// before this call. `chain`, and the inner iterators of `flat_map` and `flatten`, use rayon's
    /// own pool if they come after it.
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
        let pieces = runtime::try_current().map_or(1, |it| it.worker_count() * PIECES_PER_WORKER);
        let lengths = Lengths {
            min: producer.min_len().max(1),
            max: producer.max_len().min(self.len.div_ceil(pieces)),
        };
        divide(self.len, lengths, producer, self.consumer)
    }
}

/// The bounds on the length of a piece. The lower one comes first.
#[derive(Clone, Copy)]
struct Lengths {
    min: usize,
    max: usize,
}

fn divide<P, C>(len: usize, lengths: Lengths, producer: P, consumer: C) -> C::Result
where
    P: Producer,
    C: Consumer<P::Item>,
{
    let half = len / 2;
    if consumer.full() {
        return consumer.into_folder().complete();
    }
    if len <= lengths.max || half < lengths.min {
        return producer.fold_with(consumer.into_folder()).complete();
    }
    let (left_items, right_items) = producer.split_at(half);
    let (left, right, reducer) = consumer.split_at(half);
    let (left, right) = join(
        || divide(half, lengths, left_items, left),
        || divide(len - half, lengths, right_items, right),
    );
    reducer.reduce(left, right)
}
