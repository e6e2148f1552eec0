//! The runtime of the proxies and the HTTP client. It has threads of its own, so that both work in
//! blocking tests and in async tests alike.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime starts")
});

/// Blocks until `future` is done. Unlike `Runtime::block_on`, this also works in an async test.
pub fn wait_for<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await) });
    receiver.recv().expect("the future does not panic")
}
