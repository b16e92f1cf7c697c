//! rustc, and not the attribute's parse, keeps links and exits in the body's own code.

#[dunlin::coroutine]
async fn child() -> u32 {
    1
}

#[dunlin::coroutine]
async fn in_a_closure() {
    child().await;
    let _closure = async move || __dunlin_await!(child());
    //~^ E0767
    //~| E0267
}

#[dunlin::coroutine]
async fn in_an_async_block() -> u32 {
    dunlin::guard!(true, child());
    async move { __dunlin_exit!(child()) }.await
    //~^ E0767
    //~| E0267
}

#[dunlin::coroutine]
async fn by_its_own_names() {
    child().await;
    let _stolen = (__scope, __claim);
    //~^ E0425
    //~| E0425
}

fn main() {}
