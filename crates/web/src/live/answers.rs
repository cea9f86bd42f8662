//! Works out each answer once, however many pages ask for it between two changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::Status;
use crate::reply::blocking;

/// An answer has jobs' run times in it, so it ages even if nothing changes.
const LASTS: Duration = Duration::from_millis(500);
const MOST_KEPT: usize = 200;
const THREADS: usize = 2;

pub(super) struct Answers {
    kept: Mutex<HashMap<String, (Status, Instant, Bytes)>>,
    threads: Semaphore,
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            kept: Mutex::default(),
            threads: Semaphore::new(THREADS),
        }
    }
}

impl Answers {
    /// The JSON of an answer. One with no `question` is for one viewer alone, and is not kept.
    pub(super) async fn get(
        &self,
        question: Option<String>,
        status: Status,
        work: impl FnOnce() -> Result<Value> + Send + 'static,
    ) -> Result<Bytes> {
        let _turn = self.threads.acquire().await?;
        if let Some(question) = &question
            && let Some((made_for, made, json)) = self.kept.lock().get(question)
            && *made_for == status
            && made.elapsed() < LASTS
        {
            return Ok(json.clone());
        }
        let json = Bytes::from(blocking(|| Ok(serde_json::to_vec(&work()?)?)).await?);
        let mut kept = self.kept.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.extend(question.map(|question| (question, (status, Instant::now(), json.clone()))));
        Ok(json)
    }
}
