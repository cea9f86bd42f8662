//! The user's files. Nothing here decides who may see one: the kernel does, since this process is the user's.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use axum::body::Body;
use axum::extract::Query;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use muster_tools::advice::logs;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::log;
use crate::reply::{answer, blocking, respond};

const MOST_ENTRIES: usize = 5000;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Target {
    path: String,
    /// The byte at which a text starts.
    from: u64,
    /// An upload may take the place of a file.
    replace: bool,
    /// Only the entries whose names have this in them.
    text: String,
}

pub(super) fn routes() -> Router {
    let text = |target: Target| {
        let path = locate(&target.path)?;
        open(&path)?;
        log::read(&path, Some(target.from), true)
    };
    Router::new()
        .route("/files", get(|Query(target)| answer(move || list(&target))))
        .route("/files/text", get(move |Query(target)| answer(move || text(target))))
        .route(
            "/files/folder",
            post(|Query(target)| answer(move || make_folder(&target))),
        )
        .route(
            "/files/content",
            get(async |Query(target)| respond(download(target).await))
                .put(async |Query(target), body| respond(upload(target, body).await.map(Json))),
        )
}

/// A path that is not absolute starts at the user's home.
pub(super) fn locate(path: &str) -> Result<PathBuf> {
    let home = std::env::home_dir().context("you have no home directory")?;
    let path = if path == "~" { "" } else { path.trim_start_matches("~/") };
    Ok(home.join(path).components().collect())
}

fn list(target: &Target) -> Result<Value> {
    let folder = locate(&target.path)?;
    let cannot = || format!("cannot read {}", folder.display());
    let about = folder.metadata().with_context(cannot)?;
    if !about.is_dir() {
        return Ok(json!({ "path": folder, "is_folder": false, "size": about.len(), "modified": about.mtime() }));
    }
    let text = target.text.to_lowercase();
    let all = fs::read_dir(&folder).with_context(cannot)?.flatten();
    let mut names = Vec::from_iter(all.map(|entry| entry.file_name()));
    names.retain(|name| name.to_string_lossy().to_lowercase().contains(&text));
    names.sort();
    // A name that is not UTF-8 has no address, and is counted among those left out.
    let shown = names.iter().filter_map(|name| name.to_str()).take(MOST_ENTRIES);
    let entries = Vec::from_iter(shown.map(|name| {
        let about = folder.join(name).metadata().ok();
        json!({
            "name": name,
            "is_folder": about.as_ref().is_some_and(fs::Metadata::is_dir),
            "size": about.as_ref().map(fs::Metadata::len),
            "modified": about.as_ref().map(MetadataExt::mtime),
        })
    }));
    Ok(json!({ "path": folder, "is_folder": true, "left_out": names.len() - entries.len(), "entries": entries }))
}

fn make_folder(target: &Target) -> Result<Value> {
    let path = locate(&target.path)?;
    fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
    Ok(json!({ "path": path }))
}

fn open(path: &Path) -> Result<fs::File> {
    let file = logs::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    file.with_context(|| format!("{} is no plain file", path.display()))
}

/// A file is never given as something that a browser would run.
async fn download(target: Target) -> Result<Response> {
    let path = locate(&target.path)?;
    let name = muster_host::os::base_name(&path);
    let kind = match name.rsplit('.').next().map(str::to_ascii_lowercase).as_deref() {
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("gif") => "image/gif",
        _ => "application/octet-stream",
    };
    let file = tokio::fs::File::from_std(blocking(move || open(&path)).await?);
    let size = file.metadata().await?.len();
    let headers = [
        (CONTENT_TYPE, kind.to_owned()),
        (CONTENT_LENGTH, size.to_string()),
        (
            CONTENT_DISPOSITION,
            format!(
                "attachment; filename*=UTF-8''{}",
                utf8_percent_encode(&name, NON_ALPHANUMERIC)
            ),
        ),
    ];
    let content = ReaderStream::with_capacity(file.take(size), CHUNK_BYTES);
    Ok((headers, Body::from_stream(content)).into_response())
}

/// The file appears whole or not at all.
async fn upload(target: Target, body: Body) -> Result<Value> {
    let path = locate(&target.path)?;
    let cannot = format!("cannot write {}", path.display());
    let place = path.clone();
    let draft = blocking(move || draft_for(&place, target.replace))
        .await
        .context(cannot.clone())?;
    let mut file = tokio::fs::File::from_std(draft.as_file().try_clone()?);
    let mut content = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let size = tokio::io::copy_buf(&mut content, &mut file)
        .await
        .context(cannot.clone())?;
    file.sync_all().await.context(cannot.clone())?;
    let publish = move || {
        match target.replace {
            true => draft.persist(&path),
            false => draft.persist_noclobber(&path),
        }?;
        Ok(json!({ "path": path, "size": size }))
    };
    blocking(publish).await.context(cannot)
}

fn draft_for(path: &Path, replaces: bool) -> Result<tempfile::NamedTempFile> {
    let permissions = match path.metadata() {
        Ok(_) if !replaces => bail!("it exists already"),
        Ok(old) => {
            ensure!(old.is_file(), "it is no plain file");
            // A rename alone would replace a file that its owner has made read-only.
            fs::OpenOptions::new().append(true).open(path)?;
            old.permissions()
        }
        Err(_) => fs::Permissions::from_mode(0o666),
    };
    let folder = path.parent().context("name a file")?;
    let mut builder = tempfile::Builder::new();
    Ok(builder
        .prefix(".upload-")
        .permissions(permissions)
        .tempfile_in(folder)?)
}
