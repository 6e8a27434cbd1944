//! A site's health from CRAB's and WMAgent's ads. The service's own tests have the other cases.

use serde_json::Value;

use crate::support::ad::T;
use crate::support::gateway::Gateway;
use crate::support::*;

/// Returns the site's verdict, and checks that the whole board and the site's own page agree on it and on its grounds.
fn verdict(bench: &Bench, site: &str) -> Value {
    let fields = format!("name health(since: {T}) {{ verdict grounds }}");
    let mut response = Gateway::start(bench, &["serve"])
        .ask(&format!("{{ all: board {{ {fields} }} own: board(site: {site:?}) {{ {fields} }} }}"));
    assert!(response["all"].as_array().unwrap().contains(&response["own"][0]), "{response}");
    response["own"][0]["health"]["verdict"].take()
}

#[test]
fn a_site_that_fails_crab_and_production_jobs_is_bad() {
    assert_eq!(verdict(&Bench::of_cases(&["htcondor/crab-site.ads.gz"]), "T2_XX_Bad"), "bad");
    let bench = Bench::of_cases(&["htcondor/wmagent-site-147.ads.gz"]);
    assert_eq!([verdict(&bench, "T2_XX_Bad"), verdict(&bench, "T2_XX_Good")], ["bad", "good"]);
}
