//! Here dunlin is called `wader`, the edition is 2021, and `unsafe` is forbidden.
#![cfg(all(test, not(dunlin_loom)))]
#![forbid(unsafe_code)]
#![deny(warnings)]

use std::cell::Cell;

use wader::guard;
use wader::tls::address;

wader::thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });

#[wader::coroutine]
#[cfg(test)]
async fn count_down(n: u32) -> u32 {
    let calls = address!(CALLS);
    calls.set(calls.get() + 1);
    guard!(n == 0, elided(&(), n - 1));
    calls.get()
}

#[wader::coroutine(elide)]
async fn elided(_: &(), n: u32) -> u32 {
    wader::side_exit!(count_down(n))
}

#[wader::test]
async fn the_last_expression_may_borrow_locals_and_arguments() {
    #[wader::coroutine]
    async fn length(a: &str, b: &str) -> usize {
        a.len() + b.len()
    }
    #[wader::coroutine]
    async fn last(argument: String) -> usize {
        let local = String::from("a");
        length(&local, &argument).await
    }
    assert_eq!(last("bc".into()).await, 3);
}

#[wader::test]
async fn an_address_in_a_macros_arguments_is_not_the_users_unsafe_code() {
    #[wader::coroutine]
    async fn report() -> String {
        let calls = address!(CALLS);
        calls.set(7);
        format!("{}", calls.get())
    }
    assert_eq!(report().await, "7");
}

#[wader::test]
async fn the_macros_find_the_crate_under_its_new_name() {
    assert_eq!(count_down(2).await, 3);
}

mod facade {
    pub(crate) use wader as runtime;
}

#[wader::test(crate = "facade::runtime")]
async fn the_crate_can_be_named_by_a_path() {
    #[wader::coroutine(crate = crate::facade::runtime)]
    async fn double(n: u32) -> u32 {
        2 * n
    }
    assert_eq!(double(2).await, 4);
}

macro_rules! doubling_test {
    ($name:ident, $sum:expr, $expected:expr) => {
        #[wader::test]
        async fn $name() {
            let doubled = $sum * 2;
            assert_eq!(doubled, $expected);
        }
    };
}

doubling_test!(a_fragment_keeps_its_brackets_in_a_test, 1 + 2, 6);
