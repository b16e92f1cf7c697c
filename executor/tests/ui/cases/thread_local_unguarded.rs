use dunlin::tls::__declare::{Declaration, FlagKey, PlainKey, Shortcut};

dunlin::thread_local!(static KEY: u8 = 0);

// A green thread could move inside either closure, and keep another thread's value.
fn borrow_without_pinning() {
    KEY.with_plain(|_| ()); //~ E0624
    KEY.try_with_plain(|_| ()); //~ E0624
}

struct Forged;

impl Declaration<u8> for Forged { //~ E0200
    const PLAIN: &'static PlainKey<u8> = unimplemented!();
    const FLAG: &'static FlagKey = unimplemented!();
    const SHORTCUT: &'static Shortcut = unimplemented!();
}

fn main() {}
