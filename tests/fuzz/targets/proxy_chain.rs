//! A client's certificates in DER, the leaf first, judged as the gateway judges them.

#![no_main]

use std::hint::black_box;
use std::sync::LazyLock;

use gridscope_auth::grid::Verifier;
use gridscope_auth::{Settings, grid};
use gridscope_fuzz::pki;
use gridscope_fuzz::pki::PKI;
use libfuzzer_sys::fuzz_target;

static VERIFIER: LazyLock<Verifier> = LazyLock::new(|| {
    let (sound, now) = (PKI.credential("voms-member"), PKI.now);
    let verifier = Verifier::new(&Settings::default());
    assert!(!verifier.verify(&sound, now).unwrap().fqans.is_empty(), "the trust files are not the PKI's");
    verifier
});

fuzz_target!(|input: &[u8]| {
    let chain = pki::chain_in(input);
    black_box(chain.first().and_then(|leaf| grid::public_key(leaf)));
    if let Ok(identity) = VERIFIER.verify(&chain, PKI.now) {
        assert!(PKI.has_issued(&chain[0]), "a changed certificate is accepted as {}", identity.subject);
        assert!(PKI.has_granted(&identity.fqans), "changed attributes are accepted: {:?}", identity.fqans);
    }
});
