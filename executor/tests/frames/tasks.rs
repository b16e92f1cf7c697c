//! Coroutines on dunlin's runtime, and the attributes that start it.

use std::sync::{Arc, Mutex};

use dunlin::runtime::{Builder, Handle, worker_index};
use dunlin::task::{JoinError, JoinHandle, migrate_to};
use tokio::sync::{Barrier, oneshot};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::chain::below;
use crate::heap::growth;
use crate::sizes::huge;
use crate::support::{DropToken, Drops, isolated};

#[test]
fn main_starts_the_workers_and_returns_the_result() {
    #[dunlin::main(worker_threads = 3)]
    async fn main() -> Result<Option<usize>, Box<dyn std::error::Error>> {
        let on_the_last = dunlin::spawn(async {
            migrate_to(2).await;
            worker_index()
        });
        assert!(dunlin::spawn(async { migrate_to(3).await }).await.is_err());
        Ok(on_the_last.await?)
    }
    assert_eq!(main().unwrap(), Some(2));
}

#[dunlin::test]
#[should_panic(expected = "reached")]
async fn a_test_keeps_its_other_attributes() {
    let _ = Handle::current();
    panic!("reached");
}

#[dunlin::test(worker_threads = 2)]
async fn a_coroutine_spawns_itself() -> Result<(), JoinError> {
    #[dunlin::coroutine]
    async fn count(n: u32) -> u32 {
        match n {
            0 => 0,
            _ => 1 + dunlin::spawn(count(n - 1)).await.unwrap(),
        }
    }
    assert_eq!(dunlin::spawn(count(100)).await?, 100);
    Ok(())
}

#[test]
fn a_frame_of_16_mib_is_spawned_and_awaited() {
    #[dunlin::main(worker_threads = 2)]
    async fn spawn_and_await() {
        let outer = dunlin::spawn(async { dunlin::spawn(huge(1)).await.unwrap() + huge(2).await });
        assert_eq!(outer.await.unwrap(), 7);
    }
    isolated(spawn_and_await);
}

#[test]
fn instrument_covers_the_body_from_above_and_from_below() {
    struct SpanNames(Arc<Mutex<Vec<Option<&'static str>>>>);
    impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanNames {
        fn on_event(&self, event: &tracing::Event<'_>, cx: Context<'_, S>) {
            if event.metadata().target() == module_path!() {
                let name = cx.event_span(event).map(|span| span.name());
                self.0.lock().unwrap().push(name);
            }
        }
    }
    #[dunlin::coroutine]
    async fn move_between_events() {
        migrate_to(0).await;
        tracing::info!("before");
        migrate_to(1).await;
        tracing::info!("after");
    }
    #[tracing::instrument]
    #[dunlin::coroutine]
    async fn above(name: &str) {
        move_between_events().await;
    }
    #[derive(Debug)]
    struct Service;
    impl Service {
        #[dunlin::coroutine(align = 32)]
        #[tracing::instrument(ret)]
        async fn beneath(&self, (a, _): (u8, u8)) -> u8 {
            move_between_events().await;
            a
        }
    }
    #[dunlin::main(worker_threads = 2)]
    async fn trace() {
        let task = dunlin::spawn(async {
            above("a").await;
            Service.beneath((1, 2)).await;
            tracing::info!("outside");
        });
        task.await.unwrap();
    }

    isolated(|| {
        let names = Arc::default();
        let subscriber = tracing_subscriber::registry().with(SpanNames(Arc::clone(&names)));
        tracing::subscriber::set_global_default(subscriber).unwrap();
        trace();
        let (above, beneath) = (Some("above"), Some("beneath"));
        assert_eq!(
            *names.lock().unwrap(),
            [above, above, beneath, beneath, beneath, None]
        );
    });
}

#[test]
fn tasks_that_await_each_other_leak_nothing_when_the_runtime_drops() {
    #[dunlin::coroutine]
    async fn join(other: oneshot::Receiver<JoinHandle<()>>, _: DropToken, ready: Arc<Barrier>) {
        let other = other.await.unwrap();
        ready.wait().await;
        let _ = below(100, other).await;
    }
    let deadlock = || {
        let runtime = Builder::new().worker_threads(2).build().unwrap();
        let (drops, ready) = (Drops::new(), Arc::new(Barrier::new(3)));
        let [(to_a, a), (to_b, b)] = [(); 2].map(|()| {
            let (sender, other) = oneshot::channel();
            (
                sender,
                runtime.spawn(join(other, drops.token(), ready.clone())),
            )
        });
        assert!(to_a.send(b).is_ok() && to_b.send(a).is_ok());
        runtime.block_on(ready.wait());
        drop(runtime);
        assert_eq!(drops.count(), 2);
    };
    isolated(|| {
        // The first runtime sets up what lasts for the life of the process.
        std::thread::spawn(deadlock).join().unwrap();
        let grown = growth(|| (0..20).for_each(|_| std::thread::spawn(deadlock).join().unwrap()));
        assert!(grown.at_end < 2000, "{grown:?}");
    });
}
