//! Bounds how much of the server one user can have at once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Something of which each user may hold so much at once.
pub(crate) struct UserQuota {
    most: u32,
    held: Mutex<HashMap<u32, Arc<Semaphore>>>,
}

impl UserQuota {
    pub(crate) fn of(most: u32) -> Self {
        Self {
            most,
            held: Mutex::default(),
        }
    }

    pub(crate) async fn take(&self, uid: u32, amount: u32) -> Option<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(self.most as usize));
        let semaphore = self.held.lock().entry(uid).or_insert_with(new).clone();
        semaphore.acquire_many_owned(amount.min(self.most)).await.ok()
    }
}
