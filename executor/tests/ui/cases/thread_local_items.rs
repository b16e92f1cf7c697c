// Code that could set a key's flag would make the key read a value that does not exist yet.
dunlin::thread_local! {
    static LAZY: &'static u8 = {
        __DUNLIN_FLAG.set(true);
        LAZY.with(|unmade| *unmade)
    };

    static CONSTANT: fn() = const { || __DUNLIN_FLAG.set(true) };

    static TYPED: [u8; size_of::<__DunlinKey>()] = [];

    static UNPINNED: u8 = __DUNLIN_PLAIN.with(|value| *value);
}

fn main() {}
