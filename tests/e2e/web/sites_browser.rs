//! The pages for sites in real Chromium. The steps are in `dashboards/web/tests`.

use serde_json::json;

use crate::support::ad::history;
use crate::support::gateway::Gateway;
use crate::support::*;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const PEOPLE: [&str; 4] = ["alice", "bob", "carol", "dave"];

/// Returns a job that ran for an hour at a site.
fn job(cluster: u32, user: &str, site: &str, ended: i64, exit_code: i64) -> Ad {
    let host = format!("slot1@wn{}.{site}", cluster % 7);
    Ad::completed(cluster, HOUR, exit_code)
        .submitted(ended - HOUR - 10)
        .set("JobCurrentStartDate", ended - HOUR)
        .set("CompletionDate", ended)
        .set("EnteredCurrentStatus", ended)
        .text("Owner", user)
        .text("MATCH_GLIDEIN_CMSSite", site)
        .text("LastRemoteHost", &host)
}

/// `Steady` has finished a job every two hours for 70 days. `Broken` fails everyone's jobs now, and did 30 hours ago.
#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn the_board_a_site_and_usage_show_what_was_asked_for_and_lose_no_input() {
    let now = jiff::Timestamp::now().as_second();
    let outage = now / HOUR * HOUR - 30 * HOUR;
    let mut ads = Vec::new();
    let mut add = |user, site, ended, exit_code| ads.push(job(ads.len() as u32 + 1, user, site, ended, exit_code));
    for age in (0..70 * DAY).step_by(2 * HOUR as usize) {
        add("erin", "Steady", now - age, 0);
    }
    for user in PEOPLE.repeat(6) {
        add(user, "Broken", outage - HOUR + 60, 0);
        add(user, "Broken", outage + 60, 8021);
        add(user, "Broken", now - 60, 8021);
    }
    let bench = Bench::with(&ads);
    let tiny = history(&[job(5000, "fay", "Laptop", now - 2 * DAY, 0)]).replace("schedd#", "laptop#");
    bench.run(&["import", &bench.write("tiny", tiny), "--origin", "laptop"]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let incidents = || gateway.ask("{ incidents(place: \"Broken\") { kind } }")["incidents"].take();
    eventually_equal(incidents, json!([{ "kind": "site" }]));

    let tokens = json!({ "admin": gateway.admin_token, "manager": bench.token("manager") });
    for script in ["sites.mjs", "usage.mjs"] {
        in_browser(script, json!({ "url": gateway.url, "tokens": tokens, "now": now, "outage": outage }));
    }
}
