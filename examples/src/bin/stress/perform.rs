//! Carries out a plan on dunlin.

use std::future::pending;
use std::hint::black_box;
use std::panic::panic_any;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use dunlin::task::{self, JoinError, Priority, yield_now};
use dunlin::{Frame, fork, green, side_exit, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::closures::{Mishap, compute};
use crate::ledger::Token;
use crate::plan::{Caller, Plan, Step};
use crate::scopes;

/// The payload of the panics that a plan asks for.
pub(crate) struct Intended;

dunlin::thread_local! {
    static OWNER: ThreadId = thread::current().id();
}

#[dunlin::coroutine]
pub(crate) async fn perform(plan: Arc<Plan>, token: Token) -> u64 {
    let owner = tls::address!(OWNER);
    token.0.count_operation();
    let results = match plan.step {
        Step::SideExit => side_exit!(finish(plan, token)),
        Step::Spawn | Step::Background => spawned(&plan, &token).await,
        Step::ScopedTasks => scopes::run(plan.clone(), token.another()).await,
        Step::Fork | Step::ForkAll => forked(&plan, &token).await,
        Step::SpawnPinned | Step::SpawnOnTokio | Step::Green { .. } | Step::Scope => {
            elsewhere(plan.clone(), token.another()).await
        }
        _ => {
            interlude(&plan, &token).await;
            in_order(plan.clone(), token.another()).await
        }
    };
    assert_eq!(*owner, thread::current().id());
    plan.combine(results)
}

fn parts<'a>(plan: &'a Plan, token: &'a Token) -> impl Iterator<Item = Frame<'static, u64>> + 'a {
    plan.parts
        .iter()
        .map(|part| perform(part.clone(), token.another()))
}

#[dunlin::coroutine]
async fn finish(plan: Arc<Plan>, token: Token) -> u64 {
    plan.combine(in_order(plan.clone(), token).await)
}

#[dunlin::coroutine(elide)]
async fn in_order(plan: Arc<Plan>, token: Token) -> Vec<u64> {
    let mut results = Vec::new();
    for part in Vec::from_iter(parts(&plan, &token)) {
        results.push(part.await);
    }
    results
}

/// Takes a task's result. A task is cancelled only by a shutdown, which will cancel the caller too.
pub(crate) async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await {
        Ok(result) => result,
        Err(error) if error.is_cancelled() => pending().await,
        Err(error) => panic!("{error}"),
    }
}

#[dunlin::coroutine]
async fn spawned(plan: &Plan, token: &Token) -> Vec<u64> {
    let mut results = Vec::new();
    let spawn = |part| match plan.step {
        Step::Background => task::Builder::new()
            .priority(Priority::Background)
            .spawn(part)
            .unwrap(),
        _ => dunlin::spawn(part),
    };
    for task in Vec::from_iter(parts(plan, token).map(spawn)) {
        results.push(joined(task).await);
    }
    results
}

#[dunlin::coroutine]
async fn forked(plan: &Plan, token: &Token) -> Vec<u64> {
    match <[_; 2]>::try_from(Vec::from_iter(parts(plan, token))) {
        Ok([a, b]) => <[_; 2]>::from(fork::join(a, b).await).into(),
        Err(branches) => fork::join_all(branches).await,
    }
}

/// Runs the parts in another kind of task.
#[dunlin::coroutine]
async fn elsewhere(plan: Arc<Plan>, token: Token) -> Vec<u64> {
    let task = match plan.step {
        Step::SpawnOnTokio => {
            return match tokio::spawn(in_order(plan, token)).await {
                // The shutdown will get to the caller too.
                Err(error) if error.is_cancelled() => pending().await,
                result => result.unwrap(),
            };
        }
        Step::SpawnPinned => task::spawn_pinned(|| async {
            let home = std::rc::Rc::new(tls::thread_id());
            let results = in_order(plan, token).await;
            assert_eq!(*home, thread::current().id());
            results
        }),
        // SAFETY: it lends nothing to a thread-local, and reaches none but dunlin's outside a wait.
        Step::Green { migrating: true } => unsafe {
            green::spawn_migrating(move || {
                let results = green::wait(in_order(plan, token));
                green::yield_now();
                assert_eq!(
                    OWNER.with(|owner| *owner),
                    green::pinned(|| thread::current().id())
                );
                results
            })
        },
        // SAFETY: neither it nor its children lend anything to a thread-local.
        Step::Scope => unsafe {
            green::spawn(move || {
                green::scope(|scope| {
                    let token = &token;
                    let spawn = |part| {
                        scope.spawn(move || green::wait(perform(Arc::clone(part), token.another())))
                    };
                    let children = Vec::from_iter(plan.parts.iter().map(spawn));
                    children
                        .into_iter()
                        .map(|child| child.join().unwrap())
                        .collect()
                })
            })
        },
        // SAFETY: it lends nothing to a thread-local.
        _ => unsafe { green::spawn(move || green::wait(in_order(plan, token))) },
    };
    joined(task).await
}

/// The steps that have no part in the result.
#[dunlin::coroutine]
async fn interlude(plan: &Plan, token: &Token) {
    let first_part = || parts(plan, token).next();
    let doomed = |part: Option<Frame<'static, u64>>| async {
        if let Some(part) = part {
            part.await;
        }
        pending::<()>().await;
    };
    match plan.step {
        Step::Sleep => tokio::time::sleep(Duration::from_millis(1)).await,
        Step::Stall { length, in_place } if in_place => {
            task::block_in_place(|| thread::sleep(length));
            // As on tokio, a shutdown may have stopped the drivers meanwhile.
            yield_now().await;
        }
        Step::Stall { length, .. } => thread::sleep(length),
        Step::Migrate(worker) => {
            task::migrate_to(worker).await;
            assert_eq!(dunlin::runtime::worker_index(), Some(worker));
        }
        Step::Echo => assert_eq!(echo(plan.salt).await.unwrap(), plan.salt),
        Step::Descend(depth) => assert_eq!(descend(depth).await, depth),
        Step::Aligned => aligned(plan.salt as u8).await,
        Step::SpawnBlocking => {
            let token = token.another();
            drop(joined(task::spawn_blocking(|| token)).await);
        }
        Step::Abort { green: is_green } => {
            let victim = doomed(first_part());
            let task = match is_green {
                // SAFETY: it lends nothing to a thread-local.
                true => unsafe { green::spawn(|| green::wait(victim)) },
                false => dunlin::spawn(victim),
            };
            for _ in 0..plan.salt % 4 {
                yield_now().await;
            }
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
        }
        Step::Panic => {
            let token = token.another();
            let culprit = async move {
                let _token = token;
                yield_now().await;
                panic_any(Intended)
            };
            let error = dunlin::spawn(fork::join(doomed(first_part()), culprit))
                .await
                .err();
            if let Some(Ok(payload)) = error.map(JoinError::try_into_panic) {
                assert!(payload.is::<Intended>());
            }
        }
        Step::Join(caller, mishap) => {
            join(caller, mishap, plan.salt, token.another()).await;
            // In one of tokio's tasks, a join blocks in place.
            yield_now().await;
        }
        _ => yield_now().await,
    }
}

#[dunlin::coroutine]
async fn join(caller: Caller, mishap: Mishap, salt: u64, token: Token) {
    let tree = move || compute(salt, mishap, &token);
    let task = match caller {
        Caller::Here => return tree(),
        Caller::BlockingJob => task::spawn_blocking(tree),
        // SAFETY: it lends nothing to a thread-local, and uses std's only where it is pinned.
        Caller::Green { migrating: true } => unsafe { green::spawn_migrating(tree) },
        // SAFETY: as above.
        Caller::Green { migrating: false } => unsafe { green::spawn(tree) },
    };
    if mishap != Mishap::Hang {
        return joined(task).await;
    }
    tokio::time::sleep(Duration::from_millis(salt % 2)).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
}

#[dunlin::coroutine]
async fn descend(depth: u32) -> u32 {
    if depth == 0 {
        yield_now().await;
        return 0;
    }
    descend(depth - 1).await + 1
}

#[dunlin::coroutine]
async fn aligned(fill: u8) {
    #[repr(align(4096))]
    struct Page([u8; 4096]);

    let page = Page([fill; 4096]);
    yield_now().await;
    assert!(black_box(&raw const page).is_aligned() && page.0 == [fill; 4096]);
}

#[dunlin::coroutine]
async fn echo(word: u64) -> std::io::Result<u64> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, _) = listener.accept().await?;
    // A reset leaves no port in TIME_WAIT, so a long run does not use them up.
    client.set_zero_linger()?;
    server.set_zero_linger()?;
    let (read, written) = fork::join(async move { server.read_u64().await }, async move {
        client.write_u64(word).await.map(|()| client)
    })
    .await;
    written.and(read)
}
