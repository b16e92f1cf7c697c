//! Children are ordinary tasks, and the block is ordinary code.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use dunlin::runtime::Handle;
use dunlin::task::{self, Priority, Scope, scope, yield_now};
use tracing::Instrument;

use crate::support::Drops;
use crate::{everywhere, runtime};

#[test]
fn children_borrow_and_the_end_waits_for_them() {
    #[dunlin::coroutine]
    async fn test() {
        let (inputs, mut squares) = (Vec::from_iter(0..300), vec![0; 300]);
        let value = scope!(|scope| {
            for (input, square) in inputs.iter().zip(&mut squares) {
                scope.spawn(async {
                    yield_now().await;
                    *square = *input * *input;
                });
            }
            scope.spawn(async { &inputs[7] }).await.unwrap()
        });
        assert_eq!(*value, 7);
        assert_eq!(squares, Vec::from_iter(inputs.iter().map(|it| it * it)));
    }
    everywhere(test);
}

#[dunlin::test(worker_threads = 2)]
async fn children_run_in_parallel() {
    let (barrier, mut leaders) = (Barrier::new(2), [false; 2]);
    scope!(|scope| {
        for leader in &mut leaders {
            scope.spawn(async { *leader = barrier.wait().is_leader() });
        }
    });
    assert_ne!(leaders[0], leaders[1]);
}

#[test]
fn children_and_helpers_spawn_more() {
    struct Tree(AtomicUsize);

    impl Tree {
        #[dunlin::coroutine]
        async fn grow<'env>(&'env self, scope: Scope<'env>, depth: u32) {
            self.0.fetch_add(1, SeqCst);
            for depth in 0..depth {
                scope.spawn(self.grow(scope.clone(), depth));
            }
        }
    }

    #[dunlin::coroutine]
    async fn test() {
        let tree = Tree(AtomicUsize::new(0));
        scope!(|scope| {
            tree.grow(scope.clone(), 8).await;
            scope.spawn(async { scope.spawn(tree.grow(scope.clone(), 0)).await.unwrap() });
        });
        assert_eq!(tree.0.into_inner(), 257);
    }
    everywhere(test);
}

#[test]
fn a_thread_with_no_runtime_spawns_on_the_scopes() {
    #[dunlin::coroutine]
    async fn test() {
        let mut has_run = false;
        scope!(|scope| {
            let child = async { has_run = true };
            std::thread::scope(|threads| _ = threads.spawn(|| scope.spawn(child)));
        });
        assert!(has_run);
    }
    everywhere(test);
}

#[test]
fn scopes_nest_and_handles_outlive_them() {
    #[dunlin::coroutine]
    async fn test() {
        let outer_text = String::from("outer");
        let handles = scope!(|outer| {
            let mut inner_text = String::new();
            let handle = scope!(|inner: &Scope<'_>| {
                inner.spawn(async { inner_text += &outer_text });
                outer.spawn(async { outer_text.len() })
            });
            [handle, outer.spawn(async move { inner_text.len() + 1 })]
        });
        assert!(handles.iter().all(|it| it.is_finished()));
        let [first, second] = handles;
        assert_eq!((first.await.unwrap(), second.await.unwrap()), (5, 6));
    }
    everywhere(test);
}

#[dunlin::test(seeds = 3)]
async fn every_kind_of_coroutine_can_have_a_scope() -> std::io::Result<()> {
    #[dunlin::coroutine(elide, align = 64)]
    async fn elided(words: [String; 3]) -> usize {
        scope!(|scope| scope.spawn(async { words[2].len() }).await.unwrap())
    }

    #[dunlin::coroutine(?Send)]
    async fn local(number: Rc<u32>) -> Rc<u32> {
        let borrowed = &*number;
        task::scope!(|scope| Rc::new(scope.spawn(async { borrowed + 1 }).await.unwrap()))
    }

    #[dunlin::coroutine]
    async fn generic<T: Clone + Send + Sync + 'static>(value: T, _: &'static str, _: fn(&u8)) -> T {
        dunlin::task::scope!(|scope| scope.spawn(async { value.clone() }).await.unwrap())
    }

    struct Service(u32);

    impl Service {
        #[dunlin::coroutine]
        async fn method(self: Arc<Self>) -> u32 {
            scope!(|scope| scope.spawn(async { self.0 }).await.unwrap())
        }
    }

    assert_eq!(elided(["a", "b", "cd"].map(String::from)).await, 2);
    assert_eq!(*local(Rc::new(1)).await, 2);
    assert_eq!(generic('x', "", |_| ()).await, 'x');
    assert_eq!(
        scope!(|scope| scope.spawn(Arc::new(Service(4)).method()).await?),
        4
    );
    tokio::select! {
        () = async {} => scope!(|scope| assert!(scope.spawn(async { true }).await?)),
    }
    Ok(())
}

#[test]
fn an_entry_point_may_borrow_from_its_caller() {
    #[dunlin::main(flavor = "local")]
    async fn double(numbers: &mut [u32]) {
        scope!(|scope| numbers
            .iter_mut()
            .for_each(|it| _ = scope.spawn(async { *it *= 2 })));
    }

    let mut numbers = [1, 2];
    double(&mut numbers);
    assert_eq!(numbers, [2, 4]);
}

#[dunlin::test]
async fn addresses_and_a_macro_of_the_same_name_still_work() {
    dunlin::thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });

    #[dunlin::coroutine]
    async fn count() -> u32 {
        let calls = dunlin::tls::address!(CALLS);
        scope!(|_| calls.set(calls.get() + 1));
        self::elsewhere::scope!(|it: u32| it + 1)
    }

    assert_eq!((count().await, CALLS.get()), (8, 1));
}

mod elsewhere {
    macro_rules! apply_to_seven {
        ($closure:expr) => {
            ($closure)(7)
        };
    }
    pub(super) use apply_to_seven as scope;
}

#[dunlin::test]
async fn large_and_aligned_futures_keep_their_place() {
    #[repr(align(512))]
    struct Aligned(u8);

    let (block, aligned) = ([7_u8; 20_000], Aligned(1));
    scope!(|scope| {
        let large = scope.spawn(async move {
            yield_now().await;
            block
        });
        let aligned = scope.spawn(async move {
            let place = &aligned;
            yield_now().await;
            (std::ptr::from_ref(place).addr() % 512, place.0)
        });
        assert_eq!(
            (large.await.unwrap()[19_999], aligned.await.unwrap()),
            (7, (0, 1))
        );
    });
}

#[test]
fn children_inherit_the_priority_and_are_listed_in_dumps() {
    #[dunlin::coroutine]
    async fn waiter() {
        pending().await
    }

    #[dunlin::coroutine]
    async fn parent() -> (usize, String, u32) {
        scope!(|scope| {
            let line = (scope.spawn(waiter()), line!()).1;
            let runtime = Handle::current();
            let count = runtime.metrics().num_background_tasks();
            let dump = task::spawn_blocking(move || runtime.dump().to_string());
            return (count, dump.await.unwrap(), line);
        })
    }

    let (count, dump, line) = runtime(2).block_on(async {
        let background = task::Builder::new().priority(Priority::Background);
        background.spawn(parent()).unwrap().await.unwrap()
    });
    assert_eq!(count, 2);
    assert!(
        dump.contains(&format!("running.rs:{line}")) && dump.contains("::waiter"),
        "{dump}"
    );
    assert!(dump.contains("::parent"), "{dump}");
}

#[test]
fn children_run_and_drop_in_the_spawners_span() {
    fn span_name() -> Option<&'static str> {
        tracing::Span::current().metadata().map(|it| it.name())
    }

    #[dunlin::coroutine]
    async fn parent() {
        let mut at_drop = None;
        'left: {
            scope!(|scope| {
                let child = scope.spawn(async {
                    yield_now().await;
                    span_name()
                });
                assert_eq!(child.await.unwrap(), Some("request"));
                let at_drop = &mut at_drop;
                let on_drop = crate::support::OnDrop(move || *at_drop = span_name());
                let child = async move {
                    let _held = on_drop;
                    pending::<()>().await
                };
                tracing::info_span!("inner").in_scope(|| scope.spawn(child));
                break 'left;
            })
        }
        assert_eq!(at_drop, Some("inner"));
    }

    crate::support::isolated(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        runtime(2).block_on(parent().instrument(tracing::info_span!("request")));
    });
}

#[dunlin::test(flavor = "current_thread")]
async fn a_result_that_nobody_awaits_drops_as_its_child_ends() {
    let drops = Drops::new();
    scope!(|scope| {
        for ended in 0..1000 {
            assert_eq!(drops.count(), ended);
            let child = scope.spawn(async { drops.token() }).id();
            let next = scope.spawn(async { task::id() });
            assert_ne!(next.await.unwrap(), child);
        }
    });
}

#[test]
fn a_scope_that_stays_open_gives_a_bursts_memory_back() {
    /// Such a cell comes from the global allocator.
    #[repr(align(128))]
    struct Ballast([u8; 2048]);

    #[dunlin::coroutine]
    async fn parent() {
        let (before, ended) = (crate::heap::live_bytes(), AtomicUsize::new(0));
        scope!(|scope| {
            for _ in 0..5000 {
                scope.spawn(async {
                    let ballast = Ballast([1; 2048]);
                    yield_now().await;
                    ended.fetch_add(ballast.0[0].into(), SeqCst);
                });
            }
            assert!(crate::heap::live_bytes() > before + 5000 * 2048);
            while ended.load(SeqCst) < 5000 {
                yield_now().await;
            }
            assert!(crate::heap::live_bytes() < before + 500 * 2048);
        });
    }

    crate::support::isolated(|| {
        let runtime = dunlin::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(parent());
    });
}
