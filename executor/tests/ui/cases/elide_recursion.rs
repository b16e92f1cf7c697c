#[dunlin::coroutine(elide)]
async fn countdown(n: u32) {
    if n > 0 {
        countdown(n - 1).await;
    }
}

#[dunlin::coroutine(elide, ?Send)]
async fn ping() {
    pong().await;
}

async fn pong() {
    ping().await;
}

fn main() {}
