//! Arguments drop exactly as those of a plain `async fn` do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;

use dunlin::frame::FrameAllocator;

use crate::harness::{Log, Logged, fail, pause, poll, run};
use crate::support::OnDrop;

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Unpolled,
    Suspended,
    Finished,
    Panicked,
}

type Call = Pin<Box<dyn Future<Output = ()>>>;
type Caller = fn(&Log, End) -> Call;

/// Defines `call`, whose arguments are `PAD` bytes larger than they need be.
macro_rules! variant {
    ($module:ident $(, #[$attribute:meta])?) => {
        mod $module {
            use super::*;

            struct Receiver(#[allow(dead_code)] Logged, Log);

            impl Receiver {
                $(#[$attribute])?
                #[allow(clippy::too_many_arguments, clippy::duplicate_underscore_argument)]
                async fn many<const PAD: usize>(
                    self,
                    x: Logged,
                    _x: Logged,
                    _: Logged,
                    (a, _): (Logged, Logged),
                    moved: Logged,
                    [_, ref _b, _c]: [Logged; 3],
                    _last: (Logged, [u8; PAD]),
                    end: End,
                ) {
                    self.1.note("begun");
                    let _local = self.1.value("local");
                    let _inner = moved;
                    pause().await;
                    let _mentioned_in_another_order = (&a, &x);
                    if end == End::Panicked {
                        fail();
                    }
                }
            }

            $(#[$attribute])?
            async fn few(_: Box<Logged>, _second: Box<Logged>, end: End) {
                pause().await;
                if end == End::Panicked {
                    fail();
                }
            }

            impl Receiver {
                $(#[$attribute])?
                async fn words(self, panics: bool) {
                    let _local = self.1.value("local");
                    pause().await;
                    if panics {
                        fail();
                    }
                }
            }

            pub(super) fn call_words(log: &Log, end: End) -> Call {
                Box::pin(Receiver(log.value("self"), log.clone()).words(end == End::Panicked))
            }

            pub(super) fn call_many<const PAD: usize>(log: &Log, end: End) -> Call {
                let v = |name| log.value(name);
                Box::pin(Receiver(v("self"), log.clone()).many(
                    v("x"),
                    v("_x"),
                    v("_"),
                    (v("a"), v("(_)")),
                    v("moved"),
                    [v("[_]"), v("b"), v("c")],
                    (v("last"), [0; PAD]),
                    end,
                ))
            }

            pub(super) fn call_few(log: &Log, end: End) -> Call {
                Box::pin(few(log.value("1").into(), log.value("2").into(), end))
            }
        }
    };
}

variant!(plain);
variant!(boxed, #[dunlin::coroutine]);
variant!(elided, #[dunlin::coroutine(elide)]);

fn history(call: Caller, end: End) -> Vec<String> {
    let log = Log::default();
    let mut future = call(&log, end);
    assert_eq!(log.take(), [""; 0], "the call itself does nothing");
    match end {
        End::Unpolled => {}
        End::Suspended => assert!(poll(&mut future).is_pending()),
        End::Finished => run(&mut future),
        End::Panicked => assert!(catch_unwind(AssertUnwindSafe(|| run(&mut future))).is_err()),
    }
    log.note("dropping the future");
    drop(future);
    log.take()
}

#[test]
fn arguments_drop_as_those_of_an_async_fn_however_the_call_ends() {
    let calls: [[Caller; 3]; 4] = [
        [plain::call_words, boxed::call_words, elided::call_words],
        [plain::call_few, boxed::call_few, elided::call_few],
        [
            plain::call_many::<0>,
            boxed::call_many::<0>,
            elided::call_many::<0>,
        ],
        [
            plain::call_many::<9000>,
            boxed::call_many::<9000>,
            elided::call_many::<9000>,
        ],
    ];
    for [plain, boxed, elided] in calls {
        for end in [End::Unpolled, End::Suspended, End::Finished, End::Panicked] {
            let expected = history(plain, end);
            assert!(expected.len() >= 2);
            assert_eq!(history(boxed, end), expected, "{end:?}");
            assert_eq!(history(elided, end), expected, "{end:?}, elided");
        }
    }
}

#[test]
fn temporaries_of_the_last_expression_drop_as_in_an_async_fn() {
    macro_rules! define {
        ($name:ident $(, #[$attribute:meta])?) => {
            $(#[$attribute])?
            async fn $name(log: &Log, _argument: Logged) -> usize {
                let _local = log.value("local");
                size_of_val(&log.value("temporary"))
            }
        };
    }
    define!(plain);
    define!(boxed, #[dunlin::coroutine]);
    let log = Log::default();
    run(plain(&log, log.value("argument")));
    let expected = log.take();
    run(boxed(&log, log.value("argument")));
    assert_eq!(log.take(), expected);
}

#[test]
fn unpolled_arguments_still_drop_after_the_receiver_panics() {
    struct Bomb<F: FnMut()>(#[allow(dead_code)] OnDrop<F>);
    impl<F: FnMut() + Send> Bomb<F> {
        #[dunlin::coroutine]
        async fn take(self, _: Logged) {}
    }
    let log = Log::default();
    let frame = Bomb(OnDrop(|| fail())).take(log.value("argument"));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(frame))).is_err());
    assert_eq!(log.take(), ["argument!"]);
}

#[test]
fn the_receiver_and_arguments_drop_once_if_the_allocator_panics() {
    struct Failing;
    // SAFETY: it gives no block.
    unsafe impl FrameAllocator for Failing {
        const GUARANTEED_ALIGN: usize = 16;

        fn allocate(&self, _: usize) -> Option<NonNull<u8>> {
            fail()
        }

        unsafe fn deallocate(&self, _: NonNull<u8>, _: usize) {}
    }
    static FAILING: Failing = Failing;
    struct Receiver(#[allow(dead_code)] Logged);
    impl Receiver {
        #[dunlin::coroutine(allocator = FAILING)]
        async fn call(self, _: Logged) {}
    }
    let log = Log::default();
    let call = || drop(Receiver(log.value("self")).call(log.value("argument")));
    assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
    assert_eq!(log.take(), ["self!", "argument!"]);
}
