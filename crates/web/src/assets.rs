//! The page's files, which are part of the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "style.css" "main.js"
    "lib/actions.js" "lib/address.js" "lib/api.js" "lib/cells.js" "lib/chart.js" "lib/dom.js" "lib/editor.js"
    "lib/format.js" "lib/live.js" "lib/parts.js" "lib/table.js" "lib/text-view.js" "lib/tooltip.js"
    "screens/accounts.js" "screens/admin.js" "screens/apps.js" "screens/cluster.js" "screens/files.js" "screens/job.js"
    "screens/job-actions.js" "screens/jobs.js" "screens/new.js" "screens/node.js" "screens/reservations.js"
    "screens/sessions.js" "screens/tasks.js" "screens/timeline.js" "screens/usage.js"
);

/// `base` ends in a slash.
pub(crate) fn routes(base: &str) -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        router.route(
            &format!("{base}{path}"),
            get(async move || ([(CONTENT_TYPE, kind)], text)),
        )
    })
}
