//! The macros behind `scope!`, called directly.

use dunlin::task::Scope;

fn a_captured_borrow(text: &str) -> dunlin::Frame<'_, usize> {
    dunlin::__framed!(sendable, 1, (), (), children open, { //~ E0521
        return open!(Scope<'_>, scope, scope.spawn(async { text.len() }).await.unwrap());
    })
}

fn in_an_inner_block() -> dunlin::Frame<'static, ()> {
    dunlin::__framed!(sendable, 1, (), (), children open, {
        return async { open!(Scope<'_>, _scope, ()) }.await;
        //~^ E0267
        //~| E0767
    })
}

fn the_guard() -> dunlin::Frame<'static, ()> {
    dunlin::__framed!(sendable, 1, (), (), children open, {
        return open!(Scope<'_>, _scope, std::mem::forget(__guard)); //~ E0425
    })
}

fn main() {
    let _ = dunlin::frame::__expansion::Supervisor::new(); //~ E0133
}
