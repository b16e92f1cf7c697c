#[dunlin::coroutine]
async fn awaits_what_has_no_type_yet() {
    let future = Default::default();
    future.await; //~ E0034
}

fn main() {}
