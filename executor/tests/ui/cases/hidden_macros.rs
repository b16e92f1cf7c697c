//! What the attribute expands to keeps its checks when it is called by hand.

use dunlin::frame::__expansion::{Promise, elided, framed};

unsafe fn dangerous() -> u32 {
    0
}

fn runs_its_input_as_safe_code() {
    let _frame = framed!(sendable, 1, dangerous(), _, { //~ E0133
        return dangerous(); //~ E0133
    });
    let _promise = Promise::<1>::new(); //~ E0133
}

fn lends_only_in_a_body_that_is_send() {
    let _frame = framed!(local, 1, (), (), lender lender, {
        return drop(lender!()); //~ E0425
    });
}

fn checks_that_a_lending_body_is_send() {
    let _future = elided!(sendable, 1, (), (), lender lender, {
    //~^ ERROR: /Send|sent/
    //~| HELP: CopyTheValueOutBeforeTheAwait
    //~| ERROR: /Send|sent/
    //~| HELP: CopyTheValueOutBeforeTheAwait
        let kept = lender!();
        std::future::ready(()).await;
        return drop(kept);
    });
}

trait Steal {
    fn ramp<P, S, A, G>(_promise: P, _: S, _: A, _: G) {}
}

impl<T> Steal for T {}

fn takes_no_type_for_a_kind() {
    framed!(Promise, 1, (), (), { //~ E0433
        return;
    });
}

fn main() {}
