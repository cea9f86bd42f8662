//! Runs asynchronous code from a command that is otherwise synchronous.

use anyhow::Result;

/// Runs a future on this thread, and does not wait for other threads that it leaves blocked.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}
