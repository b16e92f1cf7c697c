use dunlin::task::scope;

async fn plain() {
    scope!(|_| ());
    //~^ ERROR: if this is a plain `async fn`, put `#[dunlin::coroutine]` on it
}

#[dunlin::coroutine]
async fn in_a_closure() {
    let _ = async || scope!(|_| ());
    //~^ ERROR: a scope cannot be in a closure, in a nested `async` block or under `#[instrument]`; move it into the body
}

#[dunlin::coroutine]
async fn in_a_child() {
    scope!(|outer| {
        outer.spawn(async { scope!(|_| ()) });
        //~^ ERROR: or into a `#[dunlin::coroutine]` of its own
    });
}

#[dunlin::coroutine]
async fn as_a_closure() {
    scope!(async |_| ());
    //~^ ERROR: write `|scope| { .. }`, with no `async`, `move` or result type
}

#[dunlin::coroutine]
async fn a_borrowed_parameter(
    owned: String,
    borrowed: Option<&str>, //~ ERROR: cannot borrow from its caller, who could leak it while children run; take an owned value
) {
    scope!(|_| ());
}

struct Service;

impl Service {
    #[dunlin::coroutine]
    async fn a_borrowed_receiver(&self) { //~ ERROR: cannot borrow from its caller
        scope!(|_| ());
    }
}

#[dunlin::main]
async fn main() {
    async { scope!(|_| ()) }.await;
    //~^ ERROR: a scope cannot be in a closure
}
