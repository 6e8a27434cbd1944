//! The trust files of a grid host: CAs with their CRLs and signing rules, VOMS signers, and the grid-mapfile.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, CertificateRevocationListDer, TrustAnchor, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, ExtendedKeyUsageValidator, KeyPurposeIdIter, KeyUsage,
    OwnedCertRevocationList, RevocationOptions, RevocationOptionsBuilder, UnknownStatusPolicy, VerifiedPath,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::files::{SigningRule, VomsSigner};
use super::{files, name};
use crate::{Refusal, stamp};

/// The locations of the trust files.
#[derive(Clone, Debug)]
pub struct Paths {
    /// The folder of CA certificates, CRLs and signing rules.
    pub certificates: PathBuf,
    /// The folder that has a folder of `.lsc` files for each VO.
    pub voms: PathBuf,
    pub grid_map: PathBuf,
    /// Whether `GRIDMAP` names the grid-mapfile. The default file need not exist.
    pub is_grid_map_named: bool,
}

impl Paths {
    fn all_files(&self) -> Vec<PathBuf> {
        let mut files = list_folder(&self.certificates);
        for vo_folder in list_folder(&self.voms) {
            files.extend(list_folder(&vo_folder).into_iter().filter(|path| extension(path) == "lsc"));
        }
        files.push(self.grid_map.clone());
        files
    }

    /// Returns a hash that changes when any of the files changes.
    pub fn stamp(&self) -> String {
        stamp(self.all_files())
    }
}

/// Returns the sorted paths in a folder. A folder that cannot be read is empty.
fn list_folder(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

/// Returns the subject of the certificate in a PEM file.
fn read_subject(path: &Path) -> Option<String> {
    let der = CertificateDer::from_pem_file(path).ok()?;
    let (_, certificate) = X509Certificate::from_der(&der).ok()?;
    name::of_der(certificate.subject().as_raw())
}

/// Returns the subject of the CA in `HASH.0` for the CRL file `HASH.r0`, or `None` for a file that is not a CRL.
fn ca_of_crl_file(path: &Path) -> Option<String> {
    let [b'r', digit @ b'0'..=b'9'] = extension(path).as_bytes() else { return None };
    read_subject(&path.with_extension(char::from(*digit).to_string()))
}

/// The extended key usage that a certificate must allow.
pub enum Purpose {
    Client,
    Any,
}

/// Accepts a certificate with any extended key usage.
struct AnyKeyUsage;

impl ExtendedKeyUsageValidator for AnyKeyUsage {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}

struct RootCa {
    anchor: TrustAnchor<'static>,
    not_after: UnixSeconds,
}

struct Crl {
    list: CertRevocationList<'static>,
    issued: UnixSeconds,
}

#[derive(PartialEq, Eq, Hash)]
struct VomsServer {
    vo: String,
    host: String,
}

/// The content of the trust files.
#[derive(Default)]
pub struct Trust {
    /// The self-signed CAs. An intermediate CA is no trust anchor, because an anchor is not checked for revocation.
    roots: Vec<RootCa>,
    intermediates: Vec<CertificateDer<'static>>,
    /// Sorted newest first, because webpki uses the first CRL of an issuer.
    crls: Vec<Crl>,
    /// The subjects of CAs whose CRL cannot be used. `allow_missing_crl` does not apply to these CAs.
    cas_with_bad_crl: BTreeSet<String>,
    ca_subjects: BTreeSet<String>,
    /// The rules from `.signing_policy` files.
    policy_rules: Vec<SigningRule>,
    /// The rules from `.namespaces` files.
    namespace_rules: Vec<SigningRule>,
    voms_signers: HashMap<VomsServer, Vec<VomsSigner>>,
    /// The accounts in the grid-mapfile, by subject in lower case.
    accounts: HashMap<String, Vec<String>>,
    /// A message for each file that could not be used. Only the credentials that depend on such a file are refused.
    pub problems: Vec<String>,
}

impl Trust {
    pub fn load(paths: &Paths) -> Trust {
        let mut trust = Trust::default();
        // A CA's files are linked under two hashes, so most files are found more than once. An `.lsc` file is never a
        // duplicate, because its path has a meaning too.
        let mut loaded = HashSet::new();
        let mut is_new = |path: &Path, bytes: &[u8]| {
            extension(path) == "lsc" || loaded.insert((extension(path).to_owned(), blake3::hash(bytes)))
        };
        for path in paths.all_files() {
            let result = match fs::read(&path) {
                Ok(bytes) if !is_new(&path, &bytes) => Ok(()),
                Ok(bytes) if path == paths.grid_map => trust.add_grid_map(&text::decode(&bytes)),
                Ok(bytes) => trust.add_file(&path, &bytes),
                Err(error) if error.kind() == io::ErrorKind::NotFound || path.is_dir() => Ok(()),
                Err(error) => Err(error.to_string()),
            };
            if let Err(problem) = result {
                if let Some(ca) = ca_of_crl_file(&path) {
                    trust.cas_with_bad_crl.insert(ca);
                }
                trust.problems.push(format!("{}: {problem}", path.display()));
            }
        }
        trust.crls.sort_by_key(|crl| Reverse(crl.issued));
        if let Err(error) = paths.certificates.read_dir() {
            trust.problems.push(format!("{}: {error}; no certificate will be accepted", paths.certificates.display()));
        }
        if paths.is_grid_map_named && !paths.grid_map.is_file() {
            let path = paths.grid_map.display();
            trust.problems.push(format!("{path}: GRIDMAP names no file, so no one has an account"));
        }
        trust
    }

    /// Adds a file according to its extension. A file with an unknown extension is skipped.
    fn add_file(&mut self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        match extension(path).as_bytes() {
            [b'0'..=b'9'] => self.add_ca(bytes)?,
            [b'r', b'0'..=b'9'] => self.add_crl(bytes)?,
            b"signing_policy" => self.policy_rules.extend(files::signing_policy(&text::decode(bytes))),
            b"namespaces" => self.add_namespaces(path, &text::decode(bytes)),
            b"lsc" => self.add_voms_signers(path, &text::decode(bytes)),
            _ => {}
        }
        Ok(())
    }

    fn add_ca(&mut self, pem: &[u8]) -> Result<(), String> {
        let der = CertificateDer::from_pem_slice(pem).map_err(|error| format!("not a PEM certificate: {error}"))?;
        let (_, certificate) = X509Certificate::from_der(&der).map_err(|error| error.to_string())?;
        if let Some(subject) = name::of_der(certificate.subject().as_raw()) {
            self.ca_subjects.insert(subject);
        }
        if certificate.subject().as_raw() == certificate.issuer().as_raw() {
            let anchor = webpki::anchor_from_trusted_cert(&der).map_err(|error| error.to_string())?;
            let not_after = certificate.validity().not_after.timestamp();
            self.roots.push(RootCa { anchor: anchor.to_owned(), not_after });
        } else {
            self.intermediates.push(der.clone());
        }
        Ok(())
    }

    /// Adds a CRL in PEM or DER.
    fn add_crl(&mut self, bytes: &[u8]) -> Result<(), String> {
        let der = CertificateRevocationListDer::from_pem_slice(bytes).unwrap_or_else(|_| bytes.to_vec().into());
        let list =
            OwnedCertRevocationList::from_der(&der).map_err(|error| format!("the CRL cannot be used: {error}"))?;
        let issued = x509_parser::parse_x509_crl(&der).map_or(0, |(_, parsed)| parsed.last_update().timestamp());
        self.crls.push(Crl { list: list.into(), issued });
        Ok(())
    }

    /// Adds a `.namespaces` file, in which `SELF` stands for the CA whose certificate has the same file name.
    fn add_namespaces(&mut self, path: &Path, text: &str) {
        let ca = ["0", "pem"].iter().find_map(|extension| read_subject(&path.with_extension(extension)));
        let text = text.replace(" SELF", &format!(" \"{}\"", ca.unwrap_or_default()));
        self.namespace_rules.extend(files::namespaces(&text));
    }

    /// Adds the file `VO/HOST.lsc`.
    fn add_voms_signers(&mut self, path: &Path, text: &str) {
        let vo = path.parent().and_then(Path::file_name).unwrap_or_default();
        let host = path.file_stem().unwrap_or_default();
        let server = VomsServer { vo: vo.to_string_lossy().into(), host: host.to_string_lossy().into() };
        self.voms_signers.insert(server, files::voms_signers(text));
    }

    /// Adds all valid lines of the grid-mapfile, and returns the first problem with any other line.
    fn add_grid_map(&mut self, text: &str) -> Result<(), String> {
        let mut result = Ok(());
        for entry in files::grid_map(text) {
            match entry {
                Ok(entry) => self.accounts.entry(entry.subject).or_default().extend(entry.accounts),
                Err(problem) if result.is_ok() => result = Err(problem),
                Err(_) => {}
            }
        }
        result
    }

    pub fn ca_count(&self) -> usize {
        self.ca_subjects.len()
    }

    /// Returns the number of CAs that have signing rules. The other CAs may sign nothing.
    pub fn cas_with_rules_count(&self) -> usize {
        self.ca_subjects.iter().filter(|ca| !self.signing_rules(ca).is_empty()).count()
    }

    pub(super) fn is_ca(&self, subject: &str) -> bool {
        self.ca_subjects.contains(subject)
    }

    pub(super) fn accounts_of(&self, subject: &str) -> Vec<String> {
        self.accounts.get(&subject.to_ascii_lowercase()).cloned().unwrap_or_default()
    }

    /// Whether an `.lsc` file lists the signer for this VO and host. Both names come from the client, so they are only
    /// looked up, and never made into a path.
    pub(super) fn is_voms_signer(&self, vo: &str, host: &str, signer: &VomsSigner) -> bool {
        let server = VomsServer { vo: vo.into(), host: host.into() };
        self.voms_signers.get(&server).is_some_and(|listed| listed.contains(signer))
    }

    /// Returns a CA's signing policy. For a CA without a policy, returns its namespace rules, which can be in another
    /// CA's file.
    fn signing_rules(&self, issuer: &str) -> Vec<&SigningRule> {
        let policy = rules_for(&self.policy_rules, issuer);
        if policy.is_empty() { rules_for(&self.namespace_rules, issuer) } else { policy }
    }

    /// Whether a rule permits the CA to sign the subject, and no rule forbids it. A namespace rule that forbids applies
    /// even if the CA has a signing policy.
    ///
    /// A CA without rules may sign nothing: the IGTF bundle has public web roots, with millions of other customers.
    fn may_sign(&self, issuer: &str, subject: &str) -> bool {
        let mut rules = self.signing_rules(issuer);
        rules.extend(rules_for(&self.namespace_rules, issuer).into_iter().filter(|rule| !rule.permits));
        rules.retain(|rule| name::matches(&rule.subject_pattern, subject));
        !rules.is_empty() && rules.iter().all(|rule| rule.permits)
    }

    /// Checks that the issuer of each certificate on the path has no unusable CRL, and may sign the certificate.
    fn check_issuers(&self, path: &VerifiedPath) -> Result<(), Refusal> {
        for certificate in [&**path.end_entity()].into_iter().chain(path.intermediate_certificates()) {
            let subject = name::slash_form(certificate.subject()).unwrap_or_default();
            let issuer = name::slash_form(certificate.issuer()).unwrap_or_default();
            if self.cas_with_bad_crl.contains(&issuer) {
                let message =
                    "the gateway cannot read its list of the CA's revocations: its admin has to run fetch-crl";
                return Err(Refusal::new("crl-missing", message));
            }
            if !self.may_sign(&issuer, &subject) {
                let message = format!("{issuer} is not trusted to sign {subject}: use a certificate from a grid CA");
                return Err(Refusal::new("namespace", message));
            }
        }
        Ok(())
    }

    /// Verifies a certificate that a CA issued. Intermediate CAs come from the trust files, because clients omit them.
    pub(super) fn verify(
        &self,
        der: &CertificateDer,
        purpose: Purpose,
        allow_missing_crl: bool,
        now: UnixSeconds,
    ) -> Result<(), Refusal> {
        match purpose {
            Purpose::Client => self.verify_for_usage(der, KeyUsage::client_auth(), allow_missing_crl, now)?,
            Purpose::Any => self.verify_for_usage(der, AnyKeyUsage, allow_missing_crl, now)?,
        }
        // Without any CRL, webpki has not checked revocation at all.
        if self.crls.is_empty() && !allow_missing_crl {
            return Err(explain(webpki::Error::UnknownRevocationStatus));
        }
        Ok(())
    }

    fn verify_for_usage(
        &self,
        der: &CertificateDer,
        usage: impl ExtendedKeyUsageValidator,
        allow_missing_crl: bool,
        now: UnixSeconds,
    ) -> Result<(), Refusal> {
        let unexpired_roots = self.roots.iter().filter(|root| root.not_after >= now);
        let anchors: Vec<TrustAnchor> = unexpired_roots.map(|root| root.anchor.clone()).collect();
        let crls: Vec<&CertRevocationList> = self.crls.iter().map(|crl| &crl.list).collect();
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.max(0) as u64));

        // The callback can return only webpki's own errors, so the real reason is kept here.
        let issuer_refusal = Cell::new(None);
        let check_path = |path: &VerifiedPath| {
            self.check_issuers(path).map_err(|refusal| {
                issuer_refusal.set(Some(refusal));
                webpki::Error::NameConstraintViolation
            })
        };
        let certificate = EndEntityCert::try_from(der).map_err(explain)?;
        let result = certificate.verify_for_usage(
            webpki::ALL_VERIFICATION_ALGS,
            &anchors,
            &self.intermediates,
            time,
            usage,
            revocation_options(&crls, allow_missing_crl),
            Some(&check_path),
        );
        result.map_err(|error| issuer_refusal.take().unwrap_or_else(|| explain(error)))?;
        Ok(())
    }
}

fn rules_for<'a>(rules: &'a [SigningRule], issuer: &str) -> Vec<&'a SigningRule> {
    rules.iter().filter(|rule| rule.issuer.eq_ignore_ascii_case(issuer)).collect()
}

/// Returns `None` if there are no CRLs.
fn revocation_options<'a>(
    crls: &'a [&'a CertRevocationList<'a>],
    allow_missing_crl: bool,
) -> Option<RevocationOptions<'a>> {
    let unknown_status = if allow_missing_crl { UnknownStatusPolicy::Allow } else { UnknownStatusPolicy::Deny };
    let builder = RevocationOptionsBuilder::new(crls).ok()?;
    Some(builder.with_status_policy(unknown_status).with_expiration_policy(ExpirationPolicy::Enforce).build())
}

/// Turns a webpki error into a refusal that says what to do.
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
            ("weak-crypto", "the certificate is signed with a weak algorithm, such as SHA-1: ask the CA for a new one")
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
