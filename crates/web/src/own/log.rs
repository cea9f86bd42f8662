//! Parts of a job's log, or of any other text file.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muster_tools::advice::{log, logs};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Own;
use crate::reply::blocking;

const MOST_BYTES: u64 = 256 << 10;
/// A file on a network file system gives no notice of a change, so it is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Part {
    /// The byte at which to start. By default it is near the end.
    from: Option<u64>,
    errors: bool,
    /// Without colours and other control codes.
    plain: bool,
    /// Answers only once the file has changed, or after a while.
    wait: bool,
}

fn size_of(path: &Path) -> u64 {
    let file = path.metadata().ok().filter(|file| file.is_file());
    file.map_or(0, |file| file.len())
}

/// How many of the bytes end in neither half a character nor, where those are taken out, half a colour code.
fn whole_length(bytes: &[u8], is_plain: bool) -> usize {
    let last = bytes.utf8_chunks().last().map(|chunk| chunk.invalid());
    let unfinished = last.filter(|end| str::from_utf8(end).is_err_and(|error| error.error_len().is_none()));
    let length = bytes.len() - unfinished.map_or(0, <[u8]>::len);
    let is_within_code = |byte: &&u8| byte.is_ascii_digit() || b"[;".contains(byte);
    let digits = bytes[..length].iter().rev().take(20).take_while(is_within_code).count();
    match (length - digits).checked_sub(1) {
        Some(start) if is_plain && bytes[start] == 0x1b => start,
        _ => length,
    }
}

pub(super) fn read(path: &Path, from: Option<u64>, is_plain: bool) -> Result<Value> {
    let size = size_of(path);
    let from = from.filter(|&from| from <= size);
    let from = from.unwrap_or(size.saturating_sub(MOST_BYTES));
    let mut bytes = Vec::new();
    let mut read = || -> io::Result<()> {
        if let Some(mut file) = logs::open(path)? {
            file.seek(SeekFrom::Start(from))?;
            file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(())
    };
    if from < size {
        read().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let size = size.max(from + bytes.len() as u64);
    bytes.truncate(whole_length(&bytes, is_plain));
    let text = match is_plain {
        true => log::as_text(&bytes),
        false => String::from_utf8_lossy(&bytes).into_owned(),
    };
    Ok(json!({ "from": from, "to": from + bytes.len() as u64, "size": size, "text": text }))
}

impl Own {
    /// Also returns which attempt writes it.
    fn log_file(&self, id: &str, of_errors: bool) -> Result<(PathBuf, u32)> {
        let (_, job) = self.find(id)?;
        // Another user could name a file of this one's as their job's log.
        self.scheduler().script(&job)?;
        let files = logs::log_files(&job);
        let path = if of_errors { files.last() } else { files.first() };
        Ok((path.context("it has no log")?.clone(), job.attempt))
    }

    pub(super) async fn log(self: Arc<Self>, id: String, part: Part) -> Result<Value> {
        let find = move || self.log_file(&id, part.errors);
        if part.wait {
            let (path, _) = blocking(find.clone()).await?;
            let path = Arc::new(path);
            let size = async || {
                let path = path.clone();
                blocking(move || Ok(size_of(&path))).await
            };
            let (began, first_size) = (Instant::now(), size().await?);
            let is_read = part.from == Some(first_size);
            // One pause is always taken. A file that ends in half a character never counts as read, and its page would spin.
            while began.elapsed() < LOOK_EVERY
                || (is_read && began.elapsed() < LONGEST_WAIT && size().await? == first_size)
            {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        blocking(move || {
            let (path, attempt) = find()?;
            let mut answer = read(&path, part.from, part.plain)?;
            answer["attempt"] = attempt.into();
            Ok(answer)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::whole_length;

    #[test]
    fn a_part_ends_before_half_a_character_or_colour() {
        assert_eq!(whole_length(&"a€".as_bytes()[..3], false), 1);
        assert_eq!(whole_length(b"a\x1b[1;3", true), 1);
        assert_eq!(whole_length(b"a\x1b[1;3", false), 6);
        assert_eq!(whole_length(b"a\x1b[1;31m12", true), 10);
        assert_eq!(whole_length(b"12", true), 2);
    }
}
