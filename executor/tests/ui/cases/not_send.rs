use std::rc::Rc;

#[dunlin::coroutine]
async fn holds_an_rc() { //~ ERROR: /Send|sent/
    let shared = Rc::new(1);
    std::future::ready(()).await;
    drop(shared);
}

#[dunlin::coroutine(?Send)]
async fn local() {}

#[dunlin::coroutine]
async fn awaits_a_local_frame() { //~ ERROR: /Send|sent/
    local().await;
}

#[dunlin::coroutine]
async fn exits_to_a_local_frame() {
    dunlin::side_exit!(local()) //~ E0277
}

fn main() {}
