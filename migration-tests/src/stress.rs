//! Read, move, read: each read must belong to the thread that the kernel says is running.
//!
//! The same loop first runs on std's `thread_local!`, and must find stale addresses there. That
//! shows that this build is one in which the fault can be seen.

use std::cell::Cell;
use std::hint::black_box;
use std::ptr;

use dunlin::runtime::{Builder, worker_index};
use dunlin::{green, tls};

const GREEN_THREADS: u64 = 64;

/// A system call, so that no cache of any kind stands behind the answer.
fn running_thread() -> i64 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

// One key for each way that dunlin has of finding a value.
dunlin::thread_local! {
    static CONSTANT: Cell<i64> = const { Cell::new(0) };
    static LAZY: i64 = running_thread();
    static DROPPED: Box<i64> = Box::new(running_thread());
    static IDENTITY: (std::thread::ThreadId, Option<usize>) =
        (std::thread::current().id(), worker_index());
}

dunlin::task_local!(static TRAVELLER: u64);

std::thread_local!(static STD: Cell<u8> = const { Cell::new(0) });

pub(crate) fn run(moves: u64) {
    let stale = travel(moves / 100, std_address_is_right);
    println!("std:    {stale:?}");
    assert!(stale.wrong > 0, "this build cannot show a stale address");

    let fresh = travel(moves, dunlins_reads_are_right);
    println!("dunlin: {fresh:?}");
    assert_eq!(fresh.wrong, 0);
}

/// Using std's key here breaks the contract of `spawn_migrating`, so it only compares addresses.
#[inline(always)]
fn std_address_is_right(_: u64, _: i64) -> bool {
    let address = || STD.with(|value| ptr::from_ref(value).addr());
    black_box(address()) == green::pinned(address)
}

#[inline(always)]
fn dunlins_reads_are_right(round: u64, thread: i64) -> bool {
    // SAFETY: nothing has suspended since `as_ptr`, so each is the running thread's value.
    let by_pointer = unsafe {
        [
            (*CONSTANT.as_ptr()).get(),
            *LAZY.as_ptr(),
            **DROPPED.as_ptr(),
        ]
    };
    let by_reference = [
        CONSTANT.get(),
        LAZY.with(|owner| *owner),
        DROPPED.with(|owner| **owner),
    ];
    let identity = (tls::thread_id(), worker_index());

    // The frame pool is a thread-local too. This frame is made here, and freed without a poll.
    drop(black_box(owner_seen_by_a_frame()));
    let owner = green::wait(owner_seen_by_a_frame());

    let rare = match round % 64 {
        0 => errno_is_this_threads(round),
        1 => DROPPED.with(|owner| {
            green::yield_now();
            **owner == running_thread()
        }),
        2 => green::wait(dunlin::spawn(async move { round })).is_ok_and(|echo| echo == round),
        3 => green::scope(|scope| scope.spawn(|| round).join()).is_ok_and(|echo| echo == round),
        _ => true,
    };
    [by_pointer, by_reference] == [[thread; 3]; 2]
        && owner == thread
        && rare
        // A rare step may have moved this green thread.
        && (round % 64 < 4 || IDENTITY.with(|own| *own == identity))
}

#[dunlin::coroutine]
async fn owner_seen_by_a_frame() -> i64 {
    let owner = tls::address!(LAZY);
    *owner
}

#[inline(always)]
fn errno_is_this_threads(round: u64) -> bool {
    let code = (round % 1000) as i32 + 1;
    // SAFETY: the address is that of the running thread's `errno`.
    green::pinned(|| unsafe { *libc::__errno_location() = code });
    tls::errno() == code
}

#[derive(Debug, Default)]
struct Tally {
    moves: u64,
    wrong: u64,
}

/// Has green threads call `is_right` with the round and the running thread, between `moves` moves.
fn travel(moves: u64, is_right: impl Fn(u64, i64) -> bool + Copy + Send + 'static) -> Tally {
    let rounds = move || {
        let (mut tally, mut round) = (Tally::default(), 0);
        let own = TRAVELLER.get();
        while tally.moves < moves.div_ceil(GREEN_THREADS) {
            let before = running_thread();
            green::yield_now();
            let after = running_thread();
            tally.moves += u64::from(before != after);
            tally.wrong += u64::from(!is_right(round, after) || TRAVELLER.get() != own);
            round += 1;
        }
        tally
    };

    let runtime = Builder::new()
        .worker_threads(2)
        .shuffle(true)
        .on_thread_start(|| CONSTANT.set(running_thread()))
        .build();
    runtime.expect("the runtime starts").block_on(async {
        // SAFETY: the body holds numbers, and uses dunlin's thread-locals or else compares addresses.
        let spawn =
            |id| unsafe { green::spawn_migrating(move || TRAVELLER.sync_scope(id, rounds)) };
        let mut total = Tally::default();
        for traveller in Vec::from_iter((0..GREEN_THREADS).map(spawn)) {
            let tally = traveller.await.expect("the green thread finishes");
            total.moves += tally.moves;
            total.wrong += tally.wrong;
        }
        total
    })
}
