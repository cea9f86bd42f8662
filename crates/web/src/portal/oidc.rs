//! Signing in by OpenID Connect: the authorization code flow, with PKCE.
//!
//! A sign-in's state, nonce and code verifier all follow from one secret in the browser's cookie, so the portal keeps
//! nothing for someone who has yet to sign in.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use muster_model::{OidcConfig, Origin};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const PATIENCE: Duration = Duration::from_secs(15);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Provider {
    config: OidcConfig,
    client_secret: Option<String>,
    redirect_uri: String,
    agent: ureq::Agent,
}

/// It is read for each sign-in, so the portal starts without its provider, and follows a change of keys.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
}

#[derive(Deserialize)]
pub(super) struct Callback {
    code: Option<String>,
    state: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn read<T: DeserializeOwned>(address: &str, sent: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<T> {
    let mut response = sent.with_context(|| format!("cannot reach {address}"))?;
    let (status, text) = (response.status(), response.body_mut().read_to_string()?);
    let start = String::from_iter(text.chars().take(200));
    ensure!(status.is_success(), "{address} answered {status}: {start}");
    serde_json::from_str(&text).with_context(|| format!("cannot read the answer of {address}"))
}

impl Provider {
    pub(super) fn new(config: OidcConfig, portal: &Origin) -> Result<Self> {
        let origin = Vec::from_iter(config.issuer.split('/').take(3)).join("/");
        let is_safe = Origin::try_from(origin).is_ok_and(|origin| origin.is_secure || origin.is_loopback());
        ensure!(is_safe, "portal.oidc.issuer must start with https://");
        let read_secret = |path: &std::path::PathBuf| {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
        };
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = Vec::from_iter(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
        #[allow(deprecated, reason = "ring is the one provider that the program has")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .root_certs(RootCerts::new_with_certs(&roots));
        let agent = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(PATIENCE))
            .http_status_as_error(false);
        Ok(Self {
            client_secret: config.client_secret_file.as_ref().map(read_secret).transpose()?,
            redirect_uri: format!("{portal}/oidc/callback"),
            agent: agent.build().into(),
            config,
        })
    }

    fn get<T: DeserializeOwned>(&self, address: &str) -> Result<T> {
        read(address, self.agent.get(address).call())
    }

    fn discover(&self) -> Result<Discovery> {
        let issuer = self.config.issuer.trim_end_matches('/');
        let found: Discovery = self.get(&format!("{issuer}/.well-known/openid-configuration"))?;
        ensure!(
            found.issuer.trim_end_matches('/') == issuer,
            "the provider calls itself {}; set portal.oidc.issuer to that",
            found.issuer
        );
        Ok(found)
    }

    fn claim(&self) -> &str {
        self.config.user_claim.as_deref().unwrap_or("preferred_username")
    }

    pub(super) fn sign_in_address(&self, secret: &str) -> Result<String> {
        let endpoint = self.discover()?.authorization_endpoint;
        let scope = if self.claim() == "email" {
            "openid email"
        } else {
            "openid profile"
        };
        let query = [
            ("response_type", "code"),
            ("client_id", &self.config.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("scope", scope),
            ("state", &digest(&format!("state {secret}"))),
            ("nonce", &digest(&format!("nonce {secret}"))),
            ("code_challenge", &digest(secret)),
            ("code_challenge_method", "S256"),
        ]
        .map(|(name, value)| format!("{name}={}", encoded(value)));
        let joint = if endpoint.contains('?') { '&' } else { '?' };
        Ok(format!("{endpoint}{joint}{}", query.join("&")))
    }

    /// The name on the cluster of whoever has come back from the provider.
    pub(super) fn user_name(&self, callback: &Callback, secret: &str) -> Result<String> {
        ensure!(
            callback.state == Some(digest(&format!("state {secret}"))),
            "that sign-in was not begun in this browser; try again"
        );
        let Some(code) = &callback.code else {
            let why = callback.error_description.as_ref().or(callback.error.as_ref());
            bail!(
                "the provider refused: {}",
                why.map_or("it gave no reason", String::as_str)
            );
        };
        let provider = self.discover()?;
        let tokens = self.exchange(&provider, code, secret)?;
        let mut claims = self.verify(&provider, &tokens.id_token)?;
        ensure!(
            claims["nonce"] == digest(&format!("nonce {secret}")),
            "the provider's token is for another sign-in"
        );
        if let Some(address) = provider.userinfo_endpoint.filter(|_| claims[self.claim()].is_null()) {
            let request = self
                .agent
                .get(&address)
                .header("authorization", format!("Bearer {}", tokens.access_token));
            let more: Value = read(&address, request.call())?;
            ensure!(more["sub"] == claims["sub"], "the provider described another user");
            claims = more;
        }
        self.name_in(&claims)
    }

    fn exchange(&self, provider: &Discovery, code: &str, verifier: &str) -> Result<Tokens> {
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", verifier),
        ];
        let mut request = self.agent.post(&provider.token_endpoint);
        match &self.client_secret {
            Some(secret) => {
                let pair = format!("{}:{}", encoded(&self.config.client_id), encoded(secret));
                request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)));
            }
            None => form.push(("client_id", &self.config.client_id)),
        }
        read(&provider.token_endpoint, request.send_form(form))
    }

    fn verify(&self, provider: &Discovery, token: &str) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token)?;
        ensure!(
            ![Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&header.alg),
            "the provider signs with a shared secret; have it use RS256 or ES256"
        );
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&provider.issuer]);
        validation.set_audience(&[&self.config.client_id]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        // A provider may list keys of kinds that are not for signatures, which cannot be read.
        let listed: Value = self.get(&provider.jwks_uri)?;
        let keys = listed["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(Jwk::deserialize);
        let mut keys = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
        let key = keys
            .next()
            .context("the provider does not list the key that signed its token")?;
        let decoded = jsonwebtoken::decode(token, &DecodingKey::from_jwk(&key)?, &validation);
        Ok(decoded.context("the provider's token is not valid")?.claims)
    }

    fn name_in(&self, claims: &Value) -> Result<String> {
        let claim = self.claim();
        let value = claims[claim].as_str();
        let value = value.with_context(|| format!("the provider gave no {claim}; set portal.oidc.user_claim"))?;
        ensure!(
            claim != "email" || claims["email_verified"] != false,
            "the provider has not verified the address {value}"
        );
        let suffix = self.config.user_suffix.as_deref().unwrap_or_default();
        let name = value.strip_suffix(suffix);
        Ok(name
            .with_context(|| format!("{value} is not a name that ends in {suffix}"))?
            .into())
    }
}
