struct Table<K>(K);

impl<K: Send> Table<K> {
    #[dunlin::coroutine]
    async fn insert(_entry: (K, impl Send)) {}
}

fn main() {}
