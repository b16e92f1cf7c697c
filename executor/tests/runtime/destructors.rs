//! What a task's destructors see, and when they run.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::panicking;

use dunlin::runtime::Handle;
use dunlin::task::{self, AbortOnDropHandle, block_in_place};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::support::{DEADLINE, Drops, OnDrop, eventually};
use crate::{millis, run, runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Returns,
    Panics,
    IsAborted,
    IsShutDown,
}

const ENDS: [End; 4] = [End::Returns, End::Panics, End::IsAborted, End::IsShutDown];

/// A future that keeps `guard` until it is dropped itself, which an `async` block would not.
fn ending(end: End, guard: impl Send + 'static) -> impl Future<Output = ()> + Send + 'static {
    poll_fn(move |_| {
        let _kept = &guard;
        match end {
            End::Returns => Poll::Ready(()),
            End::Panics => panic!("expected"),
            End::IsAborted | End::IsShutDown => Poll::Pending,
        }
    })
}

/// A guard that reports what `look` gives in its destructor.
fn witness<T: Send + 'static>(
    mut look: impl FnMut() -> T + Send + 'static,
) -> (impl Send + 'static, impl FnOnce() -> T) {
    let (reports, report) = mpsc::channel();
    let guard = OnDrop(move || _ = reports.send(look()));
    (guard, move || report.recv_timeout(DEADLINE).unwrap())
}

#[test]
fn a_futures_destructor_sees_its_task_its_locals_and_its_own_panic() {
    dunlin::task_local!(static OURS: u32);
    tokio::task_local!(static THEIRS: u32);

    for end in ENDS {
        let (guard, seen) = witness(|| {
            let locals = (OURS.try_get().ok(), THEIRS.try_get().ok());
            let has_runtime = Handle::try_current().is_ok();
            (task::try_id(), locals, has_runtime, panicking())
        });
        let runtime = runtime(2);
        let task = runtime.spawn(OURS.scope(1, THEIRS.scope(2, ending(end, guard))));
        match end {
            End::IsAborted => task.abort(),
            End::IsShutDown => drop(runtime),
            End::Returns | End::Panics => {}
        }
        let expected = (
            Some(task.id()),
            (Some(1), Some(2)),
            true,
            end == End::Panics,
        );
        assert_eq!(seen(), expected, "{end:?}");
    }
}

#[test]
fn a_panic_poisons_a_lock_that_the_future_holds_across_polls() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let error = run(&runtime(1), async {
        let task = task::spawn_pinned(|| {
            let held = LOCK.lock().unwrap();
            poll_fn(move |_| -> Poll<()> { panic!("expected, with {held:?}") })
        });
        task.await.unwrap_err()
    });
    assert!(error.is_panic() && LOCK.is_poisoned());
}

#[test]
fn the_future_of_block_on_is_dropped_in_the_runtime_and_sees_its_own_panic() {
    let (guard, seen) = witness(|| {
        let has_tokio = tokio::runtime::Handle::try_current().is_ok();
        (Handle::try_current().is_ok() && has_tokio, panicking())
    });
    let main = std::panic::AssertUnwindSafe(ending(End::Panics, guard));
    std::panic::catch_unwind(|| runtime(2).block_on(main)).unwrap_err();
    assert_eq!(seen(), (true, true));
}

#[test]
fn the_future_is_gone_before_the_joiner_is_woken() {
    struct Joiner(Drops, mpsc::Sender<usize>);

    impl Wake for Joiner {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.count()).unwrap();
        }
    }

    for end in ENDS {
        let (runtime, drops, (reports, report)) = (runtime(2), Drops::new(), mpsc::channel());
        let (start, started) = oneshot::channel::<()>();
        let (mut started, mut rest) = (started.fuse(), Box::pin(ending(end, drops.token())));
        let mut task = runtime.spawn(poll_fn(move |cx| {
            _ = ready!(started.poll_unpin(cx));
            rest.as_mut().poll(cx)
        }));
        let waker = Waker::from(Arc::new(Joiner(drops, reports)));
        let poll = Pin::new(&mut task).poll(&mut Context::from_waker(&waker));
        assert!(poll.is_pending());
        drop(start);
        match end {
            End::IsAborted => task.abort(),
            End::IsShutDown => drop(runtime),
            End::Returns | End::Panics => {}
        }
        assert_eq!(report.recv_timeout(DEADLINE), Ok(1), "{end:?}");
    }
}

#[test]
fn an_output_that_nobody_takes_is_dropped_under_its_tasks_id() {
    let runtime = runtime(2);

    let ((output, seen), (start, started)) = (witness(task::try_id), oneshot::channel::<()>());
    let id = runtime.spawn(started.map(|_| output)).id();
    drop(start);
    assert_eq!(seen(), Some(id));

    let (output, seen) = witness(task::try_id);
    let finished = runtime.spawn(async { output });
    eventually(|| finished.is_finished());
    let id = finished.id();
    run(&runtime, async {
        let own = task::id();
        drop(finished);
        assert_eq!(task::id(), own);
    });
    assert_eq!(seen(), Some(id));

    let (output, seen) = witness(task::try_id);
    drop(runtime.block_on(runtime.spawn(async { output })));
    assert_eq!(seen(), None);
}

#[test]
fn an_output_whose_destructor_panics_leaves_no_id_behind() {
    let runtime = runtime(1);
    let finished = runtime.spawn(async { OnDrop(|| panic!("expected")) });
    eventually(|| finished.is_finished());
    drop(finished);
    assert_eq!(task::try_id(), None);
}

#[test]
fn an_output_whose_destructor_suspends_a_green_thread_lends_its_id_to_no_other_task() {
    let (reports, report) = mpsc::channel();
    run(&runtime(1), async {
        let finished = dunlin::spawn(async {
            OnDrop(move || {
                let seen = dunlin::green::wait(tokio::spawn(async { task::try_id() }));
                reports.send(seen.unwrap()).unwrap();
            })
        });
        while !finished.is_finished() {
            task::yield_now().await;
        }
        let body = || {
            drop(finished);
            task::id()
        };
        // SAFETY: the thread holds nothing of a thread-local's across a suspension.
        let thread = unsafe { dunlin::green::spawn(body) };
        assert_eq!(thread.id(), thread.await.unwrap());
    });
    assert_eq!(report.try_recv(), Ok(None));
}

#[test]
fn the_destructors_of_a_future_and_of_its_output_can_block_on_the_runtime() {
    let clean_up = || {
        let timer = async { tokio::time::sleep(millis(1)).await };
        block_in_place(|| Handle::current().block_on(timer));
    };
    let runtime = runtime(1);
    let (guard, cleaned) = witness(clean_up);
    runtime.spawn(ending(End::IsAborted, guard)).abort();
    cleaned();

    let ((output, cleaned), (start, started)) = (witness(clean_up), oneshot::channel::<()>());
    runtime.spawn(started.map(|_| output));
    drop(start);
    cleaned();
}

#[test]
fn an_abort_on_drop_handle_aborts_unless_it_is_detached() {
    run(&runtime(2), async {
        let spawn = || {
            let (sender, receiver) = oneshot::channel::<u32>();
            (sender, AbortOnDropHandle::new(dunlin::spawn(receiver)))
        };
        let (mut sender, dropped) = spawn();
        drop(dropped);
        sender.closed().await;

        let (sender, detached) = spawn();
        let (id, detached) = (detached.as_ref().id(), detached.detach());
        sender.send(1).unwrap();
        assert_eq!((detached.id(), detached.await.unwrap()), (id, Ok(1)));

        let (sender, awaited) = spawn();
        assert!(!awaited.is_finished());
        sender.send(2).unwrap();
        assert_eq!(awaited.await.unwrap(), Ok(2));

        let ((_first, mut first), (_second, second)) = (spawn(), spawn());
        first.abort();
        second.abort_handle().abort();
        assert!((&mut first).await.unwrap_err().is_cancelled() && first.is_finished());
        assert!(second.await.unwrap_err().is_cancelled());
    });
}
