//! The state word: wakes and aborts against polls, and who vacates the cell.

use std::future::pending;
use std::task::Waker;

use dunlin::__loom::{Cells, run_woken};
use dunlin::task::JoinHandle;
use dunlin_loom_tests::{Flag, Token, explore, race, saw};
use loom::future::block_on;

/// An idle task that ends when it sees the flag.
fn waiting_task() -> (JoinHandle<Token>, Flag, Waker) {
    let (flag, token) = (Flag::default(), Token::default());
    let raised = flag.clone().wait();
    let (job, handle) = Cells::default().spawn(async {
        token.touch();
        raised.await;
        token.touch();
        token
    });
    job.run();
    let waker = flag.waker();
    (handle, flag, waker)
}

/// One thread wakes the task in vain, so that the wake that matters finds it in any state.
fn wake_against_poll(wake: fn(Waker)) {
    let (handle, flag, waker) = waiting_task();
    let other = waker.clone();
    race(
        move || {
            wake(other);
            run_woken();
        },
        move || {
            flag.raise();
            wake(waker);
            run_woken();
        },
    );
    assert!(handle.is_finished(), "a wake was lost");
    block_on(handle).unwrap().touch();
}

#[test]
fn a_wake_by_value_is_never_lost() {
    explore(3, &[], || wake_against_poll(Waker::wake));
}

#[test]
fn a_wake_by_reference_is_never_lost() {
    explore(3, &[], || wake_against_poll(|waker| waker.wake_by_ref()));
}

#[test]
fn an_abort_cancels_the_task_unless_it_ends_first() {
    explore(3, &["ended", "cancelled"], || {
        let (handle, flag, waker) = waiting_task();
        let abort = handle.abort_handle();
        flag.raise();
        race(
            move || {
                waker.wake();
                run_woken();
            },
            move || {
                abort.abort();
                run_woken();
            },
        );
        match block_on(handle) {
            Ok(_) => saw("ended"),
            Err(error) if error.is_cancelled() => saw("cancelled"),
            Err(error) => panic!("{error}"),
        }
    });
}

#[test]
fn an_abort_during_a_poll_is_never_lost() {
    explore(3, &[], || {
        let token = Token::default();
        let (job, handle) = Cells::default().spawn(async move {
            token.touch();
            pending::<()>().await;
        });
        let abort = move || {
            handle.abort();
            run_woken();
            handle
        };
        let ((), handle) = race(|| job.run(), abort);
        assert!(block_on(handle).unwrap_err().is_cancelled());
    });
}

/// The task ends on one thread, while another gives up its last waker.
fn last_waker_against_end(give_up: fn(Waker), detach_first: bool) {
    let (handle, flag, waker) = waiting_task();
    let (last, handle) = (waker.clone(), (!detach_first).then_some(handle));
    flag.raise();
    race(
        move || {
            waker.wake();
            run_woken();
            drop(handle);
        },
        move || {
            give_up(last);
            run_woken();
        },
    );
}

#[test]
fn the_last_holder_vacates_the_cell() {
    explore(3, &[], || last_waker_against_end(drop, true));
    explore(3, &[], || last_waker_against_end(drop, false));
    explore(3, &[], || last_waker_against_end(Waker::wake, true));
    explore(3, &[], || last_waker_against_end(Waker::wake, false));
}

#[test]
fn an_abort_handle_reads_the_cell_before_it_is_vacated() {
    fn model(detach_first: bool) {
        let (job, handle) = Cells::default().spawn(async { Token::default() });
        let (id, abort) = (handle.id(), handle.abort_handle());
        let handle = (!detach_first).then_some(handle);
        race(
            move || {
                job.run();
                drop(handle);
            },
            move || assert_eq!(abort.id(), id),
        );
    }
    explore(3, &[], || model(true));
    explore(3, &[], || model(false));
}
