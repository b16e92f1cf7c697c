#[dunlin::coroutine(inline)]
async fn unknown() {}

#[dunlin::coroutine(?Sync)]
async fn unknown_bound() {}

#[dunlin::coroutine(align = 48)]
async fn no_power_of_two() {}

#[dunlin::coroutine(align = 0)]
async fn zero() {}

#[dunlin::coroutine(align = 340282366920938463463374607431768211456)]
async fn overflowing() {}

#[dunlin::coroutine(align)]
async fn no_value() {}

#[dunlin::coroutine(elide, elide)]
async fn twice() {}

#[dunlin::coroutine(elide, allocator = ARENA)]
async fn contradictory() {}

#[dunlin::coroutine(allocator = arena())]
async fn no_static() {}

#[dunlin::coroutine("elide"; ?)]
async fn malformed() {}

fn main() {
    // The functions are still there.
    let _ = (unknown(), malformed());
}
