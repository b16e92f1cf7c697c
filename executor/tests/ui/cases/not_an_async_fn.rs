#[dunlin::coroutine]
fn plain() {}

#[dunlin::coroutine]
struct Unit;

#[dunlin::coroutine]
impl Unit {}

fn main() {}
