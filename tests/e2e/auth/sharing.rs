//! What one person shows to another: links, tags and notes, a cluster's nodes, and support's view of an account.

use serde_json::{Value, json};

use crate::support::agent::Site;
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::node::lines;
use crate::support::report::{PARTS, column, part};
use crate::support::*;

/// With the ids of ada's job and of ben's, which are of one project.
fn two_jobs() -> (Bench, Gateway, [String; 2]) {
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[slurm]\nscripts = true");
    for (id, user) in [(1, "ada"), (2, "ben")] {
        let data =
            json!({ "flops_any": by_node("GFLOP/s", [json!([id, id])]), "mem_bw": by_node("GB/s", [json!([5, 5])]) });
        bench.import_archived(id, 1, 120, data, json!({ "user": user, "metaData": { "jobScript": "KEY=secret" } }));
    }
    let gateway = Gateway::start(&bench, &["serve"]);
    let ids = ["1", "2"].map(|id| gateway.ask(&format!("{{ job(id: \"{id}\") {{ id }} }}"))["job"]["id"].to_string());
    (bench, gateway, ids)
}

#[test]
fn a_link_opens_its_job_and_nothing_else_until_it_or_its_makers_token_ends() {
    let (bench, gateway, [own, other]) = two_jobs();
    let [ada, ben, lead] = ["user --user ada", "user --user ben", "lead --project p"].map(|role| bench.token(role));
    let share = |token: &str, arguments: &str| {
        gateway.ask_as(token, &format!("mutation {{ shareJob(job: {arguments}) {{ id path }} }}"))
    };
    let made = |token: &str, arguments: &str| {
        let link = share(token, arguments)["data"]["shareJob"].take();
        (link["id"].to_string(), link["path"].as_str().unwrap().strip_prefix("/shared#").unwrap().to_owned())
    };
    let open = |body: Value| gateway.http("POST /shared", None, &body.to_string());
    let status = |code: &str| open(json!({ "code": code })).0;
    let revoke = |token: &str, id: &str| {
        gateway.ask_as(token, &format!("mutation {{ revokeShareLink(id: {id}) }}"))["data"]["revokeShareLink"].take()
    };
    assert_mentions(&share(&ada, &other).to_string(), &["no job that you may see"]);
    assert_mentions(&share(&bench.token("support --read-only"), &own).to_string(), &["can change nothing"]);
    assert_mentions(&share(&ada, &format!("{own}, expires: 4000000000")).to_string(), &["within 90 days"]);

    let (id, code) = made(&ada, &own);
    let (_, shown) = open(json!({ "code": code, "id": "2", "job": other, "query": "{ jobs { nodes { user } } }" }));
    assert!(
        shown.contains("\"Job 1\"") && ["Job 2", "\"ben\"", "secret"].iter().all(|word| !shown.contains(word)),
        "{shown}"
    );
    assert!(open(json!({ "code": code, "form": "pdf" })).1.starts_with("{\"pdf\":\"JVBER"));
    assert_eq!(open(json!({ "code": code, "choice": { "job": "2" } })).0, 400);
    for line in ["POST /graphql", "GET /es", "POST /ingest", "POST /session"] {
        assert_eq!(gateway.http(line, Some(&code), &json!({ "code": code }).to_string()).0, 401, "{line}");
    }
    assert!(status(&ada) == 404 && !bench.stores(&code) && !gateway.log().contains(&code));
    assert_eq!(
        (revoke(&ben, &id), status(&code), revoke(&ada, &id), status(&code)),
        (json!(false), 200, json!(true), 404)
    );

    let (id, code) = made(&lead, &own);
    assert_eq!((status(&code), revoke(&ada, &id), status(&code)), (200, json!(true), 404));
    let (_, code) = made(&lead, &own);
    let token = gateway.ask_as(&lead, "{ me { subject } }")["data"]["me"]["subject"].take();
    bench.run(&["token", "--revoke", token.as_str().unwrap().strip_prefix("token:").unwrap()]);
    assert_eq!(status(&code), 404);
    let (_, code) = made(&ada, &format!("{own}, expires: {}", jiff::Timestamp::now().as_second() + 5));
    eventually_equal(|| json!(status(&code)), json!(404));
}

#[test]
fn a_private_remark_and_a_script_stay_with_their_owner_also_in_supports_view() {
    let (bench, gateway, [own, other]) = two_jobs();
    let [ada, ben, lead, support] =
        ["user --user ada", "user --user ben", "lead --project p", "support"].map(|role| bench.token(role));
    let add = |token: &str, job: &str, remark: &str| {
        gateway.ask_as(token, &format!("mutation {{ addRemark(job: {job}, remark: {{{remark}}}) {{ id }} }}"))
    };
    add(&ada, &own, "kind: tag, text: \"slow\"");
    add(&ada, &own, "kind: note, text: \"ask ben\"");
    add(&ada, &own, "kind: tag, text: \"paper\", shared: true");
    let paper = add(&ada, &own, "kind: tag, text: \" paper \", shared: true")["data"]["addRemark"]["id"].to_string();
    add(&ben, &other, "kind: tag, text: \"slow\", shared: true");
    assert_mentions(&add(&ada, &own, "kind: tag, text: \"a\\tb\"").to_string(), &["one line"]);

    let query =
        "{ job(id: \"1\") { remarks { text } } jobs(filter: {tag: \"slow\"}) { nodes { job } } roofline { description }
        groups(filter: {tag: [\"paper\", \"none\"]}) { count } jobReport(id: \"1\") { sections { listing } } }";
    let seen = |token: &str, extensions: Value| {
        let body = json!({ "query": query, "extensions": extensions }).to_string();
        let (_, answer) = gateway.http("POST /graphql", Some(token), &body);
        let data = serde_json::from_str::<Value>(&answer).unwrap()["data"].take();
        let figures = pick(&data, "groups/0/count roofline/description");
        json!([
            pick(&data["job"]["remarks"], "text"),
            pick(&data["jobs"]["nodes"], "job"),
            figures,
            answer.contains("secret")
        ])
    };
    let (plain, as_ada) = (|token| seen(token, json!({})), json!({ "viewAs": { "user": "ada", "origin": "local" } }));
    let [one, two] = ["1 job with both.", "2 jobs with both."];
    assert_eq!(
        seen(&bench.token("user --user ada"), json!({})),
        json!([[["slow"], ["ask ben"], ["paper"]], [["1"]], [1, one], true])
    );
    assert_eq!(plain(&ben), json!([[null], [["2"]], [0, one], false]));
    assert_eq!(plain(&lead), json!([[["paper"]], [["2"]], [1, two], false]));
    assert_eq!(seen(&support, as_ada.clone()), json!([[["paper"]], [], [1, one], true]));
    assert_eq!(seen(&lead, as_ada), json!([[null], [null], [null, null], false]));
    assert_mentions(&gateway.log(), &["asked for an account's view"]);

    let remove = |token: &str| gateway.ask_as(token, &format!("mutation {{ removeRemark(job: {own}, id: {paper}) }}"));
    assert_mentions(&remove(&lead).to_string(), &["only its author"]);
    assert_eq!(remove(&ada)["data"]["removeRemark"], true);
    assert_eq!(plain(&lead), json!([[], [["2"]], [0, two], false]));
}

#[test]
fn others_jobs_show_on_a_node_only_as_in_use() {
    let (bench, start) = (Bench::new(), jiff::Timestamp::now().as_second() - 300);
    let job = |id: u32, user: &str, hosts: &str, nodes: u32| {
        format!(
            "JobId={id} JobName=of-{user} UserId={user}(5) GroupId=g(5) JobState=RUNNING RunTime=00:04:00 SubmitTime={start} StartTime={start} \
             NodeList={hosts} TRES=cpu={nodes},node={nodes},gres/gpu={nodes} Nodes={hosts} CPU_IDs=0 GRES=gpu:1(IDX:{id})\n"
        )
    };
    bench.import(&(job(1, "ada", "g1", 1) + &job(2, "ben", "g[1-2]", 2)));
    let gateway = Gateway::start(&bench, &["serve"]);
    let gpus = (0..3).map(|gpu| {
        lines("nv_util", &format!("g1,type=accelerator,type-id={gpu}"), start + 60, [10.0 * f64::from(gpu); 3])
    });
    Site::of(&bench, "local", &gateway.url)
        .send_lines(&(gpus.collect::<String>() + &lines("load", "g2", start - 3600, [1.0])), "");
    let query = format!(
        "{{ cluster(metric: \"gpu_used\") {{ jobs {{ user name }} nodes {{ name value jobs hasOthers gpus {{ value job inUse }} }} }}
            nodeReport(node: \"g1\") {{ {PARTS} }} }}"
    );
    let seen = |role: &str| gateway.ask_as(&bench.token(role), &query)["data"].take();
    let ada = seen("user --user ada");
    let nodes = &ada["cluster"]["nodes"];
    assert_eq!(pick(nodes, "name value jobs hasOthers"), json!([["g1", 10.0, [0], true], ["g2", null, [], true]]));
    assert_eq!(
        pick(&nodes[0]["gpus"], "value job inUse"),
        json!([[0.0, null, false], [10.0, 0, true], [20.0, null, true]])
    );
    let mut names: Vec<String> = serde_json::from_value(column(&ada["nodeReport"], "Jobs", "Job", "texts")).unwrap();
    names.sort();
    assert!(names == ["1", "in use"] && !ada.to_string().contains("ben"), "{ada}");
    assert_eq!(part(&ada["nodeReport"], "charts", "GPU utilization")["lines"][2]["label"], "GPU 2");
    assert_eq!(pick(&seen("site-admin --site local")["cluster"]["nodes"], "hasOthers"), json!([[false], [false]]));
    // Anyone can report a host at any site, and must not learn by that when others' jobs ran there.
    Site::of(&bench, "elsewhere", &gateway.url).send_lines(&lines("load", "g1", start, [1.0]), "site = 'local'");
    bench.run(&["import", "--origin", "elsewhere", &bench.write("more", job(3, "eve", "g9", 1))]);
    let eve = seen("user --user eve --origin elsewhere");
    assert_eq!(pick(&eve["cluster"]["nodes"], "name hasOthers"), json!([["g1", false]]));
    assert_eq!(part(&eve["nodeReport"], "tables", "Jobs"), Value::Null);
    for stranger in ["user --user eve --origin local", "site-admin --site other --allow-unknown", "manager"] {
        assert_eq!(seen(stranger), json!({ "cluster": null, "nodeReport": null }), "{stranger}");
    }
}
