//! A request that comes again with the same `Idempotency-Key` is not carried out again, and gets the first answer.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::response::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::reply::{field, refuse};

const MOST_KEPT: usize = 100;
const MOST_KEY_BYTES: usize = 100;

type Answer = Shared<BoxFuture<'static, Option<(Parts, Bytes)>>>;

#[derive(Default)]
pub(super) struct Answers(Mutex<VecDeque<(String, Answer)>>);

impl Answers {
    fn find_or_start(&self, key: String, request: Request, next: Next) -> Answer {
        let mut kept = self.0.lock();
        if let Some((_, answer)) = kept.iter().find(|(known, _)| *known == key) {
            return answer.clone();
        }
        // In a task of its own, it comes to its end even if the client goes.
        let work = tokio::spawn(async move {
            let (head, body) = next.run(request).await.into_parts();
            Some((head, axum::body::to_bytes(body, usize::MAX).await.ok()?))
        });
        let answer = work.map(|outcome| outcome.ok().flatten()).boxed().shared();
        kept.truncate(MOST_KEPT);
        kept.push_front((key, answer.clone()));
        answer
    }
}

pub(super) async fn at_most_once(State(answers): State<Arc<Answers>>, request: Request, next: Next) -> Response {
    let key = field(request.headers(), "idempotency-key").filter(|_| request.method() == Method::POST);
    let key = match key {
        None => return next.run(request).await,
        Some(key) if key.len() > MOST_KEY_BYTES => {
            return refuse(StatusCode::BAD_REQUEST, "an Idempotency-Key may have at most 100 bytes");
        }
        Some(key) => format!("{key} {}", request.uri().path()),
    };
    match answers.find_or_start(key, request, next).await {
        Some((head, body)) => Response::from_parts(head, Body::from(body)),
        None => refuse(StatusCode::INTERNAL_SERVER_ERROR, "the request met an internal error"),
    }
}
