//! tokio-util's `TaskTracker` and `CancellationToken`, over tasks of both runtimes.

use std::future::pending;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::fixture::{fetch, hello, listen, run_under_both_settings};
use crate::support::Drops;

#[test]
fn a_tracker_waits_for_cancelled_tasks_of_every_kind() {
    run_under_both_settings(|| async {
        let (tracker, stop, ended) = (TaskTracker::new(), CancellationToken::new(), Drops::new());
        let (started, mut starts) = mpsc::unbounded_channel();
        let work = || {
            let (stop, started, token) = (stop.child_token(), started.clone(), ended.token());
            async move {
                started.send(()).unwrap();
                stop.cancelled().await;
                drop(token);
            }
        };
        for _ in 0..2 {
            tracker.spawn(work());
            dunlin::spawn(tracker.track_future(work()));
            let blocking = work();
            tracker.spawn_blocking(|| tokio::runtime::Handle::current().block_on(blocking));
            for _ in 0..3 {
                starts.recv().await.unwrap();
            }
            dunlin::task::yield_now().await;
        }
        tracker.close();
        assert_eq!((tracker.len(), tracker.wait().now_or_never()), (6, None));

        stop.cancel();
        tracker.wait().await;
        assert_eq!(ended.count(), 6);
    });
}

#[test]
fn an_aborted_task_leaves_its_tracker_and_cancels_through_its_guard() {
    run_under_both_settings(|| async {
        let (tracker, stop) = (TaskTracker::new(), CancellationToken::new());
        let guard = stop.clone().drop_guard();
        let parent = dunlin::spawn(tracker.track_future(async move {
            let _guard = guard;
            pending::<()>().await;
        }));
        let child = tracker.spawn(stop.run_until_cancelled_owned(pending::<()>()));
        tracker.close();

        parent.abort();
        tracker.wait().await;
        assert!(parent.await.unwrap_err().is_cancelled());
        assert_eq!(child.await.unwrap(), None);
    });
}

#[test]
fn one_token_stops_a_server_and_the_tasks_that_its_handlers_began() {
    run_under_both_settings(|| async {
        let (tracker, stop) = (TaskTracker::new(), CancellationToken::new());
        let (tasks, token) = (tracker.clone(), stop.clone());
        let begin = async move || drop(tasks.spawn(token.cancelled_owned()));
        let app = hello().route("/begin", axum::routing::get(begin));
        let (listener, address) = listen().await;
        let server = dunlin::hyper::serve(listener, app);
        let server = server.with_graceful_shutdown(stop.clone().cancelled_owned());
        let server = dunlin::spawn(server.into_future());
        for _ in 0..4 {
            fetch(address, "/begin").await;
        }
        assert_eq!(tracker.len(), 4);

        stop.cancel();
        server.await.unwrap().unwrap();
        tracker.close();
        tracker.wait().await;
    });
}
