//! The portal's cookies.

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};

#[derive(Clone, Copy)]
pub(super) struct Cookie {
    /// Over TLS it has a prefix, with which a browser lets no other host or path set one of the same name.
    name: &'static str,
}

pub(super) const SESSION: Cookie = Cookie { name: "muster-session" };
pub(super) const APPS: Cookie = Cookie { name: "muster-apps" };
pub(super) const SIGNING_IN: Cookie = Cookie { name: "muster-oidc" };
const PREFIX: &str = "__Host-";

fn pairs(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).map(str::trim)
}

fn is_portals(pair: &str) -> bool {
    pair.trim_start().trim_start_matches(PREFIX).starts_with("muster-")
}

impl Cookie {
    fn whole_name(self, is_secure: bool) -> String {
        format!("{}{}", if is_secure { PREFIX } else { "" }, self.name)
    }

    /// None if there are several, since all but one would have been planted.
    pub(super) fn read(self, headers: &HeaderMap, is_secure: bool) -> Option<&str> {
        let start = self.whole_name(is_secure) + "=";
        let mut values = pairs(headers).filter_map(|pair| pair.strip_prefix(&start));
        values.next().filter(|_| values.next().is_none())
    }

    pub(super) fn set(self, value: &str, seconds: u32, is_secure: bool) -> (HeaderName, String) {
        let (name, secure) = (self.whole_name(is_secure), if is_secure { "; Secure" } else { "" });
        (
            SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
        )
    }
}

/// A browser sends a host's cookies to all its ports, and a worker or an app is not to see the portal's.
pub(super) fn remove_from_request(headers: &mut HeaderMap) {
    let others = Vec::from_iter(pairs(headers).filter(|pair| !is_portals(pair))).join("; ");
    headers.remove(COOKIE);
    if let Ok(line) = others.as_str().try_into()
        && !others.is_empty()
    {
        headers.insert(COOKIE, line);
    }
}

/// Nor is it to replace them.
pub(super) fn remove_from_response(headers: &mut HeaderMap) {
    let all = Vec::from_iter(headers.get_all(SET_COOKIE).iter().cloned());
    headers.remove(SET_COOKIE);
    for line in all {
        if line.to_str().is_ok_and(|line| !is_portals(line)) {
            headers.append(SET_COOKIE, line);
        }
    }
}
