//! `guard!` and `side_exit!`.
#![deny(warnings)]

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use dunlin::{Frame, guard, side_exit};

use crate::chain::below;
use crate::harness::{Log, Logged, fail, on_a_stack_of, pause, poll, run};
use crate::heap::growth;
use crate::support::{OnDrop, isolated};

#[dunlin::coroutine]
async fn ping(left: u64, sum: u64) -> u64 {
    guard!(left == 0, pong(left - 1, [sum + 1; 20]));
    sum
}

#[dunlin::coroutine(align = 256)]
async fn pong(left: u64, sums: [u64; 20]) -> u64 {
    if left % 1001 == 0 {
        pause().await;
    }
    dunlin::side_exit!(ping(left - 1, sums[19] + 1))
}

#[test]
fn ten_million_exits_run_in_flat_stack_and_heap() {
    #[dunlin::coroutine]
    async fn caller(exits: u64) -> u64 {
        ping(exits, 0).await + 1
    }
    isolated(|| {
        on_a_stack_of(64 << 10, || {
            assert_ne!(
                ping(0, 0).layout().align(),
                pong(0, [0; 20]).layout().align()
            );
            let grown = growth(|| {
                assert_eq!(run(ping(100_000, 0)), 100_000);
                assert_eq!(run(caller(10_000_000)), 10_000_001);
            });
            assert!(grown.at_peak < 4096, "{grown:?}");
        });
    });
}

#[test]
fn the_cold_path_is_no_part_of_the_hot_frame() {
    #[dunlin::coroutine]
    async fn hot(a: u64, b: u64) -> u64 {
        pause().await;
        guard!(a.checked_add(b).is_some(), cold(a, b));
        a + b
    }
    #[dunlin::coroutine]
    async fn cold(a: u64, b: u64) -> u64 {
        let scratch = [a.max(b); 4096];
        pause().await;
        black_box(&scratch)[4095]
    }
    assert_eq!(run(hot(1, 2)), 3);
    let mut frame = hot(u64::MAX, 2);
    assert!(frame.layout().size() <= 160, "{:?}", frame.layout());
    assert!(poll(&mut frame).is_pending() && poll(&mut frame).is_pending());
    assert!(frame.layout().size() > 32 << 10);
    assert_eq!(run(frame), u64::MAX);
}

#[dunlin::coroutine]
async fn landing<'a>(log: &'a Log, _kept: Logged) -> &'a Log {
    log.note("landed");
    pause().await;
    log
}

#[test]
fn locals_arguments_and_self_drop_before_the_continuation_runs() {
    struct Leaver(#[allow(dead_code)] Logged);
    macro_rules! define {
        ($name:ident, $attribute:meta) => {
            impl Leaver {
                #[$attribute]
                async fn $name<'a>(self, log: &'a Log, _argument: Logged, kept: Logged) -> &'a Log {
                    let _local = log.value("local");
                    for round in 0.. {
                        let _inner = log.value("inner");
                        pause().await;
                        match round {
                            0 => continue,
                            _ => side_exit!(landing(log, kept)),
                        }
                    }
                    unreachable!()
                }
            }
            for depth in [0, 1000] {
                let log = Log::default();
                let call =
                    Leaver(log.value("self")).$name(&log, log.value("argument"), log.value("kept"));
                run(below(depth, call)).note("returned");
                let dropped = ["inner", "inner", "local", "argument", "self"];
                assert_eq!(
                    log.take(),
                    [&dropped[..], &["landed", "kept", "returned"]].concat()
                );
            }
        };
    }
    define!(boxed, dunlin::coroutine);
    define!(elided, dunlin::coroutine(elide));
}

#[test]
fn a_continuation_is_dropped_if_a_destructor_panics_on_the_way_out() {
    struct Leaver(#[allow(dead_code)] OnDrop<fn()>);
    impl Leaver {
        #[dunlin::coroutine]
        async fn leave<'a>(self, log: &'a Log, local: fn()) -> &'a Log {
            let _local = OnDrop(local);
            pause().await;
            side_exit!(landing(log, log.value("kept")))
        }
    }
    #[dunlin::coroutine]
    async fn parent(child: Frame<'_, &Log>) {
        child.await;
    }
    let (harmless, bomb): (fn(), fn()) = (|| (), || fail());
    for (receiver, local) in [(harmless, bomb), (bomb, harmless)] {
        let log = Log::default();
        let leave = || Leaver(OnDrop(receiver)).leave(&log, local);
        let (mut root, mut linked) = (leave(), parent(leave()));
        assert!(catch_unwind(AssertUnwindSafe(|| run(&mut root))).is_err());
        assert!(catch_unwind(AssertUnwindSafe(|| run(&mut linked))).is_err());
        assert_eq!(log.take(), ["kept!", "kept!"]);
    }
}

#[test]
fn a_guard_that_holds_does_not_evaluate_its_continuation() {
    #[dunlin::coroutine]
    async fn check(text: &str) -> Result<u8, std::num::ParseIntError> {
        let number = text.parse()?;
        guard!(std::future::ready(number < 10).await, check(&text[1..2]),);
        Ok(number)
    }
    assert_eq!(run(check("7")), Ok(7));
    assert_eq!(run(check("42")), Ok(2));
    assert!(run(check("x")).is_err());
}

#[test]
fn a_continuation_may_borrow_what_the_caller_lent() {
    struct Text(String);
    impl Text {
        #[dunlin::coroutine]
        async fn after(&self, prefix: &str) -> &str {
            side_exit!(strip(&self.0, prefix))
        }
        #[dunlin::coroutine(elide)]
        async fn elided(&mut self, prefix: &str) -> &str {
            side_exit!(self.after(prefix))
        }
    }
    #[dunlin::coroutine]
    async fn strip<'a>(text: &'a str, prefix: &str) -> &'a str {
        guard!(text.starts_with(prefix), constant());
        &text[prefix.len()..]
    }
    #[dunlin::coroutine]
    async fn constant() -> &'static str {
        "none"
    }
    let mut text = Text("abc".into());
    let rest = run(text.elided(&String::from("a")));
    assert_eq!(rest, "bc");
    assert_eq!(run(text.after("x")), "none");
}

#[test]
fn any_future_can_be_a_continuation() {
    async fn plain(n: u32) -> u32 {
        pause().await;
        n + 1
    }
    #[dunlin::coroutine(elide)]
    async fn elided(n: u32) -> u32 {
        side_exit!(plain(n * 2))
    }
    #[dunlin::coroutine]
    async fn sendable(n: u32) -> u32 {
        side_exit!(elided(n + 10))
    }
    #[dunlin::coroutine(?Send)]
    async fn local(n: Rc<u32>) -> u32 {
        guard!(*n >= 3, local(Rc::new(*n + 1)));
        side_exit!(sendable(*n))
    }
    assert_eq!(run(local(Rc::new(0))), 27);
}

#[test]
fn a_continuation_may_have_been_polled_already() {
    #[dunlin::coroutine]
    async fn resume(frame: Frame<'_, u32>) -> u32 {
        side_exit!(std::convert::identity(frame))
    }
    #[dunlin::coroutine]
    async fn parent(frame: Frame<'_, u32>) -> u32 {
        resume(frame).await
    }
    for wrap in [resume, parent] {
        let mut started = below(500, async {
            pause().await;
            pause().await;
            7
        });
        assert!(poll(&mut started).is_pending());
        assert_eq!(run(wrap(started)), 7);
    }
}

#[test]
fn an_exit_works_in_the_arms_of_select() {
    #[dunlin::coroutine]
    async fn choose(n: u64) -> u64 {
        tokio::select! {
            () = pause(), if n == 0 => side_exit!(ping(2, 0)),
            () = pause(), if n > 0 => {
                dunlin::guard!(n == 1, ping(4, 0));
                1
            }
        }
    }
    assert_eq!([0, 1, 2].map(choose).map(run), [2, 1, 4]);
}

#[test]
fn macros_that_only_share_a_name_are_left_alone() {
    macro_rules! guard {
        ($condition:expr, $otherwise:literal) => {
            if !$condition {
                return $otherwise;
            }
        };
    }
    macro_rules! address {
        ($text:literal) => {
            $text.len()
        };
    }
    #[dunlin::coroutine]
    async fn foreign(n: usize) -> usize {
        guard!(n > 0, 9);
        address!("0x00")
    }
    assert_eq!([0, 1].map(foreign).map(run), [9, 4]);
}

#[test]
fn an_exit_may_carry_a_generic_type_that_no_parameter_has() {
    #[dunlin::coroutine]
    async fn letters<T: From<u8> + Send>(text: &str) -> Vec<T> {
        let mut done = Vec::new();
        for (index, byte) in text.bytes().enumerate() {
            guard!(byte != b' ', without_spaces(&text[index..], done));
            done.push(byte.into());
        }
        done
    }
    #[dunlin::coroutine]
    async fn without_spaces<T: From<u8> + Send>(rest: &str, mut done: Vec<T>) -> Vec<T> {
        done.extend(rest.bytes().filter(|&byte| byte != b' ').map(T::from));
        done
    }
    assert_eq!(run(letters::<char>("a b")), ['a', 'b']);
}
