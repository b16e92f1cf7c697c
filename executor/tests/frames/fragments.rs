//! The fragments of `macro_rules!` mean in a coroutine what they mean anywhere, with no warning.
#![deny(warnings)]

use std::fmt::Debug;

use crate::harness::{pause, run};

#[test]
fn fragments_of_macro_rules_keep_their_meaning() {
    macro_rules! define {
        ($name:ident, $parameter:ident: $t:ty, $sum:expr, $align:literal) => {
            #[dunlin::coroutine(align = $align)]
            async fn $name($parameter: $t, arguments: usize) -> ($t, usize) {
                let (body, scope, result) = (1, 1, 1);
                ($parameter, $sum * arguments * body * scope * result)
            }
        };
    }
    define!(scale, claim: &str, claim.len() + 1, 64);
    assert_eq!(run(scale("ab", 10)), ("ab", 30));
    assert_eq!(scale("", 0).layout().align(), 64);
}

#[test]
fn fragments_keep_their_brackets_in_types_items_and_macro_calls() {
    dunlin::thread_local!(static TWO: usize = const { 2 });
    macro_rules! define {
        ($sum:expr, $object:ty, $body:block) => {
            #[dunlin::coroutine]
            async fn sixes(argument: Option<[u8; $sum * 2]>, _: &$object) -> Vec<usize> {
                fn item() -> usize {
                    $sum * 2
                }
                let two = dunlin::tls::address!(TWO);
                let mut all = vec![$sum * *two; 1];
                all.extend(vec![$body * *two; 1]);
                all.extend([item(), size_of::<[u8; $sum * 2]>()]);
                all.push(size_of_val(&argument) - 1);
                all
            }
        };
    }
    define!(1 + 2, dyn Debug + Sync, {
        let one = 1;
        one + 2
    });
    assert_eq!(run(sixes(None, &())), [6; 5]);
}

#[dunlin::coroutine]
async fn same(n: i32) -> i32 {
    pause().await;
    n
}

#[test]
fn a_statement_may_be_a_let_and_needs_no_semicolon() {
    macro_rules! define {
        ($result:ident, $first:stmt, $($rest:stmt),*) => {
            #[dunlin::coroutine]
            async fn steps() -> i32 {
                $first
                $($rest)*
                $result
            }
        };
    }
    define!(n, let mut n = same(1).await, n += 2, let n = n * 2);
    assert_eq!(run(steps()), 6);
}

#[test]
fn a_pattern_keeps_its_alternatives_together() {
    macro_rules! define {
        ($p:pat) => {
            #[dunlin::coroutine]
            async fn small(number: &i32) -> i32 {
                match (*number, number) {
                    (n @ $p, &$p) => n,
                    _ => 0,
                }
            }
        };
    }
    define!(1 | 2);
    assert_eq!([&1, &2, &3].map(small).map(run), [1, 2, 0]);
}

#[test]
fn a_type_keeps_its_bounds_together() {
    macro_rules! define {
        ($t:ty) => {
            #[dunlin::coroutine]
            async fn size(value: &$t) -> usize {
                size_of_val(value)
            }
        };
    }
    define!(impl Sync + Copy);
    assert_eq!(run(size(&0u16)), 2);
}

#[test]
fn an_attribute_on_a_fragment_leaves_it_whole() {
    macro_rules! define {
        ($e:expr) => {
            #[dunlin::coroutine]
            async fn kept() -> [i32; 1] {
                [
                    #[cfg(false)]
                    $e,
                    #[cfg(true)]
                    $e,
                ]
            }
        };
    }
    define!(1 + same(2).await);
    assert_eq!(run(kept()), [3]);
}

#[test]
fn fragments_beside_an_exit_in_select_keep_their_meaning() {
    macro_rules! define {
        ($closure:expr, $sum:expr, $p:pat, $next:expr, $s:stmt, $x:ident) => {
            #[dunlin::coroutine]
            async fn choose(n: i32) -> i32 {
                tokio::select! {
                    () = pause(), if n == 0 => dunlin::side_exit!($next),
                    m @ $p = same(n), if n > 0 => { $s m + $closure() * $sum * $x }
                }
            }
        };
    }
    define!(|| 10, 1 + 2, 1 | 2, same(-1), let x = 2, x);
    assert_eq!([0, 1, 2].map(choose).map(run), [-1, 61, 62]);
}

#[test]
fn a_fragment_in_a_macros_arguments_may_hold_an_exit_or_an_address() {
    dunlin::thread_local!(static TWO: i32 = const { 2 });
    macro_rules! define {
        ($n:ident, $two:ident, $exit:expr, $sum:expr) => {
            #[dunlin::coroutine]
            async fn choose($n: i32) -> i32 {
                let $two = dunlin::tls::address!(TWO);
                tokio::select! {
                    () = pause(), if $n == 0 => $exit,
                    () = pause(), if $n > 0 => $sum * 10,
                }
            }
        };
    }
    define!(n, two, dunlin::side_exit!(same(-1)), *two + n);
    assert_eq!([0, 1].map(choose).map(run), [-1, 30]);
}

#[test]
fn an_expression_may_come_before_the_else_of_a_let() {
    macro_rules! define {
        ($found:expr) => {
            #[dunlin::coroutine]
            async fn or_zero() -> u8 {
                let Some(found) = $found else { return 0 };
                found
            }
        };
    }
    define!(1u8.checked_add(2));
    assert_eq!(run(or_zero()), 3);
}

#[test]
fn a_labelled_loop_may_be_the_value_of_a_break() {
    macro_rules! define {
        ($value:expr) => {
            #[allow(clippy::never_loop)]
            #[dunlin::coroutine]
            async fn broken() -> u8 {
                loop {
                    break $value;
                }
            }
        };
    }
    define!('inner: loop {
        break 'inner 3;
    });
    assert_eq!(run(broken()), 3);
}

#[test]
fn an_item_that_calls_a_macro_ends_its_statement() {
    macro_rules! define {
        ($item:item) => {
            #[dunlin::coroutine]
            async fn twice() -> [u8; 2] {
                $item
                [KEY.with(|value| *value); 2]
            }
        };
    }
    define!(dunlin::thread_local!(static KEY: u8 = 3););
    assert_eq!(run(twice()), [3, 3]);
}
