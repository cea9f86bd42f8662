//! `muster web`: the page, for the one person who runs it. It is a client like any other, with their rights.

use std::sync::Arc;

use anyhow::Result;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use muster_client::{Client, block_on, console};
use muster_host::os;
use muster_proto::client::{Endpoint, Ticket};
use muster_proto::frame;
use serde_json::json;

use crate::apps::loopback;
use crate::live::{Live, Viewer};
use crate::own::Own;
use crate::{assets, reply};

#[derive(clap::Args)]
pub struct Arguments {
    /// On 127.0.0.1; apps are opened on the next one [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let cluster = Client::find()?;
        cluster.about()?;
        let secret = format!("/{}/", muster_host::secret()?);
        block_on(async {
            let listener = loopback::bind(self.port).await?;
            let port = listener.local_addr()?.port();
            let for_apps = match loopback::bind(port.checked_add(1)).await {
                Ok(listener) => listener,
                Err(_) => loopback::bind(None).await?,
            };
            let app_port = for_apps.local_addr()?.port();

            let own = Own::new(cluster.clone());
            let live = Live::start(json!({ "app_port": app_port }), move |request| {
                Ok(cluster
                    .open::<()>(Endpoint::Server, &frame::encode(&request)?)?
                    .into_socket())
            });
            let api = own.routes().merge(live.routes());
            let pages = assets::routes(&secret)
                .nest(&format!("{secret}api"), api)
                .layer(Extension(Arc::new(Viewer::new(None))))
                .layer(middleware::from_fn_with_state(secret.clone(), guard));

            console::print(format!("http://127.0.0.1:{port}{secret}\n"))?;
            console::inform(format_args!(
                "open that address, and keep it to yourself: whoever has it can act as you. Ctrl-C ends this\n\
                 From another machine, first run: ssh -L {port}:127.0.0.1:{port} -L {app_port}:127.0.0.1:{app_port} {}",
                os::host_name()?
            ));
            tokio::spawn(loopback::serve(for_apps, own.apps.clone()));
            Ok(axum::serve(listener, pages).await?)
        })
    }
}

/// The secret keeps out other users of this host. The rest keeps out other sites, even one that has learnt it.
async fn guard(State(secret): State<String>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let shown = Ticket(path.get(..secret.len()).unwrap_or_default().into());
    let mut response = if !reply::is_from_loopback(request.headers(), path == secret) {
        reply::refuse_other_site()
    } else if !Ticket(secret.into()).admits(&shown) {
        reply::refuse(StatusCode::FORBIDDEN, "use the whole address that `muster web` printed")
    } else {
        next.run(request).await
    };
    reply::protect(&mut response, "'none'");
    response
}
