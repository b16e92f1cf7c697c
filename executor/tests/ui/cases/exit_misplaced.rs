use dunlin::{guard, side_exit};

#[dunlin::coroutine]
async fn rest() {}

async fn outside() {
    guard!(true, rest());
    side_exit!(rest());
}

#[dunlin::coroutine]
async fn in_a_closure() {
    let _ = || side_exit!(rest());
}

#[dunlin::coroutine]
async fn in_an_async_block() {
    async { guard!(true, rest()) }.await;
}

#[dunlin::coroutine]
async fn malformed() {
    guard!(rest());
}

fn main() {}
