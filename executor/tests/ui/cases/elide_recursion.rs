#[dunlin::coroutine(elide)]
async fn countdown(n: u32) {
    if n > 0 {
        countdown(n - 1).await;
        //~^ ERROR: an elided frame cannot contain itself; remove `elide` from a coroutine that recurses
    }
}

#[dunlin::coroutine(elide, ?Send)]
async fn ping() { //~ E0733
    pong().await;
}

async fn pong() {
    ping().await;
}

fn main() {}
