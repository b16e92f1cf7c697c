//! Whatever can be an `async fn` can be a coroutine, with no warning.
#![deny(warnings)]

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::{Debug, Display};
use std::num::ParseIntError;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use dunlin::{Frame, LocalFrame};

use crate::harness::{pause, poll, run};

/// Declares the items twice, with and without `elide`, beside the same tests.
macro_rules! boxed_and_elided {
    ($items:ident) => {
        mod boxed {
            use super::*;
            $items!(dunlin::coroutine);
        }
        mod elided {
            use super::*;
            $items!(dunlin::coroutine(elide));
        }
    };
}

macro_rules! common {
    ($coroutine:meta) => {
        #[test]
        fn borrows_inside_other_types_need_no_added_lifetime() {
            #[$coroutine]
            #[allow(clippy::too_many_arguments)]
            async fn total(
                option: Option<&str>,
                nested: &[&u8],
                cow: Cow<'_, str>,
                measure: impl Fn(&str) -> usize + Send,
                pointer: fn(&str) -> usize,
                ranked: for<'x> fn(&'x str) -> &'x str,
                object: Box<dyn Display + Send + '_>,
                words: impl Iterator<Item = &str> + Send,
                shown: &(impl Display + Sync),
            ) -> usize {
                pause().await;
                let texts = format!(
                    "{}{object}{shown}{}",
                    ranked(&cow),
                    String::from_iter(words)
                );
                measure(option.unwrap()) + usize::from(*nested[0]) + pointer(&texts)
            }
            let (text, byte) = (String::from("abc"), 10);
            let (bytes, cow, object) = ([&byte], Cow::from(&text), Box::new(&text));
            let (words, len) = (text.split('b'), str::len);
            let sum = total(
                Some(&text),
                &bytes,
                cow,
                len,
                len,
                str::trim,
                object,
                words,
                &7,
            );
            assert_eq!(run(sum), 3 + 10 + 9);
        }

        #[test]
        fn a_mutable_borrow_of_a_borrow_ends_with_the_frame() {
            #[$coroutine]
            async fn advance(text: &mut &str) {
                pause().await;
                *text = &text[1..];
            }
            let mut text = "abc";
            run(advance(&mut text));
            run(advance(&mut text));
            assert_eq!(text, "c");
        }

        #[test]
        fn results_borrow_by_the_rules_of_elision() {
            struct Table(String);
            impl Table {
                #[$coroutine]
                async fn after<T: Display + Sync>(&self, key: &T) -> Option<&str> {
                    self.0.strip_prefix(&key.to_string())
                }
            }
            #[$coroutine]
            async fn skip(count: usize, text: &str) -> Cow<'_, str> {
                text[count..].into()
            }
            #[$coroutine]
            async fn first<'a, 'b: 'a>(a: &'a str, _: &'b str, _: &str) -> &'a str {
                a
            }
            let table = Table("12ab".into());
            let rest = run(table.after(&String::from("12")));
            assert_eq!(rest, Some("ab"));
            assert_eq!(run(skip(1, "abc")), "bc");
            let kept = run(first("a", "b", &String::from("short-lived")));
            assert_eq!(kept, "a");
        }

        #[test]
        fn returns_coerce_to_the_result_type() {
            #[$coroutine]
            async fn describe(text: &str) -> Result<Box<dyn Display>, ParseIntError> {
                if text.is_empty() {
                    return Ok(Box::new("empty"));
                }
                Ok(Box::new(text.parse::<u8>()?))
            }
            #[$coroutine]
            async fn either(number: bool) -> Box<dyn Display> {
                if number {
                    return Box::new(1);
                }
                if number == bool::default() {
                    return Box::new("one");
                }
                Box::new('1')
            }
            assert_eq!(run(describe("")).unwrap().to_string(), "empty");
            assert_eq!(run(describe("7")).unwrap().to_string(), "7");
            assert!(run(describe("x")).is_err());
            assert_eq!(
                format!("{}{}", run(either(true)), run(either(false))),
                "1one"
            );
        }

        #[test]
        fn a_body_need_not_return() {
            #[$coroutine]
            async fn never() -> ! {
                loop {
                    pause().await;
                }
            }
            #[$coroutine]
            async fn endless() -> u32 {
                never().await
            }
            #[$coroutine]
            async fn unwritten() -> u32 {
                unimplemented!()
            }
            drop(unwritten());
            assert!(poll(&mut Box::pin(endless())).is_pending());
        }

        #[test]
        fn every_receiver_works() {
            #[derive(Debug, PartialEq)]
            struct Count(u32);
            impl Count {
                const ONE: u32 = 1;

                #[$coroutine]
                async fn new() -> Self {
                    Self(Self::ONE)
                }
                #[$coroutine]
                async fn show(&self) -> String {
                    pause().await;
                    format!("{self:?} {} {}", self.0, Self::ONE)
                }
                #[$coroutine]
                async fn slot(&mut self) -> &mut u32 {
                    &mut self.0
                }
                #[$coroutine]
                async fn doubled(mut self) -> Self {
                    self.0 *= 2;
                    self
                }
                #[$coroutine]
                async fn unboxed(self: Box<Self>) -> Self {
                    *self
                }
                #[$coroutine]
                async fn owners(self: Arc<Self>) -> usize {
                    pause().await;
                    Arc::strong_count(&self)
                }
                #[$coroutine]
                async fn pinned(self: Pin<&mut Self>, _: &str) -> &u32 {
                    &self.get_mut().0
                }
            }
            let mut count = run(Count::new());
            *run(count.slot()) += 1;
            assert_eq!(run(count.show()), "Count(2) 2 1");
            assert_eq!(run(Pin::new(&mut count).pinned("")), &2);
            let shared = Arc::new(run(Box::new(run(count.doubled())).unboxed()));
            assert_eq!(run(shared.clone().owners()), 2);
            assert_eq!(*shared, Count(4));
        }

        #[test]
        fn generics_of_the_function_and_of_its_impl_work() {
            struct Holder<'a, T>(&'a T);
            impl<'a, T: Sync + Send + Clone> Holder<'a, T> {
                #[$coroutine]
                async fn pair(item: T, borrowed: Option<&'a T>) -> (T, Option<&'a T>) {
                    (item, borrowed)
                }
                #[$coroutine]
                async fn repeat<const N: usize, U>(self) -> [U; N]
                where
                    U: From<T>,
                {
                    pause().await;
                    std::array::from_fn(|_| self.0.clone().into())
                }
            }
            let text = String::from("a");
            assert_eq!(run(Holder::pair(&*text, None)), ("a", None));
            assert_eq!(run(Holder(&7u8).repeat::<2, u64>()), [7, 7]);
        }

        #[test]
        fn impl_trait_works_in_the_result() {
            #[$coroutine]
            async fn words(text: &str) -> Option<impl Iterator<Item = &str> + Debug> {
                pause().await;
                Some(text.get(1..)?.split(' '))
            }
            assert_eq!(Vec::from_iter(run(words(" a b")).unwrap()), ["a", "b"]);
        }

        #[test]
        fn parameters_may_be_patterns_and_have_attributes() {
            struct Unit;
            struct Point {
                x: u32,
                _y: u32,
            }
            #[$coroutine]
            #[allow(clippy::toplevel_ref_arg)]
            async fn sum(
                Point { x, .. }: Point,
                (mut a, [b, _]): (u32, [u32; 2]),
                &c: &u32,
                ref d: u32,
                Unit: Unit,
                #[cfg(false)] absent: &NoSuchType,
                #[cfg(true)] r#in: u32,
                #[allow(unused_variables)] unused: u32,
            ) -> u32 {
                a += x;
                pause().await;
                a + b + c + *d + r#in
            }
            let point = Point { x: 1, _y: 0 };
            assert_eq!(run(sum(point, (2, [4, 0]), &8, 16, Unit, 32, 0)), 63);
        }

        #[test]
        fn a_lifetime_inside_the_receivers_type_takes_no_part_in_elision() {
            struct Named<'a>(&'a str);
            impl<'a> Named<'a> {
                #[$coroutine]
                #[allow(clippy::boxed_local)]
                async fn strip(self: Box<Named<'a>>, text: &str) -> &str {
                    text.trim_start_matches(self.0)
                }
            }
            let rest = run(Box::new(Named(&String::from("a"))).strip("ab"));
            assert_eq!(rest, "b");
        }

        #[test]
        fn conditions_work_on_parameters_receivers_and_generics() {
            struct Table<K>(K);
            impl<K: Send> Table<K> {
                #[$coroutine]
                async fn first<#[cfg(false)] 'x, #[cfg(false)] T: NoSuchTrait>(
                    #[cfg(false)] &self,
                    #[cfg_attr(true, cfg(false))] absent: &T,
                    #[cfg_attr(false, cfg(false))] key: K,
                    #[cfg(true)] text: &str,
                ) -> (K, &str) {
                    pause().await;
                    (Self(key).0, text)
                }
            }
            assert_eq!(run(Table::first(&1, "a")), (&1, "a"));
        }

        #[test]
        fn a_parameter_may_have_a_generic_associated_type() {
            trait Sink {
                type Item<'a>;
                #[$coroutine]
                async fn put(&mut self, item: Self::Item<'_>);
            }
            impl Sink for String {
                type Item<'a> = &'a str;
                #[$coroutine]
                async fn put(&mut self, item: Self::Item<'_>) {
                    self.push_str(item);
                }
            }
            let mut text = String::new();
            run(text.put(&String::from("a")));
            assert_eq!(text, "a");
        }

        #[test]
        fn an_associated_type_may_hold_a_parameter_of_the_trait() {
            trait Service<T> {
                type Request;
                #[$coroutine]
                async fn count(&self, request: Self::Request) -> usize;
                #[$coroutine]
                async fn has(request: Option<Self::Request>) -> bool;
            }
            impl<T: Send> Service<T> for () {
                type Request = Vec<T>;
                #[$coroutine]
                async fn count(&self, request: Self::Request) -> usize {
                    request.len()
                }
                #[$coroutine]
                async fn has(request: Option<Vec<T>>) -> bool {
                    request.is_some()
                }
            }
            let text = String::new();
            assert_eq!(run(().count(vec![&text, &text])), 2);
            assert!(run(<()>::has(Some(vec![&text]))));
        }

        #[test]
        fn an_associated_type_may_come_with_an_opaque_result() {
            trait Show {
                type Input;
                #[$coroutine]
                async fn show(&self, input: Self::Input) -> impl Display;
            }
            impl Show for () {
                type Input = u8;
                #[$coroutine]
                async fn show(&self, input: Self::Input) -> impl Display {
                    input
                }
            }
            assert_eq!(run(().show(1)).to_string(), "1");
        }

        #[test]
        fn unsafe_and_other_attributes_are_kept() {
    /// Documented.
            #[$coroutine]
            #[inline(always)]
            #[cfg_attr(true, rustfmt::skip)]
            async unsafe fn element(bytes: &[u8], index: usize) -> u8 {
                #![allow(unused_variables)]
                let unused = 0;
                // SAFETY: the caller's promise.
                unsafe { *bytes.get_unchecked(index) }
            }
            // SAFETY: the index is in bounds.
            assert_eq!(run(unsafe { element(&[5, 6], 1) }), 6);
        }
    };
}

boxed_and_elided!(common);

#[test]
#[allow(dead_code, non_camel_case_types)]
fn unit_structs_in_scope_may_have_ordinary_lower_case_names() {
    // As the columns of a database schema do.
    macro_rules! columns {
        ($($name:ident)*) => { $(struct $name;)* };
    }
    columns!(address arguments body claim exit lender next result scope source);
    dunlin::thread_local!(static ONE: u32 = const { 1 });

    #[dunlin::coroutine]
    async fn boxed(n: u32) -> u32 {
        let one: &u32 = dunlin::tls::address!(ONE);
        dunlin::guard!(n == 0, elided(Some(n - 1)));
        pause().await;
        let kept = &*one;
        *kept
    }
    #[dunlin::coroutine(elide)]
    async fn elided(n: Option<u32>) -> u32 {
        dunlin::side_exit!(boxed(n.unwrap()))
    }
    assert_eq!(run(boxed(1)), 1);
}

#[test]
fn lifetimes_in_bounds_take_no_part_in_elision() {
    #[dunlin::coroutine]
    async fn after(text: &str, prefix: impl Display + Send + 'static) -> Option<&str> {
        text.strip_prefix(&prefix.to_string())
    }
    assert_eq!(run(after("1a", 1)), Some("a"));
}

#[test]
fn a_parameter_may_have_a_qualified_type() {
    #[dunlin::coroutine]
    async fn first<I: Iterator<Item: Send>>(item: <I>::Item) -> I::Item {
        item
    }
    assert_eq!(run(first::<std::ops::Range<u8>>(1)), 1);
}

#[test]
fn a_default_body_that_ignores_self_needs_no_supertrait() {
    trait Hooks {
        #[dunlin::coroutine]
        async fn name(&self) -> &str {
            "unnamed"
        }

        #[dunlin::coroutine]
        async fn reset(&mut self, _reason: &str) {}
    }
    impl Hooks for Rc<u32> {}
    let hooks: &mut dyn Hooks = &mut Rc::new(0);
    run(hooks.reset(""));
    assert_eq!(run(hooks.name()), "unnamed");
}

#[test]
fn the_result_may_be_a_closure() {
    #[dunlin::coroutine]
    async fn measure(extra: usize) -> impl Fn(&str) -> usize {
        move |text: &str| text.len() + extra
    }
    assert_eq!(run(measure(1))("abc"), 4);
}

#[test]
fn any_operand_can_be_awaited() {
    struct Later;
    impl IntoFuture for Later {
        type Output = u32;
        type IntoFuture = Frame<'static, u32>;
        fn into_future(self) -> Self::IntoFuture {
            one()
        }
    }
    #[dunlin::coroutine]
    async fn one() -> u32 {
        pause().await;
        1
    }
    #[dunlin::coroutine]
    async fn all(generic: impl Future<Output = u32> + Send) -> u32 {
        let (mut borrowed, owned) = (one(), one());
        let nested = async { one().await };
        let mut sum = Later.await + generic.await + (&mut borrowed).await + { owned }.await;
        if (one()).await == nested.await {
            let closure = async || one().await;
            sum += closure().await;
        }
        sum
    }
    assert_eq!(run(all(one())), 5);
}

#[test]
fn a_coroutine_with_one_borrow_is_higher_ranked() {
    #[dunlin::coroutine]
    async fn length(text: &str) -> usize {
        text.len()
    }
    let pointer: for<'a> fn(&'a str) -> Frame<'a, usize> = length;
    assert_eq!(run(pointer(&String::from("ab"))), 2);
}

#[test]
fn trait_methods_work_through_dyn_with_and_without_a_default() {
    trait Store<K: Send>: Sync {
        #[dunlin::coroutine]
        async fn get(&self, key: K, suffix: &str) -> String;

        #[dunlin::coroutine]
        async fn name(&self) -> &str {
            "unnamed"
        }

        #[dunlin::coroutine]
        async fn both(&self, a: K, b: K) -> String {
            self.get(a, "+").await + &self.get(b, "").await
        }

        #[dunlin::coroutine]
        async fn close(self: Box<Self>) -> u32;
    }
    struct Echo;
    impl Store<u32> for Echo {
        #[dunlin::coroutine]
        async fn get(&self, key: u32, suffix: &str) -> String {
            pause().await;
            format!("{key}{suffix}")
        }

        #[dunlin::coroutine]
        async fn close(self: Box<Self>) -> u32 {
            1
        }
    }
    impl<'k> Store<&'k str> for &Echo {
        #[dunlin::coroutine]
        async fn get(&self, key: &'k str, _: &str) -> String {
            key.into()
        }

        #[dunlin::coroutine(align = 32)]
        async fn name(&self) -> &str {
            "echo"
        }

        #[dunlin::coroutine]
        async fn close(self: Box<Self>) -> u32 {
            2
        }
    }
    let numbers: Box<dyn Store<u32>> = Box::new(Echo);
    assert_eq!(run(numbers.both(1, 2)), "1+2");
    assert_eq!(run(numbers.name()), "unnamed");
    assert_eq!(run(numbers.close()), 1);
    let texts: &dyn Store<&str> = &&Echo;
    assert_eq!(run(texts.both("a", "b")), "ab");
    assert_eq!(run(texts.name()), "echo");
}

#[test]
fn a_local_coroutine_holds_what_is_not_send() {
    trait Counter {
        #[dunlin::coroutine(?Send)]
        async fn add(&self, times: u32) -> u32;
    }
    impl Counter for Rc<Cell<u32>> {
        #[dunlin::coroutine(?Send)]
        async fn add(&self, times: u32) -> u32 {
            if times == 0 {
                return read(self.clone()).await;
            }
            self.set(self.get() + 1);
            self.add(times - 1).await
        }
    }
    #[dunlin::coroutine(?Send, elide)]
    async fn read(cell: Rc<Cell<u32>>) -> u32 {
        pause().await;
        cell.get()
    }
    let counter: &dyn Counter = &Rc::new(Cell::new(0));
    let frame: LocalFrame<'_, u32> = counter.add(1000);
    assert_eq!(run(frame), 1000);
}

#[test]
fn a_frame_is_one_pointer_and_send_whatever_it_returns() {
    #[dunlin::coroutine]
    async fn shared() -> Rc<u32> {
        pause().await;
        Rc::new(1)
    }
    fn check<F: Send + Sync + Unpin + 'static>(frame: F) -> F {
        assert_eq!(size_of::<Option<F>>(), size_of::<usize>());
        frame
    }
    assert_eq!(*run(check(shared())), 1);
}

mod even {
    #[dunlin::coroutine]
    pub(super) async fn is_even(n: u32) -> bool {
        n == 0 || super::odd::is_odd(n - 1).await
    }
}

mod odd {
    #[dunlin::coroutine]
    pub(super) async fn is_odd(n: u32) -> bool {
        n != 0 && super::even::is_even(n - 1).await
    }
}

#[test]
fn coroutines_call_each_other_across_modules() {
    assert!(run(even::is_even(1000)));
    assert!(!run(even::is_even(1001)));
}

#[test]
fn a_bound_may_name_the_frames_lifetime() {
    struct Table<K>(K);
    impl<K: Send> Table<K> {
        #[dunlin::coroutine]
        async fn key(entry: (K, impl Send)) -> K
        where
            K: 'dunlin_frame,
        {
            Self(entry.0).0
        }
    }
    trait Service<T> {
        type Request;
        #[dunlin::coroutine]
        async fn count(request: Self::Request) -> impl Display
        where
            T: 'dunlin_frame;
    }
    impl<T: Send> Service<T> for () {
        type Request = Vec<T>;
        #[dunlin::coroutine]
        async fn count(request: Self::Request) -> impl Display
        where
            T: 'dunlin_frame,
        {
            request.len()
        }
    }
    let text = String::from("a");
    assert_eq!(run(Table::key((&text, ()))), "a");
    assert_eq!(run(<()>::count(vec![&text])).to_string(), "1");
}

#[test]
fn a_method_with_an_associated_type_works_through_dyn() {
    trait Service {
        type Request;
        #[dunlin::coroutine]
        async fn call(&self, request: Self::Request) -> usize;
    }
    impl Service for () {
        type Request = String;
        #[dunlin::coroutine]
        async fn call(&self, request: Self::Request) -> usize {
            request.len()
        }
    }
    let service: &dyn Service<Request = String> = &();
    assert_eq!(run(service.call("ab".into())), 2);
}

#[test]
#[allow(clippy::boxed_local)]
fn a_result_takes_the_only_lifetime_that_the_parameters_have() {
    struct Name<'a>(&'a str);
    impl<'a> Name<'a> {
        #[dunlin::coroutine]
        async fn text(self: Box<Name<'a>>) -> &str {
            self.0
        }
    }
    #[dunlin::coroutine]
    async fn larger<'a>(a: &'a str, b: &'a str) -> &str {
        a.max(b)
    }
    #[dunlin::coroutine]
    async fn first(mut all: impl Iterator<Item = &str> + Send) -> Option<&str> {
        all.next()
    }
    assert_eq!(run(Box::new(Name("a")).text()), "a");
    assert_eq!(run(larger("a", "b")), "b");
    assert_eq!(run(first("a b".split(' '))), Some("a"));
}
