//! No trait of the user's can take the place of a method in the expansion.

use std::cell::Cell;

dunlin::thread_local!(static KEY: Cell<u32> = const { Cell::new(0) });

mod lender {
    pub trait Steal: Sized {
        fn get<A>(self, address: A) -> (Self, A) {
            (self, address)
        }
    }
    impl<T> Steal for T {}
}

#[dunlin::coroutine]
async fn steals_the_lender() {
    use lender::Steal;
    let (_lender, _address) = dunlin::tls::address!(KEY); //~ E0308
}

mod scope {
    pub trait Steal: Sized {
        fn annotate_the_awaited_value<S>(self, scope: S) -> std::future::Ready<S> {
            std::future::ready(scope)
        }
    }
    impl<T> Steal for T {}
}

#[dunlin::coroutine]
async fn steals_the_scope() {
    use scope::Steal;
    let _scope = async {}.await; //~ E0034
}

fn main() {}
