//! Serves one person's apps on this host. The secret in each app's path keeps other users out.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Request;
use tokio::net::TcpListener;

use super::Apps;
use crate::reply;

pub(crate) async fn bind(port: Option<u16>) -> Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
    listener.context("cannot have that port; choose another, or none")
}

pub(crate) async fn serve(listener: TcpListener, apps: Arc<Apps>) -> Result<()> {
    let proxy = async move |request: Request| match reply::is_from_loopback(request.headers(), true) {
        true => apps.proxy(request).await,
        false => reply::refuse_other_site(),
    };
    Ok(axum::serve(listener, Router::new().fallback(proxy)).await?)
}
