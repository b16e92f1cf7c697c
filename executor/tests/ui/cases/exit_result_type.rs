#[dunlin::coroutine]
async fn wide() -> u64 {
    0
}

#[dunlin::coroutine]
async fn narrow(fits: bool) -> u32 {
    dunlin::guard!(fits, wide());
    0
}

fn main() {}
