//! `thread_local!` in a crate that has taken the names which its expansion might use.
#![cfg(not(dunlin_loom))]
#![forbid(unsafe_code)]
#![allow(non_camel_case_types)]

extern crate self as core;
extern crate self as std;

/// What `::std::thread_local!` means here. It would be handed a key's flag.
#[macro_export]
macro_rules! thread_local {
    ($($declaration:tt)*) => {
        compile_error!("the expansion called the user's macro");
    };
}

#[derive(Debug, PartialEq)]
struct bool(u8);
#[derive(Debug, PartialEq)]
struct __DunlinKey(u8);

const __DUNLIN_FLAG: u8 = 1;
const __DUNLIN_PLAIN: u8 = 2;
const __DUNLIN_SHORTCUT: u8 = 3;

#[test]
fn names_in_a_type_or_an_initialiser_mean_the_users_items() {
    dunlin::thread_local! {
        static LAZY: (bool, __DunlinKey) = (bool(__DUNLIN_FLAG), __DunlinKey(__DUNLIN_PLAIN));
        static CONSTANT: [u8; __DUNLIN_PLAIN as usize] = const { [__DUNLIN_SHORTCUT; 2] };
    }
    // The second access takes the shortcut.
    for _ in 0..2 {
        LAZY.with(|value| assert_eq!(*value, (bool(1), __DunlinKey(2))));
        CONSTANT.with(|value| assert_eq!(*value, [3, 3]));
    }
}

#[test]
fn a_key_may_have_the_name_of_one_of_the_macros_items() {
    dunlin::thread_local! {
        static __DUNLIN_FLAG: u8 = 4;
        static __DUNLIN_PLAIN: u8 = __DUNLIN_FLAG.with(|value| value + 1);
    }
    assert_eq!(__DUNLIN_PLAIN.with(|value| *value), 5);
}

#[test]
fn a_key_may_be_an_associated_item() {
    struct Owner;

    impl Owner {
        dunlin::thread_local!(static KEY: u8 = 6);
    }

    assert_eq!(Owner::KEY.with(|value| *value), 6);
}
