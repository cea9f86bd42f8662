//! Reads a `postgres://` URL as libpq does.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::tls::{SslMode, TlsSettings};
use crate::{Error, Result};

/// The parameters that the library leaves to its caller, each with the variable that stands in for it.
const TLS_PARAMETERS: [(&str, &str); 4] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Takes a parameter out of the URL.
fn take(url: &mut String, name: &str) -> Option<String> {
    let (start, query) = url.split_once('?')?;
    let value_of = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    let value = query.split('&').find_map(value_of)?;
    let others: Vec<_> = query.split('&').filter(|pair| value_of(pair).is_none()).collect();
    *url = format!("{start}?{}", others.join("&"));
    Some(percent_decode_str(&value).decode_utf8_lossy().into_owned())
}

pub fn has_password(url: &str) -> bool {
    let mut url = url.to_owned();
    for (name, _) in TLS_PARAMETERS {
        take(&mut url, name);
    }
    url.parse::<Config>()
        .is_ok_and(|config| config.get_password().is_some())
}

/// The URL with only the hosts and the database's name.
pub(crate) fn without_password(url: &str) -> String {
    let rest = url
        .rsplit_once('@')
        .or(url.split_once("://"))
        .map_or("", |(_, rest)| rest);
    format!("postgres://{}", rest.split('?').next().unwrap_or_default())
}

pub(super) fn parse(url: &str) -> Result<(Config, TlsSettings)> {
    let mut url = url.to_owned();
    let [mode, root, certificate, key] =
        TLS_PARAMETERS.map(|(name, variable)| take(&mut url, name).or_else(|| std::env::var(variable).ok()));
    let mut config: Config = url.parse()?;
    if let Some(password) = std::env::var_os("PGPASSWORD").filter(|_| config.get_password().is_none()) {
        config.password(password.as_encoded_bytes());
    }
    let mode = match mode {
        Some(name) => SslMode::named(&name).map_err(Error::Refused)?,
        // libpq would be content with no encryption, which cannot be what naming an authority was for.
        None if root.is_some() => SslMode::VerifyFull,
        None => SslMode::Prefer,
    };
    let or_usual = |given: Option<String>, name: &str| {
        let usual = || Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|file| file.exists());
        given.map(PathBuf::from).or_else(usual)
    };
    let tls = TlsSettings {
        mode,
        root: or_usual(root, "root.crt"),
        certificate: or_usual(certificate, "postgresql.crt"),
        key: or_usual(key, "postgresql.key"),
    };
    Ok((config, tls))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_shown() {
        for url in [
            "postgres://m:secret@db/muster",
            "postgresql://db/muster?user=m&password=secret",
            "postgres://m:se?cr@et@db/muster",
        ] {
            assert_eq!(without_password(url), "postgres://db/muster");
        }
    }
}
