#[dunlin::coroutine]
async fn wide() -> u64 {
    0
}

#[dunlin::coroutine]
async fn narrow(fits: bool) -> u32 {
    dunlin::guard!(fits, wide());
    //~^ ERROR: this continuation gives `u64`, but the coroutine that exits to it gives `u32`
    //~| NOTE: give both the same result type
    0
}

fn main() {}
