//! A sleep that does not depend on tokio's timer alone.
//!
//! That timer panics once tokio has stopped, and never fires while all of tokio's threads wait for a
//! lock that the sleeper holds. In both cases something else polls the sleep, and it reads the clock.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::abandon::is_shutdown;
use super::isolated::Deadline;

pub(super) async fn sleep(duration: Duration) {
    let (start, mut timer) = (Instant::now(), pin!(tokio::time::sleep(duration)));
    let (deadline, mut published) = (timer.deadline(), None);
    poll_fn(|cx| {
        let is_over = if is_shutdown(|it| it.tokio.is_stopping()) {
            // A paused clock has stopped too.
            start.elapsed() >= duration
        } else {
            timer.as_mut().poll(cx).is_ready()
                || published.is_some() && tokio::time::Instant::now() >= deadline
        };
        if is_over {
            return Poll::Ready(());
        }
        published.get_or_insert_with(|| Deadline::set(deadline, cx.waker()));
        Poll::Pending
    })
    .await;
}
