#[dunlin::coroutine(inline)]
//~^ ERROR: unknown option `inline`; the options are `align = N`, `allocator = STATIC`, `elide`, `?Send` and `crate = path`
async fn unknown() {}

#[dunlin::coroutine(?Sync)]
//~^ ERROR: unknown option `?Sync`; the options are `align = N`, `allocator = STATIC`, `elide`, `?Send` and `crate = path`
async fn unknown_bound() {}

#[dunlin::coroutine(align = 48)]
//~^ ERROR: `align` must be a power of two, written as an integer, and at most 2^29
async fn no_power_of_two() {}

#[dunlin::coroutine(align = 0)]
//~^ ERROR: `align` must be a power of two, written as an integer, and at most 2^29
async fn zero() {}

#[dunlin::coroutine(align = 340282366920938463463374607431768211456)]
//~^ ERROR: `align` must be a power of two, written as an integer, and at most 2^29
async fn overflowing() {}

#[dunlin::coroutine(align)] //~ ERROR: expected `=`
async fn no_value() {}

#[dunlin::coroutine(elide, elide)] //~ ERROR: `elide` is given twice
async fn twice() {}

#[dunlin::coroutine(elide, allocator = ARENA)]
//~^ ERROR: an elided frame is never allocated; remove `elide` or `allocator`
async fn contradictory() {}

#[dunlin::coroutine(allocator = arena())]
//~^ ERROR: `allocator` must be the path of a `static` that implements `FrameAllocator`
async fn no_static() {}

#[dunlin::coroutine("elide"; ?)]
//~^ ERROR: expected an option: `align = N`, `allocator = STATIC`, `elide`, `?Send` and `crate = path`
async fn malformed() {}

fn main() {
    // The functions are still there.
    let _ = (unknown(), malformed());
}
