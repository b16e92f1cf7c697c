//! Coroutines inside green threads.

use std::future::pending;
use std::hint::black_box;

use dunlin::{Frame, green, task, tls};
use futures_util::FutureExt;

use crate::support::{OnDrop, isolated};
use crate::{checkpoint, finish, migrating, shuffling};

/// A suspended frame that is too large for a green thread's stack, and calls `on_drop` as it drops.
fn large_frame(on_drop: impl FnMut() + Send + 'static) -> Frame<'static, ()> {
    #[dunlin::coroutine]
    async fn large(on_drop: Box<dyn FnMut() + Send>) {
        let (bytes, _local) = ([7_u8; 300_000], OnDrop(on_drop));
        pending::<()>().await;
        black_box(&bytes);
    }

    let mut frame = large(Box::new(on_drop));
    assert_eq!(green::pinned(|| (&mut frame).now_or_never()), None);
    frame
}

#[test]
fn a_large_frames_destructor_can_move_its_green_thread() {
    isolated(|| {
        let runtime = shuffling();
        let moved = migrating(&runtime, || {
            green::wait(task::migrate_to(0));
            let before = tls::thread_id();
            drop(large_frame(|| green::wait(task::migrate_to(1))));
            before != tls::thread_id()
        });
        assert!(finish(&runtime, moved).unwrap());
    });
}

#[test]
fn a_green_thread_can_be_cancelled_in_a_large_frames_destructor() {
    isolated(|| {
        let runtime = shuffling();
        let (checkpoint, arrivals) = checkpoint();
        let victim = migrating(&runtime, move || {
            drop(large_frame(move || checkpoint.wait_for_ever()));
        });
        arrivals.expect(1);
        victim.abort();
        assert!(finish(&runtime, victim).unwrap_err().is_cancelled());
    });
}
