//! What a gateway trusts, read from disk: CAs with their CRLs and namespaces, VOMS signers and the grid-mapfile.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gridscope_schema::UnixSeconds;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, CertificateRevocationListDer, TrustAnchor, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, OwnedCertRevocationList, RevocationOptionsBuilder,
    UnknownStatusPolicy, VerifiedPath,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::files::Rule;
use super::{files, name};
use crate::Refusal;

#[derive(Clone, Debug)]
pub struct Paths {
    pub certificates: PathBuf,
    pub voms: PathBuf,
    pub grid_map: PathBuf,
    /// The default one need not exist.
    pub is_grid_map_named: bool,
}

#[derive(Default)]
pub struct Trust {
    /// Only self-signed CAs, with their expiry: as an anchor, a revoked intermediate would pass.
    roots: Vec<(TrustAnchor<'static>, UnixSeconds)>,
    intermediates: Vec<CertificateDer<'static>>,
    /// The newest first, as webpki takes the first of an issuer's.
    crls: Vec<(UnixSeconds, CertRevocationList<'static>)>,
    /// CAs with a CRL that cannot be used, which is not the same as having none.
    unchecked: BTreeSet<String>,
    authorities: BTreeSet<String>,
    policies: Vec<Rule>,
    namespaces: Vec<Rule>,
    /// By VO and host.
    pub(super) voms_signers: HashMap<(String, String), Vec<(String, String)>>,
    accounts: HashMap<String, Vec<String>>,
    /// What could not be used. Whatever depends on it is refused; the rest works.
    pub problems: Vec<String>,
}

fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn ending(path: &Path) -> &str {
    path.extension().and_then(|ending| ending.to_str()).unwrap_or_default()
}

fn subject_in(path: &Path) -> Option<String> {
    let der = CertificateDer::from_pem_file(path).ok()?;
    name::of_der(X509Certificate::from_der(&der).ok()?.1.subject().as_raw())
}

impl Paths {
    fn signer_files(&self) -> impl Iterator<Item = PathBuf> {
        list(&self.voms).into_iter().flat_map(|vo| list(&vo)).filter(|path| ending(path) == "lsc")
    }

    /// Changes when any of the files does.
    pub fn stamp(&self) -> String {
        crate::stamp(list(&self.certificates).into_iter().chain(self.signer_files()).chain([self.grid_map.clone()]))
    }
}

pub enum Purpose {
    Client,
    Any,
}

/// Takes a certificate with any extended key usage.
struct AnyUsage;

impl webpki::ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, _: webpki::KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}

impl Trust {
    pub fn load(paths: &Paths) -> Trust {
        let mut trust = Trust::default();
        // Each file is linked under two hashes, so most are met more than once.
        let mut seen = BTreeSet::new();
        for path in list(&paths.certificates).into_iter().chain(paths.signer_files()).chain([paths.grid_map.clone()]) {
            let result = match std::fs::read(&path) {
                Ok(bytes)
                    if ending(&path) == "lsc"
                        || seen.insert((ending(&path).to_owned(), *blake3::hash(&bytes).as_bytes())) =>
                {
                    trust.add(&path, &bytes, path == paths.grid_map)
                }
                Err(error) if error.kind() != std::io::ErrorKind::NotFound && !path.is_dir() => Err(error.to_string()),
                _ => Ok(()),
            };
            if result.is_err() && matches!(ending(&path).as_bytes(), [b'r', b'0'..=b'9']) {
                trust.unchecked.extend(subject_in(&path.with_extension(&ending(&path)[1..])));
            }
            trust.problems.extend(result.err().map(|problem| format!("{}: {problem}", path.display())));
        }
        trust.crls.sort_by_key(|(issued, _)| std::cmp::Reverse(*issued));
        if let Err(error) = paths.certificates.read_dir() {
            trust.problems.push(format!("{}: {error}; no certificate will be accepted", paths.certificates.display()));
        }
        if paths.is_grid_map_named && !paths.grid_map.is_file() {
            trust
                .problems
                .push(format!("{}: GRIDMAP names no file, so no one has an account", paths.grid_map.display()));
        }
        trust
    }

    fn add(&mut self, path: &Path, bytes: &[u8], is_grid_map: bool) -> Result<(), String> {
        let text = String::from_utf8_lossy(bytes);
        match ending(path).as_bytes() {
            _ if is_grid_map => return self.add_grid_map(&text),
            [b'0'..=b'9'] => return self.add_authority(bytes),
            [b'r', b'0'..=b'9'] => {
                let der = CertificateRevocationListDer::from_pem_slice(bytes).unwrap_or_else(|_| bytes.to_vec().into());
                let crl = OwnedCertRevocationList::from_der(&der)
                    .map_err(|error| format!("the CRL cannot be used: {error}"))?;
                let issued =
                    x509_parser::parse_x509_crl(&der).map_or(0, |(_, parsed)| parsed.last_update().timestamp());
                self.crls.push((issued, crl.into()));
            }
            b"signing_policy" => self.policies.extend(files::signing_policy(&text)),
            b"namespaces" => {
                let own = ["0", "pem"].iter().find_map(|ending| subject_in(&path.with_extension(ending)));
                self.namespaces
                    .extend(files::namespaces(&text.replace(" SELF", &format!(" \"{}\"", own.unwrap_or_default()))));
            }
            b"lsc" => {
                let [vo, host] = [path.parent().and_then(Path::file_name), path.file_stem()]
                    .map(|part| part.unwrap_or_default().to_string_lossy().into());
                self.voms_signers.insert((vo, host), files::voms_signers(&text));
            }
            _ => {}
        }
        Ok(())
    }

    fn add_grid_map(&mut self, text: &str) -> Result<(), String> {
        let mut result = Ok(());
        for entry in files::grid_map(text) {
            match entry {
                Ok((subject, accounts)) => self.accounts.entry(subject).or_default().extend(accounts),
                Err(problem) => result = result.and(Err(problem)),
            }
        }
        result
    }

    fn add_authority(&mut self, pem: &[u8]) -> Result<(), String> {
        let der = CertificateDer::from_pem_slice(pem).map_err(|error| format!("not a PEM certificate: {error}"))?;
        let (_, certificate) = X509Certificate::from_der(&der).map_err(|error| error.to_string())?;
        self.authorities.extend(name::of_der(certificate.subject().as_raw()));
        if certificate.subject().as_raw() == certificate.issuer().as_raw() {
            let anchor = webpki::anchor_from_trusted_cert(&der).map_err(|error| error.to_string())?;
            self.roots.push((anchor.to_owned(), certificate.validity().not_after.timestamp()));
        } else {
            self.intermediates.push(der.clone());
        }
        Ok(())
    }

    /// How many CAs there are, and how many of them may sign something.
    pub fn authority_counts(&self) -> (usize, usize) {
        (self.authorities.len(), self.authorities.iter().filter(|issuer| !self.rules_of(issuer).is_empty()).count())
    }

    pub(super) fn is_authority(&self, subject: &str) -> bool {
        self.authorities.contains(subject)
    }

    pub(super) fn accounts_of(&self, subject: &str) -> Vec<String> {
        self.accounts.get(&subject.to_ascii_lowercase()).cloned().unwrap_or_default()
    }

    /// Its signing policy or, without one, its namespaces, which may be in another CA's file.
    fn rules_of(&self, issuer: &str) -> Vec<&Rule> {
        let own = [&self.policies, &self.namespaces]
            .map(|rules| rules.iter().filter(|rule| rule.issuer.eq_ignore_ascii_case(issuer)).collect::<Vec<_>>());
        own.into_iter().find(|rules| !rules.is_empty()).unwrap_or_default()
    }

    /// A CA without a rule may sign nothing: the IGTF bundle has public web roots, with millions of other customers.
    fn check_issuers(&self, path: &VerifiedPath) -> Result<(), Refusal> {
        for certificate in [&**path.end_entity()].into_iter().chain(path.intermediate_certificates()) {
            let [subject, issuer] =
                [certificate.subject(), certificate.issuer()].map(|der| name::slash_form(der).unwrap_or_default());
            if self.unchecked.contains(&issuer) {
                return Err(Refusal::new(
                    "crl-missing",
                    "the gateway cannot read its list of the CA's revocations: its admin has to run fetch-crl",
                ));
            }
            let denied =
                self.namespaces.iter().filter(|rule| !rule.permits && rule.issuer.eq_ignore_ascii_case(&issuer));
            let mut verdicts = self
                .rules_of(&issuer)
                .into_iter()
                .chain(denied)
                .filter(|rule| name::matches(&rule.subjects, &subject))
                .peekable();
            if verdicts.peek().is_none() || verdicts.any(|rule| !rule.permits) {
                return Err(Refusal::new(
                    "namespace",
                    format!("{issuer} is not trusted to sign {subject}: use a certificate from a grid CA"),
                ));
            }
        }
        Ok(())
    }

    /// Checks a certificate that a CA issued, with the intermediates from the trust directory, as clients omit them.
    pub(super) fn verify(
        &self,
        der: &CertificateDer,
        purpose: Purpose,
        allow_missing_crl: bool,
        now: UnixSeconds,
    ) -> Result<(), Refusal> {
        let roots: Vec<TrustAnchor> =
            self.roots.iter().filter(|(_, expiry)| *expiry >= now).map(|(root, _)| root.clone()).collect();
        let crls: Vec<&CertRevocationList> = self.crls.iter().map(|(_, crl)| crl).collect();
        let status = if allow_missing_crl { UnknownStatusPolicy::Allow } else { UnknownStatusPolicy::Deny };
        let revocation = RevocationOptionsBuilder::new(&crls).ok();
        let revocation = revocation.map(|options| {
            options.with_status_policy(status).with_expiration_policy(ExpirationPolicy::Enforce).build()
        });
        let outside = Cell::new(None);
        let within_namespaces = |path: &VerifiedPath| {
            self.check_issuers(path).map_err(|refusal| {
                outside.set(Some(refusal));
                webpki::Error::NameConstraintViolation
            })
        };
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.max(0) as u64));
        let certificate = EndEntityCert::try_from(der).map_err(explain)?;
        let (algorithms, others) = (webpki::ALL_VERIFICATION_ALGS, &self.intermediates);
        let verified = match purpose {
            Purpose::Client => certificate.verify_for_usage(
                algorithms,
                &roots,
                others,
                time,
                KeyUsage::client_auth(),
                revocation,
                Some(&within_namespaces),
            ),
            Purpose::Any => certificate.verify_for_usage(
                algorithms,
                &roots,
                others,
                time,
                AnyUsage,
                revocation,
                Some(&within_namespaces),
            ),
        };
        verified.map_err(|error| outside.take().unwrap_or_else(|| explain(error)))?;
        if crls.is_empty() && !allow_missing_crl {
            Err(explain(webpki::Error::UnknownRevocationStatus))
        } else {
            Ok(())
        }
    }
}

fn explain(error: webpki::Error) -> Refusal {
    use webpki::Error::*;
    let (code, message) = match error {
        CertRevoked => ("revoked", "the certificate, or its CA's, has been revoked: ask the CA for a new one"),
        CertExpired { .. } => {
            ("expired", "the certificate of its CA has expired: the gateway's admin has to update the CAs")
        }
        CrlExpired { .. } => {
            ("crl-stale", "the gateway's list of its CA's revocations is out of date: its admin has to run fetch-crl")
        }
        UnknownRevocationStatus => {
            ("crl-missing", "the gateway has no list of its CA's revocations: its admin has to run fetch-crl")
        }
        UnknownIssuer => (
            "untrusted-ca",
            "the gateway does not trust the certificate's CA: use a certificate from a grid CA, or a token",
        ),
        UnsupportedSignatureAlgorithmContext(_) => {
            ("weak-crypto", "the certificate is signed with SHA-1 or the like: ask the CA for a new one")
        }
        RequiredEkuNotFoundContext(_) => (
            "no-client-auth",
            "the certificate is for servers only: use another, or have the gateway's admin list it in server_only_subjects",
        ),
        InvalidSignatureForPublicKey => ("bad-signature", "the certificate's signature is wrong"),
        other => return Refusal::new("invalid", format!("the certificate is not valid: {other}")),
    };
    Refusal::new(code, message)
}
