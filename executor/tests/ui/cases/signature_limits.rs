struct Table<K>(K);

impl<K: Send> Table<K> {
    #[dunlin::coroutine]
    async fn insert(_entry: (K, impl Send)) {} //~ E0309

    #[dunlin::coroutine]
    async fn update(_times: u8, _entry: (K, impl Send)) //~ E0309
    where
        K: Clone,
    {
    }
}

fn main() {}
