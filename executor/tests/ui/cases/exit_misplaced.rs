use dunlin::{guard, side_exit};

#[dunlin::coroutine]
async fn rest() {}

async fn outside() {
    guard!(true, rest());
    //~^ ERROR: write `guard!(condition, continuation(args))`, under that name, directly in the body of a `#[dunlin::coroutine]`
    side_exit!(rest());
    //~^ ERROR: write `side_exit!(continuation(args))`, under that name, directly in the body of a `#[dunlin::coroutine]`
}

#[dunlin::coroutine]
async fn in_a_closure() {
    let _ = || side_exit!(rest());
    //~^ ERROR: an exit ends the coroutine's own frame, so it cannot be in a closure, in a nested `async` block or under `#[instrument]`; move it into the body
}

#[dunlin::coroutine]
async fn in_an_async_block() {
    async { guard!(true, rest()) }.await;
    //~^ ERROR: an exit ends the coroutine's own frame, so it cannot be in a closure, in a nested `async` block or under `#[instrument]`; move it into the body
}

#[dunlin::coroutine]
async fn malformed() {
    guard!(rest());
    //~^ ERROR: write `guard!(condition, continuation(args))`, under that name, directly in the body of a `#[dunlin::coroutine]`
}

fn main() {}
