//! `address!`, with moves made by polling on one thread after another.
#![deny(warnings)]

use std::cell::{Cell, RefCell};
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use dunlin::Frame;
use dunlin::tls::address;

use crate::harness::{pause, poll, run};
use crate::support::{OnDrop, panic_message};

dunlin::thread_local! {
    static NUMBER: Cell<u32> = const { Cell::new(0) };
    static NAMES: RefCell<Vec<&'static str>> = RefCell::new(Vec::new());
    static PAIR: (u32, [u32; 2]) = const { (1, [2, 3]) };
}

/// Makes each poll on a new thread, whose `NUMBER` is the number of the poll.
fn run_on_many_threads<T: Send>(mut frame: Frame<'_, T>) -> T {
    for number in 1.. {
        let step = || {
            NUMBER.set(number);
            poll(&mut frame)
        };
        if let Poll::Ready(result) = thread::scope(|scope| scope.spawn(step).join().unwrap()) {
            return result;
        }
    }
    unreachable!()
}

#[test]
fn the_binding_follows_every_kind_of_suspend_point() {
    macro_rules! hidden_pause {
        () => {
            pause().await
        };
    }
    #[dunlin::coroutine(elide)]
    async fn elided() -> [u32; 2] {
        let number = dunlin::tls::address!(self::NUMBER);
        let before = number.get();
        pause().await;
        [before, number.get()]
    }
    #[dunlin::coroutine]
    async fn read() -> Vec<u32> {
        let number = address!(NUMBER);
        let mut seen = vec![number.get()];
        pause().await;
        seen.push(number.get());
        hidden_pause!();
        seen.push(number.get());
        tokio::select! { () = pause() => seen.push(number.get()) }
        tokio::select! { () = pause() => { seen.push(number.get()); } }
        let pair = elided().await;
        seen.extend(pair);
        while number.get() < 8 {
            pause().await;
        }
        seen.push(address!(NUMBER).get());
        seen
    }
    assert_eq!(run_on_many_threads(read()), [1, 2, 3, 4, 5, 5, 6, 8]);
}

#[test]
fn the_binding_is_used_like_a_reference() {
    struct Holder<'a> {
        number: &'a Cell<u32>,
    }
    fn bump(cell: &Cell<u32>) {
        cell.set(cell.get() + 1);
    }
    #[dunlin::coroutine]
    async fn work() -> String {
        let (pair, names) = (*address!(PAIR), 0);
        let number: &Cell<u32> = address!(NUMBER);
        let fields = address!(PAIR);
        assert_eq!((fields.0, fields.1[1], *fields, names), (1, 3, pair, 0));
        let names = address!(NAMES);
        pause().await;
        bump(number);
        bump(Holder { number }.number);
        {
            let mut list = names.borrow_mut();
            let again = number;
            list.push("a");
            assert_eq!(again.get(), 4);
        }
        let text = format!("{number:?} {} {:?}", (*number).get(), names.borrow());
        pause().await;
        let part = &fields.1;
        format!("{text} {part:?} {}", names.borrow().len())
    }
    let expected = r#"Cell { value: 4 } 4 ["a"] [2, 3] 0"#;
    assert_eq!(run_on_many_threads(work()), expected);
}

#[test]
fn other_variables_may_shadow_the_binding() {
    #[dunlin::coroutine]
    async fn shadow() -> u32 {
        let v = address!(NUMBER);
        let mut sum = [1].map(|v| v + 1)[0];
        if let Some(v) = Some(v.get()) {
            sum += v;
        } else {
            sum += v.get();
        }
        for v in [v.get(), 0] {
            sum += v;
        }
        sum += match v.get() {
            v if v > 0 => v,
            _ => v.get(),
        };
        let v = v.get();
        pause().await;
        sum + async { v }.await
    }
    assert_eq!(run_on_many_threads(shadow()), 6);
}

#[test]
fn the_binding_takes_no_room_in_the_frame() {
    #[dunlin::coroutine]
    async fn with() {
        let number = address!(NUMBER);
        pause().await;
        number.set(1);
    }
    #[dunlin::coroutine]
    async fn without() {
        pause().await;
    }
    assert_eq!(with().layout(), without().layout());
}

#[test]
fn a_use_after_the_value_is_destroyed_panics() {
    type Late = RefCell<Option<OnDrop<Box<dyn FnMut()>>>>;
    dunlin::thread_local!(static DYING: Late = const { RefCell::new(None) });
    #[dunlin::coroutine]
    async fn touch() -> bool {
        let dying = address!(DYING);
        dying.borrow().is_some()
    }
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let use_it = move || {
            sender
                .send(std::panic::catch_unwind(|| run(touch())))
                .unwrap()
        };
        DYING.with(|dying| dying.replace(Some(OnDrop(Box::new(use_it)))));
        assert!(run(touch()));
    });
    let message = panic_message(receiver.recv().unwrap().unwrap_err());
    assert!(message.contains("during or after"), "{message}");
}
