//! The hand-over of a donor's thread-locals, for which a token stands, and then whole isolated
//! green threads. Loom's threads have no thread pointer, so those run on their donors.

use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dunlin::__loom::{Exit, IdleLocals, Link, Monitor};
use dunlin::green;
use dunlin_loom_tests::{
    Flag, Gate, OnDrop, Token, explore, explore_schedules, finish, parked, runtime, saw,
};
use loom::future::block_on;
use loom::thread::{self, JoinHandle};

/// Under loom this never runs out, and `Duration::ZERO` always does.
const FOR_EVER: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Locals(Rc<Token>);

// SAFETY: loom's threads are one thread, and loom checks the token.
unsafe impl Send for Locals {}

impl Locals {
    fn touch(&self) {
        self.0.touch();
    }
}

struct Donor {
    link: Arc<Link>,
    locals: Locals,
    thread: JoinHandle<Exit>,
}

impl Donor {
    /// It uses its thread-locals as it starts, and again for their destructors.
    fn start(keep_alive: Duration) -> Self {
        let (link, locals) = (Arc::new(Link::leased()), Locals(Rc::default()));
        let theirs = (link.clone(), locals.clone());
        let thread = thread::spawn(move || {
            let (link, locals) = theirs;
            locals.touch();
            let exit = link.serve(keep_alive, |message| message());
            if exit == Exit::Retired {
                locals.touch();
            }
            exit
        });
        Self {
            link,
            locals,
            thread,
        }
    }

    /// Takes a turn in place, as soon as the donor is parked.
    fn borrow(&self) {
        block_on(poll_fn(|cx| {
            let parked = self.link.poll_parked(cx.waker());
            saw(if parked.is_ready() { "parked" } else { "busy" });
            parked
        }));
        self.locals.touch();
    }

    fn send(&self) {
        let locals = self.locals.clone();
        self.link.send(Box::new(move || {
            locals.touch();
            None
        }));
    }

    fn retire(self) {
        self.link.release();
        self.link.dismiss();
        assert_eq!(self.thread.join().unwrap(), Exit::Retired);
    }
}

#[test]
fn turns_pass_between_the_lessee_and_the_donor() {
    explore(3, &["parked", "busy"], || {
        let donor = Donor::start(FOR_EVER);
        donor.borrow();
        donor.send();
        donor.borrow();
        donor.retire();
    });
}

#[test]
fn a_lessee_that_blocks_is_rung_for() {
    explore(3, &[], || {
        let donor = Donor::start(FOR_EVER);
        donor.link.wait_until_parked();
        donor.locals.touch();
        donor.send();
        donor.link.wait_until_parked();
        donor.locals.touch();
        donor.retire();
    });
}

#[test]
fn an_idle_donor_is_leased_or_retires_but_not_both() {
    explore(3, &["leased", "retired"], || {
        let donor = Donor::start(Duration::ZERO);
        donor.borrow();
        donor.link.release();
        if donor.link.try_lease() {
            saw("leased");
            donor.borrow();
            donor.link.release();
        } else {
            saw("retired");
        }
        // Nobody dismisses it, so one that stayed dormant would be a deadlock.
        assert_eq!(donor.thread.join().unwrap(), Exit::Retired);
    });
}

#[test]
fn a_donor_that_is_dismissed_outlasts_its_lease() {
    explore(2, &[], || {
        let donor = Donor::start(FOR_EVER);
        let link = donor.link.clone();
        let shutdown = thread::spawn(move || link.dismiss());
        donor.borrow();
        donor.link.release();
        assert_eq!(donor.thread.join().unwrap(), Exit::Retired);
        shutdown.join().unwrap();
    });
}

#[test]
fn a_lease_may_end_before_the_donor_has_started() {
    explore(3, &["parked", "busy"], || {
        let donor = Donor::start(FOR_EVER);
        donor.link.release();
        assert!(donor.link.try_lease());
        donor.borrow();
        donor.link.abandon();
        assert_eq!(donor.thread.join().unwrap(), Exit::Abandoned);
    });
}

#[test]
fn a_wake_is_not_lost_while_a_turn_is_away() {
    explore_schedules(2, &[], || {
        let (runtime, flag) = (parked(|| runtime(1)), Flag::default());
        let (theirs, on_stack) = (flag.clone(), Token::default());
        let green = parked(|| {
            let _current = runtime.enter();
            green::spawn_isolated(move || {
                green::wait(theirs.wait());
                on_stack.touch();
            })
        });
        let waker = flag.waker();
        // The first begins a turn that finds nothing, and the second races with its end.
        waker.wake_by_ref();
        flag.raise();
        waker.wake();
        runtime.block_on(green).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_shutdown_ends_a_green_thread_and_its_donor_at_any_stage() {
    explore_schedules(1, &["started"], || {
        let (runtime, token) = (parked(|| runtime(1)), Token::default());
        let current = runtime.enter();
        let green = green::spawn_isolated(move || {
            saw("started");
            token.touch();
            green::wait(pending::<()>());
        });
        drop(current);
        drop(runtime);
        assert!(green.is_finished());
    });
}

#[test]
fn a_runners_thread_locals_are_borrowed_only_while_they_are_aside() {
    explore(3, &["borrowed"], || {
        let (idle, locals) = (Arc::new(IdleLocals::default()), Locals(Rc::default()));
        let theirs = (idle.clone(), locals.clone());
        let borrower = thread::spawn(move || {
            let (idle, locals) = theirs;
            idle.borrow(|| {
                saw("borrowed");
                locals.touch();
            });
        });
        for _ in 0..2 {
            locals.touch();
            idle.while_aside(|| ());
        }
        locals.touch();
        borrower.join().unwrap();
    });
}

#[test]
fn a_green_thread_that_is_spawned_during_the_shutdown_is_dropped_on_a_stack_of_its_own() {
    explore_schedules(1, &["queued", "refused"], || {
        let runtime = parked(|| runtime(1));
        let handle = runtime.handle().clone();
        let captured = (
            Token::default(),
            OnDrop(move || {
                assert!(green::is_current());
                saw(if dunlin::runtime::worker_index().is_none() {
                    "refused"
                } else {
                    "queued"
                });
            }),
        );
        let shutdown = thread::spawn(|| drop(runtime));
        let current = handle.enter();
        // SAFETY: the closure lends nothing to a thread-local.
        let green = unsafe { green::spawn(move || drop(captured)) };
        drop(current);
        shutdown.join().unwrap();
        assert!(green.is_finished());
    });
}

#[test]
fn a_green_thread_ends_or_is_abandoned_whenever_its_last_wake_comes() {
    explore_schedules(1, &["ended", "abandoned"], || {
        let flag = Flag::default();
        let (runtime, green) = parked(|| {
            let (runtime, theirs) = (runtime(1), flag.clone());
            let current = runtime.enter();
            // What is abandoned stays, so this has nothing that loom would report as a leak.
            let body = move || green::uninterruptible(|| green::wait(theirs.wait()));
            // SAFETY: the closure uses no thread-local.
            let green = unsafe { green::spawn_migrating(body) };
            drop(current);
            (runtime, green)
        });
        let (monitor, waker) = (Monitor(runtime.handle().clone()), flag.waker());
        runtime.shutdown_background();
        let wake = thread::spawn(move || {
            flag.raise();
            waker.wake();
        });
        monitor.oversee();
        wake.join().unwrap();
        saw(if block_on(green).is_ok() {
            "ended"
        } else {
            "abandoned"
        });
    });
}

#[test]
fn a_rescue_of_green_threads_loses_no_task_that_it_passes_over() {
    explore_schedules(1, &[], || {
        let (runtime, gate) = (parked(|| runtime(1)), Gate::default());
        let theirs = gate.clone();
        let parent = runtime.spawn(async move {
            let children = [(); 2].map(|()| dunlin::spawn(async {}));
            theirs.open();
            for child in children {
                child.await.unwrap();
            }
        });
        gate.pass();
        Monitor(runtime.handle().clone()).rescue_green_threads();
        runtime.block_on(parent).unwrap();
        finish(runtime);
    });
}
