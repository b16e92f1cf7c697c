#[dunlin::coroutine]
fn plain() {}
//~^ ERROR: `#[coroutine]` goes on an `async fn`; in a trait or an `impl`, put it on each method

#[dunlin::coroutine]
struct Unit;
//~^ ERROR: `#[coroutine]` goes on an `async fn`; in a trait or an `impl`, put it on each method

#[dunlin::coroutine]
impl Unit {}
//~^ ERROR: `#[coroutine]` goes on an `async fn`; in a trait or an `impl`, put it on each method

fn main() {}
