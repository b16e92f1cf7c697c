//! Which runtime is current, and where a thread may block: for `bridge/entered.rs`, its callers
//! and `runtime/blocking.rs`.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::sync::mpsc;
use std::thread;

use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::support::OnDrop;
use crate::{both_flavours, current_thread};

#[test]
fn block_in_place_under_handle_block_on_steps_out_of_either_flavour() {
    for runtime in both_flavours() {
        let handle = runtime.handle();
        let nested = async { block_in_place(|| handle.block_on(async { 7 })) };
        assert_eq!(handle.block_on(nested), 7);
    }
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
