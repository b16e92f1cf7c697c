use dunlin::task::{Scope, scope};

#[dunlin::coroutine]
async fn a_local_of_the_block() {
    scope!(|scope| {
        let text = String::new();
        scope.spawn(std::future::ready(&text)); //~ E0597
    });
}

#[dunlin::coroutine]
async fn a_local_of_an_endless_loop() {
    scope!(|scope| loop {
        let text = String::new();
        scope.spawn(std::future::ready(&text)); //~ E0597
    })
}

#[dunlin::coroutine]
async fn a_move_of_what_is_lent(text: String) {
    scope!(|scope| {
        scope.spawn(async { text.len() });
        drop(text); //~ E0505
    });
}

#[dunlin::coroutine]
async fn a_return_of_what_is_lent(text: String) -> String {
    scope!(|scope| {
        scope.spawn(async { text.len() });
        return text; //~ E0505
    })
}

#[dunlin::coroutine]
async fn an_inner_scope_for_an_outer_child() {
    scope!(|outer| scope!(|inner| _ = outer.spawn(async move { inner.cancel() }))); //~ E0716
}

fn shorten<'long: 'short, 'short>(scope: Scope<'long>) -> Scope<'short> {
    scope //~ ERROR: lifetime may not live long enough
}

#[dunlin::coroutine]
async fn a_generic_parameter<T: Send>(value: T) { //~ E0310
    scope!(|_| ());
}

struct Text<'a>(&'a str);

impl Text<'_> {
    #[dunlin::coroutine]
    async fn a_hidden_borrow(self) { //~ E0521
        scope!(|scope| _ = scope.spawn(async { self.0.len() }));
    }
}

#[dunlin::coroutine(elide)]
async fn an_elided_borrow(text: Text) { //~ E0521
    scope!(|scope| _ = scope.spawn(async { text.0.len() }));
}

fn main() {}
