//! Generated programs give the same results and order of drops as coroutines and as `async fn`s.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;

use fastrand::Rng;
use futures_util::future::{Either, join, select};

use crate::harness::{Log, Logged, fail, on_a_stack_of, pause, poll};

struct Node {
    id: u64,
    steps: Vec<Step>,
    exit: Option<Box<Node>>,
}

enum Step {
    Pause,
    Local,
    Panic,
    Return,
    /// A call under this many more frames, which may be more than are polled by nesting.
    Call(usize, Node),
    Elided(Node),
    ByReference(Node),
    /// The child is polled once before it is awaited.
    Adopt(Node),
    Join(Node, Node),
    /// The loser is cancelled.
    Race(Node, Node),
}

fn generate(rng: &mut Rng, depth: u32) -> Node {
    let child = |rng: &mut Rng| generate(rng, depth - 1);
    let step = |rng: &mut Rng| match rng.u32(..if depth == 0 { 50 } else { 100 }) {
        0 if rng.bool() => Step::Panic,
        0..3 => Step::Return,
        3..30 => Step::Pause,
        30..50 => Step::Local,
        50..68 => Step::Call(0, child(rng)),
        68..75 => Step::Call(rng.usize(..120), child(rng)),
        75..82 => Step::Elided(child(rng)),
        82..86 => Step::ByReference(child(rng)),
        86..92 => Step::Adopt(child(rng)),
        92..96 => Step::Join(child(rng), child(rng)),
        _ => Step::Race(child(rng), child(rng)),
    };
    Node {
        id: rng.u64(..10_000),
        steps: (0..rng.usize(..5)).map(|_| step(rng)).collect(),
        exit: (depth > 0 && rng.u32(..3) == 0).then(|| child(rng).into()),
    }
}

/// A result with a destructor. It travels by value only if `PAD` is small.
type Sum<const PAD: usize> = (u64, Box<Logged>, [u8; PAD]);

/// The body of a node, up to its exit. It is a macro that defines whole functions, because
/// `#[coroutine]` links only the awaits that it can see.
macro_rules! interpreter {
    ($(#[$attribute:meta])? $name:ident -> $result:ty, $done:expr, |$next:ident, $log:ident, $carried:ident| $($exit:tt)*) => {
        $(#[$attribute])?
        pub(super) async fn $name<'a, const PAD: usize>(
            node: &'a Node,
            $log: &'a Log,
            _argument: Logged,
        ) -> $result {
            let log = $log;
            let argument = |node: &Node| log.value(format!("argument {}", node.id));
            let start = |node| call::<PAD>(node, log, argument(node));
            let done = |sum| $done((sum, Box::new(log.value(format!("result {sum}"))), [0; PAD]));
            let (mut sum, mut locals) = (node.id, Vec::new());
            let _outer = log.value(format!("outer {}", node.id));
            for step in &node.steps {
                let _inner = log.value(format!("step of {}", node.id));
                let part = match step {
                    Step::Pause => { pause().await; 1 }
                    Step::Local => { locals.push(log.value(format!("local {sum}"))); 2 }
                    Step::Panic => fail(),
                    Step::Return => return done(sum),
                    Step::Call(0, child) => start(child).await.0,
                    Step::Call(depth, child) => descend::<PAD>(*depth, child, log).await.0,
                    Step::Elided(child) => elided::<PAD>(child, log, argument(child)).await.0,
                    Step::ByReference(child) => (&mut start(child)).await.0,
                    Step::Adopt(child) => {
                        let mut child = start(child);
                        let first = poll(&mut child).map(|result| result.0);
                        match first {
                            Poll::Ready(part) => part,
                            Poll::Pending => child.await.0,
                        }
                    }
                    Step::Join(a, b) => {
                        let (a, b) = join(start(a), start(b)).await;
                        a.0 ^ b.0
                    }
                    Step::Race(a, b) => match select(start(a), start(b)).await {
                        Either::Left((winner, _)) | Either::Right((winner, _)) => winner.0,
                    },
                };
                sum = sum.wrapping_mul(31).wrapping_add(part);
            }
            if let Some($next) = &node.exit {
                let $carried = log.value(format!("carried {sum}"));
                $($exit)*;
            }
            done(sum)
        }
    };
}

mod coroutines {
    use super::*;
    use std::convert::identity;

    interpreter!(#[dunlin::coroutine] call -> Sum<PAD>, identity,
        |next, log, carried| dunlin::side_exit!(call::<PAD>(next, log, carried)));
    interpreter!(#[dunlin::coroutine(elide)] inline -> Sum<PAD>, identity,
        |next, log, carried| dunlin::side_exit!(call::<PAD>(next, log, carried)));

    /// Breaks the cycle of `inline` with itself.
    #[dunlin::coroutine]
    async fn elided<const PAD: usize>(node: &Node, log: &Log, argument: Logged) -> Sum<PAD> {
        inline(node, log, argument).await
    }

    #[dunlin::coroutine]
    async fn descend<const PAD: usize>(depth: usize, node: &Node, log: &Log) -> Sum<PAD> {
        let level = log.value(format!("level {depth}"));
        match depth {
            0 => call(node, log, level).await,
            _ => descend(depth - 1, node, log).await,
        }
    }
}

mod plain {
    use super::*;

    type Boxed<'a, const PAD: usize> = Pin<Box<dyn Future<Output = Sum<PAD>> + 'a>>;

    interpreter!(body -> Result<Sum<PAD>, Boxed<'a, PAD>>, Ok,
        |next, log, carried| return Err(call(next, log, carried)));

    pub(super) fn call<'a, const PAD: usize>(
        node: &'a Node,
        log: &'a Log,
        argument: Logged,
    ) -> Boxed<'a, PAD> {
        Box::pin(async move {
            match body(node, log, argument).await {
                Ok(sum) => sum,
                Err(continuation) => continuation.await,
            }
        })
    }

    use call as elided;

    async fn descend<const PAD: usize>(depth: usize, node: &Node, log: &Log) -> Sum<PAD> {
        let level = log.value(format!("level {depth}"));
        match depth {
            0 => call(node, log, level).await,
            _ => Box::pin(descend(depth - 1, node, log)).await,
        }
    }
}

/// Polls until the program ends or `polls` are used up, and returns all that happened.
fn history<const PAD: usize>(
    mut program: impl Future<Output = Sum<PAD>> + Unpin,
    log: &Log,
    polls: usize,
) -> Vec<String> {
    let mut end = "cancelled".to_owned();
    for _ in 0..polls {
        log.note("poll");
        end = match catch_unwind(AssertUnwindSafe(|| poll(&mut program))) {
            Ok(Poll::Pending) => continue,
            Ok(Poll::Ready(sum)) => format!("returned {}", sum.0),
            Err(_) => "panicked".to_owned(),
        };
        break;
    }
    log.note("drop");
    drop(program);
    log.note(end);
    log.take()
}

/// Returns how the program ended.
fn compare<const PAD: usize>(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let (tree, log) = (generate(&mut rng, 5), Log::default());
    let polls = if rng.bool() {
        usize::MAX
    } else {
        rng.usize(..12)
    };
    let expected = history(
        plain::call::<PAD>(&tree, &log, log.value("root")),
        &log,
        polls,
    );
    let mut actual = history(
        coroutines::call::<PAD>(&tree, &log, log.value("root")),
        &log,
        polls,
    );
    assert_eq!(actual, expected, "seed {seed}");
    actual.pop().unwrap()
}

#[test]
fn generated_call_trees_behave_as_plain_async_fns() {
    let endings = on_a_stack_of(16 << 20, || {
        let by_value = (0..1500).map(compare::<0>);
        Vec::from_iter(by_value.chain((1500..3000).map(compare::<100>)))
    });
    for kind in ["returned", "cancelled", "panicked"] {
        let count = endings.iter().filter(|end| end.starts_with(kind)).count();
        assert!(count > 100, "only {count} programs {kind}");
    }
}
