#[dunlin::coroutine]
async fn awaits_what_has_no_type_yet() {
    let future = Default::default();
    future.await;
}

fn main() {}
