//! Long work that is done neither by the engine nor by the thread that serves every connection.

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;

#[derive(Clone)]
pub(crate) struct Aside(Arc<Semaphore>);

impl Default for Aside {
    /// However many clients ask, one processor is left for the rest of the server.
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, |cpus| (cpus.get() - 1).clamp(1, 8));
        Self(Semaphore::new(threads).into())
    }
}

impl Aside {
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let turn = self.0.clone().acquire_owned().await;
        Ok(tokio::task::spawn_blocking(move || (work(), turn).0).await?)
    }
}
