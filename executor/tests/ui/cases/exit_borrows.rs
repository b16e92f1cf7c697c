#[dunlin::coroutine]
async fn length(text: &str) -> usize {
    text.len()
}

#[dunlin::coroutine]
async fn a_local() -> usize {
    let text = String::new();
    dunlin::side_exit!(length(&text)) //~ E0597
}

#[dunlin::coroutine(elide)]
async fn an_argument(text: String) -> usize {
    dunlin::side_exit!(length(&text)) //~ E0597
}

struct Text(String);

impl Text {
    #[dunlin::coroutine]
    async fn the_receiver(self) -> usize { //~ E0716
        dunlin::side_exit!(length(&self.0))
    }

    #[dunlin::coroutine(elide)]
    async fn the_elided_receiver(self) -> usize { //~ E0716
        dunlin::side_exit!(length(&self.0))
    }
}

fn main() {}
