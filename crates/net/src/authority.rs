//! The cluster's certificate authority, and the token with which a host joins.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bstr::BString;
use muster_host::random;
use muster_model::{Digest, IdempotencyKey, JobId, StepKey, is_host_name};
use muster_proto::client::Ticket;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519, PublicKeyData};
use ring::hmac;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::peer::Peer;

const TOKEN_PREFIX: &str = "muster1-";
const SECRET_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Authority {
    key: BString,
    certificate: BString,
    ticket_secret: BString,
}

/// The part of a token that can be replaced without disturbing the hosts that have joined.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinSecret {
    join_secret: BString,
}

impl JoinSecret {
    pub fn new() -> Result<Self> {
        Ok(Self {
            join_secret: random::<SECRET_BYTES>()?.into(),
        })
    }

    pub fn admits(&self, shown: &[u8]) -> bool {
        shown.ct_eq(&self.join_secret).into()
    }
}

/// The same key and name always get the same certificate, and so the same one of these.
pub fn fingerprint(certificate: &[u8]) -> Digest {
    Digest(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref().into())
}

/// What a host shows to prove which it is, and what it checks the others against. All in DER.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: BString,
    pub certificate: BString,
    pub key: BString,
}

/// Carries the authority's certificate, so that a new host knows the real server before it tells it the secret.
pub struct Token {
    pub authority: BString,
    pub secret: BString,
}

/// A new key. Only its public half leaves the host.
pub struct KeyRequest {
    pub key: BString,
    pub public_key: BString,
}

impl KeyRequest {
    pub fn new() -> Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        Ok(Self {
            key: key.serialize_der().into(),
            public_key: key.public_key_raw().into(),
        })
    }
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &PKCS_ED25519
    }
}

/// Certificates keep rcgen's dates, from 1975 to 4096, so that no wrong clock can lock a host out.
fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "Muster");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters
}

impl Authority {
    pub fn new() -> Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        Ok(Self {
            certificate: authority_parameters().self_signed(&key)?.der().as_ref().into(),
            key: key.serialize_der().into(),
            ticket_secret: random::<SECRET_BYTES>()?.into(),
        })
    }

    /// Tells this cluster from any other.
    pub fn fingerprint(&self) -> Digest {
        fingerprint(&self.certificate)
    }

    pub fn token(&self, secret: &JoinSecret) -> Token {
        Token {
            authority: self.certificate.clone(),
            secret: secret.join_secret.clone(),
        }
    }

    pub fn server_credentials(&self) -> Result<Credentials> {
        let KeyRequest { key, public_key } = KeyRequest::new()?;
        Ok(Credentials {
            authority: self.certificate.clone(),
            certificate: self.certify(&Peer::Server, &public_key)?,
            key,
        })
    }

    pub fn enrol(&self, name: &str, public_key: &[u8]) -> Result<BString> {
        ensure!(
            is_host_name(name),
            "{name:?} is not a host name; give another with --name"
        );
        self.certify(&Peer::Agent(name.to_owned()), public_key)
    }

    fn certify(&self, peer: &Peer, public_key: &[u8]) -> Result<BString> {
        let issuer = Issuer::new(authority_parameters(), KeyPair::try_from(self.key.as_slice())?);
        let parameters = CertificateParams::new([peer.certified_name()])?;
        Ok(parameters
            .signed_by(&PublicKey(public_key), &issuer)?
            .der()
            .as_ref()
            .into())
    }

    pub fn ticket(&self, step: StepKey, key: IdempotencyKey) -> Ticket {
        Ticket(self.sign(&format!("{step} {}", key.0)).as_ref().into())
    }

    /// A name that no other user can foresee, and so take first.
    pub fn scratch_name(&self, job: JobId, attempt: u32) -> String {
        let tag = self.sign(&format!("scratch {job} {attempt}"));
        let tag = tag.as_ref()[..5]
            .iter()
            .fold(0u64, |tag, &byte| tag << 8 | u64::from(byte));
        format!("{}{job}.{tag:010x}", muster_proto::launch::SCRATCH_PREFIX)
    }

    fn sign(&self, text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.ticket_secret), text.as_bytes())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{TOKEN_PREFIX}{}",
            URL_SAFE_NO_PAD.encode([self.secret.as_slice(), &self.authority].concat())
        )
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    /// A token is long, and a terminal or an editor may have folded it, so anything invisible is passed over.
    fn from_str(text: &str) -> Result<Self> {
        let text: String = text
            .chars()
            .filter(|&c| !c.is_whitespace() && c != '\u{feff}')
            .collect();
        let encoded = text
            .strip_prefix(TOKEN_PREFIX)
            .with_context(|| format!("it does not start with {TOKEN_PREFIX}"))?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).context("it is cut short or changed")?;
        let (secret, authority) = bytes.split_at_checked(SECRET_BYTES).context("it is cut short")?;
        Ok(Self {
            authority: authority.into(),
            secret: secret.into(),
        })
    }
}
