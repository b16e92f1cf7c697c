//! Scoped tasks. What they borrow is on the heap, where a memory checker sees a late use.

use std::future::pending;
use std::hint::black_box;
use std::panic::panic_any;
use std::sync::Arc;

use dunlin::task::{JoinError, scope, yield_now};

use crate::ledger::Token;
use crate::perform::{Intended, joined, perform};
use crate::plan::Plan;

#[dunlin::coroutine]
pub(crate) async fn run(plan: Arc<Plan>, token: Token) -> Vec<u64> {
    let doomed = dunlin::spawn(end_early(plan.clone(), token.another()));
    if plan.salt % 5 == 4 {
        yield_now().await;
        doomed.abort();
    }
    if let Err(Ok(payload)) = doomed.await.map_err(JoinError::try_into_panic) {
        assert!(payload.is::<Intended>());
    }

    let mut results = vec![0; plan.parts.len()];
    scope!(|scope| {
        for (part, result) in plan.parts.iter().zip(&mut results) {
            let child =
                scope.spawn(async { *result = perform(part.clone(), token.another()).await });
            if part.salt % 4 == 0 {
                joined(child).await;
            }
        }
    });
    results
}

/// Reads what it borrows as it drops.
struct Reader<'a>(
    &'a u64,
    #[expect(dead_code, reason = "it counts the drop")] Token,
);

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        black_box(*self.0);
    }
}

#[dunlin::coroutine]
async fn end_early(plan: Arc<Plan>, token: Token) {
    let salt = Box::new(plan.salt);
    let reader = || Reader(&salt, token.another());
    scope!(|scope| {
        let _result = scope.spawn(async { reader() });
        scope.spawn(async {
            let _held = reader();
            if let Some(part) = plan.parts.first().filter(|it| it.parts.len() < 2) {
                perform(part.clone(), token.another()).await;
            }
            for _ in 0..100 {
                scope.spawn(async { reader() });
                yield_now().await;
            }
            pending::<()>().await
        });
        for _ in 0..*salt % 7 {
            yield_now().await;
        }
        match *salt % 5 {
            0 => return,
            1 => scope.cancel(),
            2 => panic_any(Intended),
            3 => _ = scope.spawn(async { panic_any(Intended) }),
            _ => {}
        }
    });
}
