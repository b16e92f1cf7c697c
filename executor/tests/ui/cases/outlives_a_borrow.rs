#[dunlin::coroutine]
async fn length(_: &str, text: Option<&str>) -> usize {
    text.map_or(0, str::len)
}

#[dunlin::coroutine]
async fn hold<T: Send>(_: T, _: impl Send) {}

fn main() {
    let (a, b, c);
    {
        let texts = (String::new(), String::new(), String::new());
        a = length("", Some(&texts.0)); //~ E0597
        b = hold(&texts.1, ());
        c = hold((), &texts.2);
    }
    drop((a, b, c));
}

fn dropped_after_its_borrow() {
    let _frame;
    let text = String::new();
    _frame = hold(&text, ()); //~ E0597
}
