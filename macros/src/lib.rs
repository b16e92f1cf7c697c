//! The attribute macros of dunlin. Use them through that crate.

mod coroutine;
mod entry;
mod options;

use proc_macro::TokenStream;

/// Gives an `async fn` a frame of its own on the heap.
///
/// The function becomes a *ramp*, which stores its arguments in a pooled frame and returns a
/// `Frame`, a future that is one pointer wide. The body runs from the first poll on, and means what
/// it would in a plain `async fn`. Coroutines may recurse to any depth, and may be methods of a
/// `dyn Trait`. The body may use `guard!`, `side_exit!` and `tls::address!`.
///
/// | Option | Effect |
/// |---|---|
/// | `align = N` | The frame is aligned to at least `N`, a power of two. |
/// | `allocator = STATIC` | The frame comes from this `frame::FrameAllocator`. |
/// | `elide` | The frame lies inside the caller's. The ramp returns an `impl Future`. |
/// | `?Send` | The body need not be `Send`. The ramp returns a `LocalFrame`. |
/// | `crate = path` | Where dunlin is, if it is no direct dependency. |
///
/// ```
/// # use futures_util::FutureExt;
/// #[dunlin::coroutine]
/// async fn depth(n: u32) -> u32 {
///     if n == 0 { 0 } else { 1 + depth(n - 1).await }
/// }
///
/// assert_eq!(depth(1_000_000).now_or_never(), Some(1_000_000));
/// ```
#[proc_macro_attribute]
pub fn coroutine(options: TokenStream, item: TokenStream) -> TokenStream {
    or_unchanged(coroutine::expand(options.into(), item.clone().into()), item)
}

/// Runs an `async fn` on a new runtime, and returns its result.
///
/// `worker_threads = N` sets the number of workers. `crate = path` says where dunlin is, if it is no
/// direct dependency.
///
/// ```
/// #[dunlin::main(worker_threads = 2)]
/// async fn main() {
///     assert_eq!(dunlin::spawn(async { 6 * 7 }).await.unwrap(), 42);
/// }
/// ```
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = entry::expand(entry::Kind::Main, options.into(), item.clone().into());
    or_unchanged(expanded, item)
}

/// Makes an `async fn` a test, with a runtime of its own. It has the options of `#[dunlin::main]`.
///
/// ```
/// #[dunlin::test(worker_threads = 2)]
/// async fn a_task_gives_its_result() {
///     assert_eq!(dunlin::spawn(async { 6 * 7 }).await.unwrap(), 42);
/// }
/// ```
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = entry::expand(entry::Kind::Test, options.into(), item.clone().into());
    or_unchanged(expanded, item)
}

/// After an error the item is still emitted, so that editors and its callers keep working.
fn or_unchanged(expanded: syn::Result<proc_macro2::TokenStream>, item: TokenStream) -> TokenStream {
    match expanded {
        Ok(tokens) => tokens.into(),
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
