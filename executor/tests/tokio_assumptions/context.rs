//! Which runtime is current, and where a thread may block: for `reactor/entered.rs`, its callers
//! and `runtime/blocking.rs`.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::sync::mpsc;
use std::thread;

use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::support::OnDrop;
use crate::{both_flavours, current_thread, multi_thread};

#[test]
fn block_in_place_under_handle_block_on_steps_out_of_either_flavour() {
    for runtime in both_flavours() {
        let handle = runtime.handle();
        let nested = async { block_in_place(|| handle.block_on(async { 7 })) };
        assert_eq!(handle.block_on(nested), 7);
    }
}

#[test]
fn block_in_place_panics_in_a_reactors_task_whichever_runtime_is_current() {
    let (reactor, pool) = (current_thread(), multi_thread());
    let pool = pool.handle().clone();
    let task = reactor.spawn(async move {
        let _current = pool.enter();
        catch_unwind(|| block_in_place(|| ())).is_err()
    });
    assert!(reactor.block_on(task).unwrap());
}

#[test]
fn a_guard_held_by_the_future_of_block_on_changes_what_the_runtimes_tasks_see() {
    let (reactor, pool) = (current_thread(), multi_thread());
    let task = reactor.spawn(async { Handle::current().id() });
    let seen = reactor.block_on(async {
        let _current = pool.enter();
        task.await.unwrap()
    });
    assert_eq!(seen, pool.handle().id());
}

#[test]
fn a_guard_outlives_the_handle_and_the_runtime_that_it_came_from() {
    let (outer, inner) = (current_thread(), current_thread());
    let _outer = outer.enter();
    {
        let (_guard, id) = (inner.enter(), inner.handle().id());
        drop(inner);
        assert_eq!(Handle::current().id(), id);
    }
    assert_eq!(Handle::current().id(), outer.handle().id());
}

#[test]
fn a_late_destructor_of_a_thread_local_either_is_told_so_or_can_enter() {
    thread_local!(static LATE: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });

    let (runtime, (reports, report)) = (current_thread(), mpsc::channel());
    let handle = runtime.handle().clone();
    let body = move || {
        let theirs = handle.clone();
        // Set before tokio's is touched, so that on most systems it is destroyed after it.
        LATE.set(Some(Box::new(OnDrop(move || {
            let is_told = Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
            let enters = || catch_unwind(|| drop(theirs.enter())).is_ok();
            reports.send(is_told || enters()).unwrap();
        }))));
        drop(handle.enter());
    };
    thread::spawn(body).join().unwrap();
    assert!(report.recv().unwrap());
}

#[test]
fn a_guard_prints_its_depth_as_its_last_number() {
    for runtime in both_flavours() {
        let outer = runtime.enter();
        let inner = runtime.enter();
        assert_eq!([&outer, &inner].map(last_number), [Some(1), Some(2)]);
    }
}

fn last_number(value: &impl std::fmt::Debug) -> Option<usize> {
    let printed = format!("{value:?}");
    let mut words = printed.rsplit(|it: char| !it.is_alphanumeric());
    words.find_map(|word| word.parse().ok())
}
