//! A proxy's extensions and VOMS attributes, from the same input as `proxy_chain`.
//!
//! Anyone with a certificate can sign a proxy that holds anything. So the proxy's own signature is taken as right
//! here, which in `proxy_chain` stops nearly every change.

#![no_main]
#![allow(dead_code)]

#[path = "../../../gateway/auth/src/grid/der.rs"]
mod der;
#[path = "../../../gateway/auth/src/grid/files.rs"]
mod files;
#[path = "../../../gateway/auth/src/grid/name.rs"]
mod name;
#[path = "../../../gateway/auth/src/grid/proxy.rs"]
mod proxy;
#[path = "../../../gateway/auth/src/grid/trust.rs"]
mod trust;
#[path = "../../../gateway/auth/src/grid/voms.rs"]
mod voms;

use std::hint::black_box;
use std::sync::LazyLock;

// The modules above look for these two in their crate's root.
use gridscope_auth::Refusal;
use gridscope_auth::stamp;
use gridscope_fuzz::pki;
use gridscope_fuzz::pki::PKI;
use libfuzzer_sys::fuzz_target;
use rustls_pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, X509Certificate};

use self::trust::{Paths, Trust};

static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    Trust::load(&Paths {
        certificates: PKI.folder.join("certificates"),
        voms: PKI.folder.join("vomsdir"),
        grid_map: PKI.folder.join("grid-mapfile"),
        is_grid_map_named: true,
    })
});
/// A proxy whose signature stands in for the input's, and its signer.
static SOUND: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| PKI.credential("proxy"));

fuzz_target!(|input: &[u8]| {
    check(&pki::chain_in(input));
});

fn parsed(bytes: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(bytes).ok().map(|(_, certificate)| certificate)
}

fn check(chain: &[CertificateDer<'_>]) {
    let certificates: Vec<X509Certificate<'_>> = chain.iter().map_while(|bytes| parsed(bytes)).collect();
    let Some((holder, proxies)) = certificates.split_last() else { return };
    let signer = parsed(&SOUND[1]).unwrap();
    for (below, certificate) in proxies.iter().enumerate() {
        black_box(proxy::check_dates(certificate, PKI.now).is_ok());
        black_box(proxy::check(certificate, &SOUND[0], &signer, below).is_ok());
        black_box(name::of_der(certificate.subject().as_raw()).map(|subject| name::spellings(&subject)));
    }
    let attributes = voms::attributes(proxies, holder, &TRUST, false, PKI.now);
    assert!(PKI.has_granted(&attributes.fqans), "changed attributes are accepted: {:?}", attributes.fqans);
    assert!(attributes.until >= PKI.now, "expired attributes are accepted");
}
