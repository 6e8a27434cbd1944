//! Incidents, and what is told of them and of tasks, with a live agent, a webhook and a real mail server.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::http::Response;
use crate::support::prometheus::{self, Alertmanager};
use crate::support::{http, *};

const QUICK: &str = "[server]\nwatch_seconds = 1\n[notify]\npause_seconds = 1\n";

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// It ran for a minute, and ended `age` seconds ago.
fn ended(cluster: u32, user: &str, task: &str, code: i64, age: i64) -> Ad {
    let (end, ad) = (now() - age, Ad::completed(cluster, 60, code).text("Owner", user).text("JobBatchName", task));
    ad.submitted(end - 70)
        .set("JobCurrentStartDate", end - 60)
        .set("CompletionDate", end)
        .set("EnteredCurrentStatus", end)
}

fn held(cluster: u32, user: &str, task: &str) -> Ad {
    let ad = Ad::idle(cluster)
        .text("Owner", user)
        .text("JobBatchName", task)
        .submitted(now())
        .set("JobStatus", 5)
        .set("NumHolds", 1);
    ad.set("EnteredCurrentStatus", now()).set("HoldReasonCode", 13).set("HoldReasonSubCode", 2)
}

/// What it has been posted, and the status that it answers with.
#[derive(Clone)]
struct Hook(Arc<Mutex<(Vec<String>, u16)>>, String);

impl Hook {
    fn start() -> Hook {
        let state = Arc::new(Mutex::new((Vec::new(), 200)));
        let own = state.clone();
        let url = http::serve(move |request, _| {
            let (posts, status) = &mut *own.lock().unwrap();
            let text = serde_json::from_slice::<Value>(&request.body).ok()?["text"].as_str()?.to_owned();
            posts.extend((*status == 200 && request.line == "POST /hooks/s3cret").then_some(text));
            Some(Response::new(*status, "", "ok"))
        });
        Hook(state, format!("{url}/hooks/s3cret"))
    }

    fn posts(&self) -> Vec<String> {
        self.0.lock().unwrap().0.clone()
    }

    #[track_caller]
    fn told(&self, words: &str) -> String {
        eventually(|| {
            self.posts().into_iter().find(|post| post.contains(words)).ok_or_else(|| format!("{:?}", self.posts()))
        })
    }
}

fn follow(bench: &Bench, gateway: &Gateway) -> Site {
    let mut site = Site::of(bench, "lab", &gateway.url);
    site.start(&[]);
    // An earlier agent of the same origin may still be listed.
    let own = json!(["ok", site.files.path("schedd")]);
    let agents = || pick(&bench.json(&["agents"]), "state source");
    eventually(|| agents().as_array().unwrap().contains(&own).then_some(()).ok_or_else(|| agents().to_string()));
    site
}

#[test]
fn incidents_open_for_what_is_shared_and_close_by_themselves() {
    let (bench, hook) = (Bench::new(), Hook::start());
    bench
        .write("data/gridscope.toml", format!("{QUICK}[[notify.webhooks]]\nurl = '{}'\nevents = ['incident']", hook.1));
    let gateway = Gateway::start(&bench, &["serve"]);
    let (site, mut next) = (follow(&bench, &gateway), 0);
    let mut jobs = |users: &[&str], count: u32, place: &str, hosts: u32, code: i64, age: i64| {
        let mut job = |(user, number): (&&str, u32)| {
            next += 1;
            let ad = ended(next, user, user, code, age).text("MATCH_GLIDEIN_CMSSite", place);
            let ad = ad.text(
                "LastRemoteHost",
                &format!("slot1@wn{}.{}", if hosts == 1 { 99 } else { number % hosts }, place.to_lowercase()),
            );
            if age > 0 { ad.set("RemoteUserCpu", 50).set("RemoteSysCpu", 1) } else { ad }
        };
        site.append(
            "history",
            &history(&Vec::from_iter(users.iter().flat_map(|user| (0..count).map(move |it| (user, it))).map(&mut job))),
        );
    };
    let people = ["alice", "bob", "carol", "dave"];
    jobs(&people, 10, "T2_A", 8, 0, 2 * 86_400);
    jobs(&people, 10, "T2_B", 8, 0, 0);
    jobs(&["mallory"], 300, "T2_B", 8, 1, 0);
    jobs(&people, 10, "T2_C", 8, 0, 0);
    jobs(&people[..2], 4, "T2_C", 1, 127, 0);
    jobs(&people, 6, "T2_A", 8, 8021, 0);
    site.append(
        "job_queue.log",
        &String::from_iter((1000..1060).map(|it| held(it, people[it as usize % 3], "waiting").logged())),
    );
    let open = || {
        let mut open = pick(&bench.json(&["incidents"]), "title");
        open.as_array_mut().unwrap().sort_by_key(Value::to_string);
        open
    };
    let titles = [
        "Jobs fail at T2_A",
        "Many jobs are held at lab",
        "lab no longer reports CPU time",
        "wn99.t2_c at T2_C fails its jobs",
    ];
    eventually_equal(open, json!(titles.map(|title| [title])));
    assert_mentions(&hook.told(titles[0]), &["4 of 4 people"]);
    assert_mentions(
        &bench.run(&["why", "alice"]),
        &["It is not just you. Jobs fail at T2_A", "It is not just you. wn99.t2_c"],
    );

    // A new incident keeps a site from being called healthy, even over a period in which few of its jobs failed.
    jobs(&people, 300, "T2_D", 8, 0, 2 * 86_400);
    jobs(&people, 6, "T2_D", 8, 1, 0);
    let health = format!("{{ board(site: \"T2_D\") {{ health(since: {}) {{ grounds }} }} }}", now() - 7 * 86_400);
    eventually_equal(
        || gateway.ask(&health)["board"][0]["health"]["grounds"].clone(),
        json!("24 of 1,224 attempts failed, and an incident is open: Jobs fail at T2_D"),
    );

    let id = bench.json(&["incidents", "--site", "T2_A"])[0]["id"].take();
    let change = format!(
        "mutation {{ annotateIncident(id: {id}, text: \"A disk server is down.\") {{ id }} silenceIncident(id: {id}) {{ silenced }} }}"
    );
    for (role, may) in
        [("user --user alice", false), ("site-admin --site T2_B", false), ("site-admin --site T2_A", true)]
    {
        assert_eq!(gateway.ask_as(&bench.token(role), &change)["errors"].is_null(), may, "{role}");
    }
    let seen =
        gateway.ask_as(&bench.token("user --user erin"), "{ incidents(place: \"T2_A\") { silenced notes { text } } }");
    assert_eq!(
        seen["data"]["incidents"],
        json!([{ "silenced": true, "notes": [{ "text": "A disk server is down." }] }])
    );

    jobs(&people, 150, "T2_A", 8, 0, 0);
    eventually_equal(|| bench.json(&["incidents", "--site", "T2_A"]), json!([]));
    assert_eq!(bench.json(&["incidents", "--site", "T2_A", "--since", "1h"])[0]["id"], id);
    assert_eq!(hook.posts().concat().matches(titles[0]).count(), 1);
}

#[test]
fn thousands_of_tasks_that_finish_at_once_are_all_counted() {
    let (bench, hook) = (Bench::new(), Hook::start());
    bench
        .write("data/gridscope.toml", format!("{QUICK}[[notify.webhooks]]\nurl = '{}'\nevents = ['finished']", hook.1));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = follow(&bench, &gateway);
    // Dated a little ahead, so that they are news however late the gateway takes its first look.
    site.append("history", &history(&Vec::from_iter((2..=2100).map(|it| ended(it, "bob", &format!("t{it}"), 0, -20)))));
    let told = |post: &String| {
        let more = post.rsplit_once("And ").and_then(|(_, rest)| rest.replace(',', "").split(' ').next()?.parse().ok());
        post.matches("of bob has finished").count() + more.unwrap_or(0)
    };
    eventually_equal(|| hook.posts().iter().map(told).sum::<usize>().into(), json!(2099));
}

#[test]
fn a_webhook_hears_news_once_through_a_refusal_and_a_restart_and_nothing_of_old_records() {
    let (bench, hook) = (Bench::new(), Hook::start());
    let digest = jiff::Timestamp::from_second(now() + 20).unwrap().strftime("%A %H:%M:%S");
    let events = "events = ['finished', 'failing', 'held', 'digest']\nusers = ['alice']";
    bench.write(
        "data/gridscope.toml",
        format!("{QUICK}digest = '{digest}'\n[[notify.webhooks]]\nurl = '{}'\n{events}", hook.1),
    );
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = follow(&bench, &gateway);
    let idle =
        ended(1, "alice", "old", 0, 86_400).set("RequestCpus", 8).set("RemoteUserCpu", 3600).set("RemoteSysCpu", 0);
    let idle = ["RemoteWallClockTime", "LastRemoteWallClockTime"].iter().fold(idle, |ad, name| ad.set(name, 3600));
    site.append(
        "history",
        &history(&[
            idle.submitted(now() - 90_010).set("JobCurrentStartDate", now() - 90_000),
            ended(2, "alice", "before", 0, 600),
        ]),
    );
    bench.import(&history(&[ended(3, "alice", "imported", 0, 0)]));

    hook.0.lock().unwrap().1 = 503;
    let hostile = "<!channel> @all [here](http://example.org)";
    site.append(
        "history",
        &history(&[
            ended(4, "alice", hostile, 0, 0),
            ended(5, "alice", "second", 3, 0),
            ended(6, "bob", "theirs", 0, 0),
        ]),
    );
    eventually(|| gateway.log().contains("answers 503").then_some(()).ok_or_else(|| gateway.log()));
    hook.0.lock().unwrap().1 = 200;
    let post = hook.told("second of alice has finished: 0 of 1 job succeeded");
    assert_mentions(
        &post,
        &["&lt;!channel&gt; @\u{200b}all [here]\u{200b}(http", "Likely at fault: the task's code", "/tasks/"],
    );

    let waiting = (20..40).map(|it| Ad::idle(it).text("JobBatchName", "doomed").submitted(now()));
    site.append("job_queue.log", &String::from_iter(waiting.chain([held(40, "alice", "stuck")]).map(|ad| ad.logged())));
    eventually_equal(|| bench.json(&["jobs", "--task", "doomed"]).as_array().unwrap().len().into(), json!(20));
    site.append("history", &history(&Vec::from_iter((10..16).map(|it| ended(it, "alice", "doomed", 139, 0)))));
    hook.told("doomed of alice is failing early: 6 of its first 6 attempts failed");
    assert_mentions(&hook.told("stuck of alice has 1 job held"), &["an input file does not exist"]);
    assert_mentions(&hook.told("The week to"), &["- old of alice: 7 core-hours, low CPU load"]);

    drop(gateway);
    let gateway = Gateway::start(&bench, &["serve"]);
    site.url = gateway.url.clone();
    site.start(&[]);
    site.append("history", &history(&[ended(50, "alice", "after", 0, 0)]));
    hook.told("after of alice has finished");
    let all = hook.posts().concat();
    let counts =
        ["second of", "doomed of", "stuck of", "The week to", "old of alice has", "before", "imported", "theirs"];
    assert_eq!(counts.map(|words| all.matches(words).count()), [1, 1, 1, 1, 0, 0, 0, 0], "{all}");
    assert!(!gateway.log().contains("s3cret"));
}

#[test]
fn a_message_survives_a_stop_or_a_crash_during_its_delivery_and_a_change_of_its_webhook() {
    let bench = Bench::new();
    let configure = |url: &str, events: &str| {
        bench.write("data/gridscope.toml", format!("{QUICK}[[notify.webhooks]]\nurl = '{url}'\nevents = {events}"));
    };
    // It takes requests, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    configure(&format!("http://{}/hooks/s3cret", silent.local_addr().unwrap()), "['finished']");
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = follow(&bench, &gateway);
    site.append("history", &history(&[ended(1, "alice", "skim", 0, -20)]));
    let _first = silent.accept().unwrap();
    gateway.terminate();
    let gateway = Gateway::start(&bench, &["serve"]);
    let _second = silent.accept().unwrap();
    drop((gateway, site));

    let hook = Hook::start();
    hook.0.lock().unwrap().1 = 503;
    configure(&hook.1, "['finished']");
    let gateway = Gateway::start(&bench, &["serve"]);
    eventually(|| gateway.log().contains("answers 503").then_some(()).ok_or_else(|| gateway.log()));
    gateway.terminate();
    hook.0.lock().unwrap().1 = 200;
    configure(&hook.1, "['finished', 'held']");
    let gateway = Gateway::start(&bench, &["serve"]);
    hook.told("skim of alice has finished");
    let site = follow(&bench, &gateway);
    site.append("history", &history(&[ended(2, "alice", "reco", 0, 0)]));
    hook.told("reco of alice has finished");
    assert_eq!(hook.posts().concat().matches("skim of").count(), 1);
}

#[test]
fn one_recipient_that_cannot_be_told_holds_back_no_other() {
    let (bench, [refusing, working]) = (Bench::new(), [Hook::start(), Hook::start()]);
    refusing.0.lock().unwrap().1 = 500;
    let webhook = |hook: &Hook| format!("[[notify.webhooks]]\nurl = '{}'\nevents = ['finished']\n", hook.1);
    bench.write("data/gridscope.toml", format!("{QUICK}{}{}", webhook(&refusing), webhook(&working)));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = follow(&bench, &gateway);
    for (cluster, task) in [(1, "skim"), (2, "reco")] {
        site.append("history", &history(&[ended(cluster, "alice", task, 0, -20)]));
        working.told(task);
    }
    refusing.0.lock().unwrap().1 = 200;
    assert_mentions(&refusing.told("reco of alice"), &["skim of alice"]);
}

/// It ends when it is dropped, with its input.
struct MailServer(Child, Bench);

impl MailServer {
    /// With the settings that lead to it.
    fn start() -> (MailServer, String) {
        let (files, identity) = (Bench::embedded(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        files.write("mail.crt", identity.cert.pem());
        files.write("mail.key", identity.signing_key.serialize_pem());
        let mut python = command(std::env::var("GRIDSCOPE_TEST_MAIL_PYTHON").unwrap());
        python.arg(repository().join("tests/mail/server.py")).arg(files.path(""));
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let settings = format!(
            "[notify.mail]\nhost = '127.0.0.1'\nport = {port}\nfrom = 'Monitor <monitor@example.org>'\ndomains = ['example.org']\n\
             user = 'monitor'\npassword_file = '{}'",
            files.write("password", "secret\n")
        );
        (MailServer(process, files), settings)
    }

    fn inbox(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.1.path("inbox")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    fn received(&self, words: &str) -> Value {
        eventually(|| {
            self.inbox()
                .into_iter()
                .find(|it| it.to_string().contains(words))
                .ok_or_else(|| format!("{:?}", self.inbox()))
        })
    }
}

impl Drop for MailServer {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs aiosmtpd and Chromium: run tests/run --all"]
fn mail_goes_to_a_confirmed_address_about_its_owners_jobs_only() {
    let (bench, (mail, settings)) = (Bench::new(), MailServer::start());
    bench.write("data/gridscope.toml", format!("{QUICK}{settings}"));
    let mut serve = bench.command(&["serve"]);
    serve.env("SSL_CERT_FILE", mail.1.path("mail.crt"));
    let gateway = Gateway::spawn(&bench, serve);
    let (site, [alice, bob]) =
        (follow(&bench, &gateway), ["alice", "bob"].map(|it| bench.token(&format!("user --user {it} --origin lab"))));
    let notify = |token: &str, options: &[&str]| {
        let mut client = command(binary("gridscope"));
        client.args(["notify", "--url", &gateway.url]).args(options).env("BEARER_TOKEN", token).output().unwrap()
    };
    for (options, refusal) in [
        (&["--mail", "bob@example.com"][..], "only to addresses at example.org"),
        (&["--mail", "bob@example.org\nBcc: eve@example.org"], "no mail address"),
        (&["--mail", "bob@example.org", "--user", "alice"], "only an admin"),
        (&["--confirm", "0123456789"], "not the code"),
    ] {
        assert_mentions(&text(&notify(&bob, options).stderr), &[refusal]);
    }
    assert_mentions(&stdout(notify(&bob, &["--mail", "bob@example.org"])), &["awaits its code"]);
    in_browser("notifications.mjs", json!({ "url": gateway.url, "token": alice, "inbox": mail.1.path("inbox") }));
    assert!(!stdout(notify(&bob, &[])).contains("alice"));

    mail.1.write("refuse", "");
    site.append(
        "history",
        &history(&[
            ended(1, "alice", "fit ✓\\nBcc: eve@example.org", 0, 0),
            ended(2, "alice", "skim", 0, 0),
            ended(3, "bob", "secret", 0, 0),
        ]),
    );
    eventually(|| {
        Some(stdout(notify(&alice, &[]))).filter(|it| it.contains("try again later")).ok_or_else(|| gateway.log())
    });
    // What is waiting for her outlasts a change of her settings.
    stdout(notify(&alice, &["--mail", "alice@example.org", "--on", "finished,held"]));
    std::fs::remove_file(mail.1.path("refuse")).unwrap();
    let message = mail.received("skim of alice has finished");
    assert_eq!(
        pick(&message, "to headers/Bcc headers/Auto-Submitted"),
        json!([["alice@example.org"], null, "auto-generated"])
    );
    assert_mentions(message["headers"]["Subject"].as_str().unwrap(), &["has finished", "and 1 more"]);
    assert_mentions(message["body"].as_str().unwrap(), &["fit ✓"]);

    // An admin vouches for an address, and a subscription ends with its token.
    bench.run(&["notify", "--mail", "carol@example.org", "--user", "carol", "--origin", "lab", "--on", "finished"]);
    let id =
        gateway.ask_as(&alice, "{ me { subject } }")["data"]["me"]["subject"].as_str().unwrap().replace("token:", "");
    gateway.ask(&format!("mutation {{ revokeToken(id: {id:?}) }}"));
    site.append("history", &history(&[ended(4, "alice", "late", 0, 0), ended(5, "carol", "reco", 0, 0)]));
    mail.received("reco of carol");
    site.append("history", &history(&[ended(6, "carol", "last", 0, 0)]));
    mail.received("last of carol");
    let all = json!(mail.inbox()).to_string();
    assert!(!all.contains("secret") && !all.contains("late of"), "{all}");
}

#[test]
#[ignore = "needs aiosmtpd: run tests/run --all"]
fn a_hanging_webhook_holds_up_no_mail() {
    let (bench, (mail, settings)) = (Bench::new(), MailServer::start());
    let hanging = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook =
        format!("[[notify.webhooks]]\nurl = 'http://{}'\nevents = ['finished']", hanging.local_addr().unwrap());
    bench.write("data/gridscope.toml", format!("{QUICK}{settings}\n{webhook}"));
    let mut serve = bench.command(&["serve"]);
    serve.env("SSL_CERT_FILE", mail.1.path("mail.crt"));
    let gateway = Gateway::spawn(&bench, serve);
    let site = follow(&bench, &gateway);
    site.append("history", &history(&[ended(1, "bob", "skim", 0, -20)]));
    let (connection, _) = hanging.accept().unwrap();

    bench.run(&["notify", "--mail", "carol@example.org", "--user", "carol", "--origin", "lab", "--on", "finished"]);
    site.append("history", &history(&[ended(2, "carol", "reco", 0, 0)]));
    mail.received("reco of carol");
    connection.set_nonblocking(true).unwrap();
    let rest = std::io::read_to_string(&connection);
    assert_eq!(rest.unwrap_err().kind(), std::io::ErrorKind::WouldBlock, "the gateway still waits for the webhook");
}

#[test]
#[ignore = "needs Prometheus and Alertmanager: run tests/run --all"]
fn an_incident_fires_in_alertmanager_until_it_closes() {
    let (bench, alertmanager, hook) = (Bench::new(), Alertmanager::start(), Hook::start());
    let webhook = format!("[[notify.webhooks]]\nurl = '{}'\nevents = ['incident']\n", hook.1);
    let channel = format!("[[notify.alertmanagers]]\nurl = 'http://{}'\nlabels.team = 'hpc'", alertmanager.address);
    bench.write("data/gridscope.toml", format!("{QUICK}{webhook}{channel}"));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = follow(&bench, &gateway);
    let jobs = |clusters: std::ops::Range<u32>, code| {
        let job = |cluster: u32| {
            let user = ["alice", "bob", "carol", "dave"][cluster as usize % 4];
            let ad = ended(cluster, user, user, code, 0).text("LastRemoteHost", &format!("wn{}", cluster % 7));
            ad.text("MATCH_GLIDEIN_CMSSite", "T2 \\\"A")
        };
        site.append("history", &history(&Vec::from_iter(clusters.map(job))));
    };
    jobs(1..61, 8021);
    let keys = "labels/alertname labels/place labels/team annotations/summary";
    eventually_equal(
        || alertmanager.firing(keys),
        json!([["GridscopeIncident", "T2 \"A", "hpc", "Jobs fail at T2 \"A"]]),
    );

    let metrics = gateway.http("GET /metrics/sites", Some(&bench.token("support --read-only")), "").1;
    assert_mentions(
        &metrics,
        &[
            r#"gridscope_last_hour_attempts{site="T2 \"A",outcome="failed"} 60"#,
            r#"gridscope_incident_open{kind="site",place="T2 \"A",part="",silenced="false"} 1"#,
            r#"gridscope_agents{origin="lab",kind="scheduler",state="ok"} 1"#,
        ],
    );
    let file = std::fs::File::open(bench.write("metrics", &metrics)).unwrap();
    stdout(command(prometheus::program("promtool")).args(["check", "metrics"]).stdin(file).output().unwrap());
    let public = gateway.http("GET /metrics", None, "").1;
    assert!(
        public.contains("gridscope_disk_free_bytes{") && !public.contains("T2") && !public.contains("lab"),
        "{public}"
    );

    jobs(100..900, 0);
    eventually_equal(|| alertmanager.firing(keys), json!([]));
    hook.told("Closed: Jobs fail at T2");
}

#[test]
fn a_budget_is_reported_when_most_and_when_all_of_it_is_used() {
    let (bench, hook) = (Bench::new(), Hook::start());
    bench.write("data/gridscope.toml", format!("{QUICK}[[notify.webhooks]]\nurl = '{}'\nevents = ['budget']", hook.1));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = follow(&bench, &gateway);
    bench.run(&["budgets", "--set", "bio", "--core-hours", "1", "--since", "1d", "--origin", "lab"]);
    let job =
        |cluster, cpus: u32| ended(cluster, "alice", "fit", 0, 5).text("ProjectName", "bio").set("RequestCpus", cpus);
    site.append("history", &history(&[job(1, 51)]));
    hook.told("The project bio has used 85 % of its budget");
    site.append("history", &history(&[job(2, 10)]));
    hook.told("The project bio has used all of its budget");
    assert_eq!(hook.posts().concat().matches("of its budget").count(), 2);
}
