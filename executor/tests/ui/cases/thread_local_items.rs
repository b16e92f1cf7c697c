// Code that could set a key's flag would make the key read a value that does not exist yet.
dunlin::thread_local! {
    static LAZY: &'static u8 = {
        __DUNLIN_FLAG.set(true); //~ E0425
        LAZY.with(|unmade| *unmade)
    };

    static CONSTANT: fn() = const { || __DUNLIN_FLAG.set(true) }; //~ E0425

    static TYPED: [u8; size_of::<__DunlinKey>()] = []; //~ E0425

    static UNPINNED: u8 = __DUNLIN_PLAIN.with(|value| *value); //~ E0425
}

fn main() {}
