//! The `[portal]` table of `muster.toml`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortalConfig {
    /// What people type into their browsers.
    pub url: Origin,
    /// Where apps are opened. A browser keeps pages apart only by their origins, so it is not the portal's own.
    pub app_url: Option<Origin>,
    pub listen: Option<String>,
    pub app_listen: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// The user that the portal's process runs as.
    pub user: Option<String>,
    pub session_seconds: Option<u32>,
    pub oidc: Option<OidcConfig>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcConfig {
    pub issuer: String,
    pub client_id: String,
    /// A file, since every user may read the configuration.
    pub client_secret_file: Option<PathBuf>,
    pub user_claim: Option<String>,
    /// What the claim must end in, and what is taken off it to leave the user's name.
    pub user_suffix: Option<String>,
}

/// A scheme, a host and a port, written as a browser writes them in an `Origin` header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Origin {
    pub is_secure: bool,
    pub host: String,
    pub port: u16,
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not an address such as \"https://portal.example.org\", with no path");
        let lower = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let (is_secure, rest) = match lower.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => return Err(wrong()),
        };
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| wrong())?),
            None => (rest, usual_port(is_secure)),
        };
        if host.is_empty() || port == 0 || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-.[]:".contains(c)) {
            return Err(wrong());
        }
        Ok(Self {
            is_secure,
            host: host.into(),
            port,
        })
    }
}

fn usual_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

impl Origin {
    /// As in a `Host` header.
    pub fn authority(&self) -> String {
        if self.port == usual_port(self.is_secure) {
            self.host.clone()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    pub fn is_loopback(&self) -> bool {
        ["localhost", "127.0.0.1", "[::1]"].contains(&self.host.as_str())
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

impl From<Origin> for String {
    fn from(origin: Origin) -> Self {
        origin.to_string()
    }
}

impl PortalConfig {
    pub fn app_url(&self) -> Origin {
        let port = match self.url.port {
            443 => 8443,
            port => port.wrapping_add(1),
        };
        self.app_url.clone().unwrap_or(Origin {
            port,
            ..self.url.clone()
        })
    }

    /// Where the portal listens, and where it does for apps.
    pub fn addresses(&self) -> [String; 2] {
        let address = |given: &Option<String>, url: &Origin, behind_proxy: u16| match given {
            Some(address) => address.clone(),
            None if self.tls_cert.is_some() => format!("0.0.0.0:{}", url.port),
            None if url.is_secure => format!("127.0.0.1:{behind_proxy}"),
            None => format!("127.0.0.1:{}", url.port),
        };
        [
            address(&self.listen, &self.url, 7820),
            address(&self.app_listen, &self.app_url(), 7821),
        ]
    }

    pub fn session_seconds(&self) -> u32 {
        self.session_seconds.unwrap_or(12 * 3600)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let app_url = self.app_url();
        let [listen, app_listen] = self.addresses();
        let faults = [
            (
                [&self.url, &app_url]
                    .iter()
                    .any(|url| !url.is_secure && !url.is_loopback()),
                "portal.url and portal.app_url must start with https://, or anyone on the way could take a session",
            ),
            (
                app_url.is_secure != self.url.is_secure,
                "portal.url and portal.app_url must both start with https://",
            ),
            (
                app_url == self.url,
                "portal.app_url needs a host or a port of its own, or an app's pages could act in the portal",
            ),
            (
                listen == app_listen,
                "portal.app_listen must differ from the address at which the portal itself listens",
            ),
            (
                self.tls_cert.is_some() != self.tls_key.is_some(),
                "portal.tls_cert and portal.tls_key go together",
            ),
            (
                self.tls_cert.is_some() && !(self.url.is_secure && app_url.is_secure),
                "with portal.tls_cert, portal.url and portal.app_url must start with https://",
            ),
            (
                self.session_seconds == Some(0),
                "portal.session_seconds must be 1 or more",
            ),
        ];
        match faults.into_iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, why)) => Err(why.into()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn addresses_follow_from_the_url() {
        let portal = |lines: &str| Config::parse(&format!("[portal]\n{lines}")).map(|config| config.portal.unwrap());
        let direct = portal("url = 'HTTPS://Hpc.example.org:443/'\ntls_cert = '/c'\ntls_key = '/k'").unwrap();
        assert_eq!(direct.url.to_string(), "https://hpc.example.org");
        assert_eq!(direct.app_url().to_string(), "https://hpc.example.org:8443");
        assert_eq!(direct.addresses(), ["0.0.0.0:443", "0.0.0.0:8443"]);
        let proxied = portal("url = 'https://a.example.org'\napp_url = 'https://b.example.org'").unwrap();
        assert_eq!(proxied.addresses(), ["127.0.0.1:7820", "127.0.0.1:7821"]);
        for (lines, cause) in [
            ("url = 'http://hpc.example.org'", "must start with https://"),
            ("url = 'https://hpc.example.org/portal'", "with no path"),
            ("url = 'https://a'\napp_url = 'https://A:443'", "of its own"),
            ("url = 'https://a'\ntls_cert = '/c'", "go together"),
        ] {
            assert!(portal(lines).unwrap_err().to_string().contains(cause), "{lines}");
        }
    }
}
