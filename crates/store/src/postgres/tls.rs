//! TLS to PostgreSQL, with libpq's modes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

/// Where Debian and Red Hat keep the authorities that `sslrootcert=system` stands for.
const SYSTEM_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        Ok(match name {
            "disable" => Self::Disable,
            "allow" => Self::Allow,
            "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => {
                return Err(format!(
                    "sslmode={name} is not disable, allow, prefer, require, verify-ca or verify-full"
                ));
            }
        })
    }
}

pub(super) struct TlsSettings {
    pub mode: SslMode,
    /// The authorities. With them, the server's certificate is checked in every mode.
    pub root: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(none) if none.is_empty() => Err(format!("{} has no certificate in PEM form", file.display())),
        read => read.map_err(|error| format!("cannot read {}: {error}", file.display())),
    }
}

impl TlsSettings {
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, String> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it builds quickly with only a C compiler"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            authorities: self.authorities()?,
            checks_name: self.mode == SslMode::VerifyFull,
            provider: provider.clone(),
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(MakeRustlsConnect::new(match self.own_key(&provider)? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        }))
    }

    fn authorities(&self) -> Result<Option<Authorities>, String> {
        let file = match self.root.as_deref() {
            _ if self.mode == SslMode::Disable => return Ok(None),
            Some(system) if system == Path::new("system") => {
                let found = SYSTEM_AUTHORITIES.iter().map(Path::new).find(|file| file.exists());
                found.ok_or("this host has no authorities for sslrootcert=system; install ca-certificates")?
            }
            Some(file) => file,
            None if self.mode < SslMode::VerifyCa => return Ok(None),
            None => {
                return Err("to verify the database, add sslrootcert=FILE, with its authority's certificate".into());
            }
        };
        let certificates = read_certificates(file)?;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        Ok(Some(Authorities {
            file: file.into(),
            certificates,
            anchors,
        }))
    }

    fn own_key(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
        let Some(certificate) = self.certificate.as_ref().filter(|_| self.mode != SslMode::Disable) else {
            return Ok(None);
        };
        let file = self.key.as_ref().ok_or("sslcert needs its key, in sslkey=FILE")?;
        let unusable = |why: String| {
            format!(
                "cannot use {}, which must be a key with no password: {why}",
                file.display()
            )
        };
        let key = PrivateKeyDer::from_pem_file(file).map_err(|error| unusable(error.to_string()))?;
        let key = provider
            .key_provider
            .load_private_key(key)
            .map_err(|error| unusable(error.to_string()))?;
        Ok(Some(CertifiedKey::new(read_certificates(certificate)?, key)))
    }
}

#[derive(Debug)]
struct Authorities {
    file: PathBuf,
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
}

#[derive(Debug)]
struct Verifier {
    authorities: Option<Authorities>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

fn decode(certificate: &CertificateDer) -> Result<Certificate, rustls::Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

impl Verifier {
    /// The errors follow "its certificate".
    fn check_issuer(
        &self,
        authorities: &Authorities,
        chain: (&CertificateDer, &[CertificateDer]),
        now: UnixTime,
    ) -> Result<(), String> {
        let (own, intermediates) = chain;
        let fields = decode(own).map_err(|error| error.to_string())?.tbs_certificate;
        let validity = fields.validity;
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(format!("expired at {}; renew it", validity.not_after));
        }
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(format!(
                "is not valid until {}; check both hosts' clocks",
                validity.not_before
            ));
        }
        // A self-signed certificate is its own authority.
        if authorities.certificates.contains(own) {
            return Ok(());
        }
        if fields.version != Version::V3 {
            return Err(
                "is of X.509 version 1, which Muster cannot verify; issue it again with a subjectAltName".into(),
            );
        }
        let unknown = format!(
            "was issued by {}, which is not in {}",
            fields.issuer,
            authorities.file.display()
        );
        if matches!(
            fields.get::<BasicConstraints>(),
            Ok(Some((_, BasicConstraints { ca: true, .. })))
        ) {
            return Err(format!("is an authority's own, and {unknown}"));
        }
        let algorithms = self.provider.signature_verification_algorithms.all;
        let verified = ParsedCertificate::try_from(own).and_then(|own| {
            verify_server_cert_signed_by_trust_anchor(&own, &authorities.anchors, intermediates, now, algorithms)
        });
        verified.map_err(|error| match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => unknown,
            other => format!("cannot be verified with {}: {other}", authorities.file.display()),
        })
    }
}

/// As in libpq, the common name counts if there are no alternative names.
fn check_name(certificate: &CertificateDer, host: &ServerName) -> Result<(), String> {
    let fields = decode(certificate).map_err(|error| error.to_string())?.tbs_certificate;
    let wanted = host.to_str();
    let wrong =
        |names: String| format!("is for {names}, and not for {wanted}; use that name in the URL, or sslmode=verify-ca");
    if matches!(fields.get::<SubjectAltName>(), Ok(Some(_))) {
        let verified = ParsedCertificate::try_from(certificate).and_then(|parsed| verify_server_name(&parsed, host));
        return verified.map_err(|error| match error {
            rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) => {
                wrong(presented.join(", "))
            }
            other => format!("is not for {wanted}: {other}"),
        });
    }
    let mut parts = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = parts
        .find(|part| part.oid == COMMON_NAME)
        .map_or(&[][..], |part| part.value.value());
    let domain = wanted.find('.').map(|dot| format!("*{}", &wanted[dot..]));
    let matches = |name: &str| name.as_bytes().eq_ignore_ascii_case(common_name);
    if matches(&wanted) || domain.is_some_and(|domain| matches(&domain)) {
        Ok(())
    } else {
        Err(wrong(fields.subject.to_string()))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let refusal = |why| rustls::Error::General(format!("the database's certificate {why}"));
        if let Some(authorities) = &self.authorities {
            self.check_issuer(authorities, (own, intermediates), now)
                .map_err(refusal)?;
        }
        if self.checks_name {
            check_name(own, host).map_err(refusal)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    /// By the key alone, since rustls cannot read the oldest form of certificate, which `openssl x509 -req` writes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = decode(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
