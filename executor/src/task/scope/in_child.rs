//! The children whose polls are in progress on this thread. Their scopes cannot wait for them here.

use std::cell::{Cell, RefCell};
use std::ptr;

use scopeguard::defer;

use super::shared::Shared;
use crate::frame::Orphan;
use crate::job::ignore_panic;
use crate::tls::{barrier, stack};

struct Poll {
    scope: *const Shared,
    outer: *const Poll,
    orphans: RefCell<Vec<Orphan>>,
}

crate::thread_local! {
    static INNERMOST: Cell<*const Poll> = const { Cell::new(ptr::null()) };
}

/// Runs `poll`, which does not suspend the stack, for a child of `scope`.
#[inline(never)]
pub(super) fn during<R>(scope: *const Shared, poll: impl FnOnce() -> R) -> R {
    let barrier = barrier();
    let exchange = |poll| INNERMOST.with_plain(barrier, |it| it.replace(poll));
    let this = Poll {
        scope,
        outer: INNERMOST.with_plain(barrier, Cell::get),
        orphans: RefCell::default(),
    };
    exchange(&this);
    defer! {
        if !ptr::eq(exchange(this.outer), &this) {
            stack::ended_out_of_order("the poll of a scoped task");
        }
        for orphan in this.orphans.take() {
            ignore_panic(|| drop(orphan));
        }
    }
    poll()
}

fn with_poll_for<R>(scope: &Shared, act: impl FnOnce(&Poll) -> R) -> Option<R> {
    // SAFETY: each is linked only during a call further up this stack.
    let follow = |poll: *const Poll| unsafe { poll.as_ref() };
    let innermost = INNERMOST.try_with(Cell::get).ok().and_then(follow);
    let mut polls = std::iter::successors(innermost, |it| follow(it.outer));
    polls.find(|it| ptr::eq(it.scope, scope)).map(act)
}

pub(super) fn is_in_child_of(scope: &Shared) -> bool {
    with_poll_for(scope, |_| ()).is_some()
}

pub(super) fn drop_after_child_of(scope: &Shared, orphan: Orphan) {
    with_poll_for(scope, |poll| poll.orphans.borrow_mut().push(orphan));
}
