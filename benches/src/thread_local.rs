//! A thread-local's access in a migrating green thread, beside std's, which is wrong there.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime};
use dunlin::green;
use std::cell::Cell;
use std::hint::black_box;
use std::ptr;

dunlin::thread_local!(static OURS: Cell<u64> = const { Cell::new(0) });
std::thread_local!(static STDS: Cell<u64> = const { Cell::new(0) });

pub(crate) fn comparisons() -> Vec<Comparison> {
    let figure = || Figure::time_per("access").bar("std", 1.0 / 3.0);
    let count = |cell: &Cell<u64>| cell.replace(cell.get() + 1);
    vec![
        Comparison::new("thread-local/read", "`KEY.with` reads a counter")
            .figure(figure())
            .timed("dunlin", |params| access(params, || OURS.with(Cell::get)))
            .timed("std", |params| access(params, || STDS.with(Cell::get))),
        Comparison::new("thread-local/update", "`KEY.with` adds to a counter")
            .figure(figure())
            .timed("dunlin", move |params| {
                access(params, move || OURS.with(count))
            })
            .timed("std", move |params| {
                access(params, move || STDS.with(count))
            }),
        Comparison::new("thread-local/as-ptr", "`KEY.as_ptr` finds a counter")
            .figure(figure())
            .timed("dunlin", |params| access(params, || OURS.as_ptr()))
            .timed("std", |params| access(params, || STDS.with(ptr::from_ref))),
    ]
}

fn access<R>(params: Params, access: impl Fn() -> R + Copy + Send + 'static) -> Workload {
    let accesses = params.scaled(2_000_000);
    let body = move || {
        // The counters escape, or the optimiser would know that they are still zero.
        black_box((OURS.as_ptr(), STDS.with(ptr::from_ref)));
        for _ in 0..accesses {
            black_box(access());
        }
        accesses
    };
    Dunlin::workload(params, accesses, move || async move {
        // SAFETY: the body never suspends, so not even std's address can go stale.
        let thread = unsafe { green::spawn_migrating(body) };
        thread.await.expect("the green thread finishes")
    })
}
