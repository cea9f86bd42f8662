//! What the front's routes share.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::Response;
use muster_model::PortalConfig;
use tokio_util::io::InspectWriter;

use super::cookies::{self, Cookie};
use super::oidc::Provider;
use super::sessions::{Key, Session, Sessions};
use super::workers::Workers;
use crate::live::Live;

pub(super) struct Portal {
    pub config: PortalConfig,
    pub provider: Option<Provider>,
    pub live: Arc<Live>,
    pub sessions: Sessions,
    pub workers: Arc<Workers>,
}

impl Portal {
    pub(super) fn session(&self, cookie: Cookie, kind: Key, headers: &HeaderMap) -> Option<Arc<Session>> {
        self.sessions
            .find(kind, cookie.read(headers, self.config.url.is_secure)?)
    }

    /// Has the session's worker answer.
    pub(super) async fn forward(&self, session: &Session, mut request: Request) -> Result<Response> {
        const FAILED: &str = "your process on the portal's host did not answer; check that you can log in there";
        let connection = self.workers.connect(session.uid).context(FAILED)?;
        session.adopt(&connection);
        connection.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(connection.try_clone()?)?;
        // The closure is there only to keep the handle by which the session can end the stream.
        let stream = InspectWriter::new(stream, move |_: &[u8]| _ = &connection);
        cookies::remove_from_request(request.headers_mut());
        let mut response = muster_http::forward(request, stream).await.context(FAILED)?;
        cookies::remove_from_response(response.headers_mut());
        Ok(response)
    }
}
