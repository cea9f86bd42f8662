//! `muster web` in a real browser, and the server's metrics.

use std::net::TcpListener;

use crate::browser::{Browser, Listener};
use crate::site::Site;

const MARKUP: &str = "<img src=x onerror=document.title=1>";

fn web(site: &Site) -> Listener {
    Listener::start(site, "muster web", |line| Some(line.into()))
}

#[test]
#[ignore = "needs Chromium"]
fn a_job_is_written_checked_submitted_watched_and_cancelled() {
    let site = Site::new();
    let web = web(&site);
    let browser = Browser::open(&site, &web.1);
    site.write(
        "work",
        format!(
            "#!/bin/bash\necho '{MARKUP}'; cd; until [ -e more ]; do sleep 0.02; done; echo 'and €more'; sleep 600"
        ),
    );
    site.run("chmod +x work");

    browser.press("New job");
    browser.see("No findings");
    browser.type_in("kind", "openmp");
    browser.see("4 threads");
    browser.type_in("program", "./work");
    browser.type_in("cpus-per-task", "39");
    browser.see("Use --cpus-per-task=4");

    browser.type_in("cpus-per-task", "\u{e003}");
    browser.see("3 threads");
    browser.press("Submit");
    browser.see(MARKUP);
    site.write("more", "");
    browser.see("and €more");
    browser.evaluate("new Promise(done => setInterval(() => document.querySelector('figure .plot') && done(), 20))");

    browser.confirm("Requeue job 1");
    browser.see("Attempts");
    site.run("eventually prints 1 squeue -h -t R -O RestartCnt:1");
    browser.see("has run for");
    browser.confirm("Cancel job 1");
    browser.see("Run job 1 again");
    assert_eq!(
        browser.evaluate("[document.images.length, document.title]").to_string(),
        r#"[0,"1 · muster"]"#
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_cluster_and_its_jobs_are_shown_as_they_change() {
    let site = Site::with_nodes(
        r#"name = "physics"
        approval_above = "12:00:00"
        licenses = { matlab = 4 }
        node = [{ names = "node[1-6]", cpus = 32, memory_mb = 65536 }, { names = "gpu1", cpus = 16, memory_mb = 65536, gpus = ["4"] }]"#,
    );
    site.run(
        "run() { sbatch -Q -J \"$@\" --wrap 'sleep 600'; }
        scontrol update NodeName=node6 State=DRAIN Reason='new memory'
        run train -G3 -c12 -t360; run climate -N3 --exclusive -t240; run filter -c20 -L matlab:2 -t60; run mesh -c8 -t120
        run plasma -N5 --exclusive -t180; run spectra -N2 --exclusive -t300; run month -t30-0",
    );
    let web = web(&site);
    let browser = Browser::open(&site, &web.1);
    for text in ["3 waiting", "3 / 4 GPUs", "2 / 4", "5 plasma"] {
        browser.see(text);
    }
    browser.photograph(&site, "cluster");

    browser.press("Jobs");
    browser.see("spectra");
    site.run(&format!("sbatch -J '{MARKUP}' -N5 --exclusive -t500 --wrap true"));
    browser.see(MARKUP);
    browser.type_in("text", "ONERROR");
    browser.evaluate(
        "new Promise(done => setInterval(() => document.querySelector('table').rows.length == 2 && done(), 20))",
    );
    browser.press("8");
    browser.press("Hold job 8");
    browser.press("Release job 8");
    browser.see("Released job 8");
    assert_eq!(browser.evaluate("document.images.length"), 0);

    browser.go(&format!("{}#admin", web.1));
    for text in ["month", "new memory", "CPU hours"] {
        browser.see(text);
    }
    browser.confirm("Approve job 7");
    browser.confirm("Resume node6");
    site.run("eventually prints '' sinfo -hR; eventually sh -c '! squeue -j 7 -o %r | grep -i -e approv -e held'");
}

#[test]
#[ignore = "needs Chromium"]
fn five_thousand_nodes_fit_in_two_screens_and_none_that_is_silent_looks_free() {
    let site = Site::with_nodes(r#"node = [{ names = "n[1-2]", cpus = 4, memory_mb = 4000 }]"#);
    site.run(r#"sed -i 's/n\[1-2\]/n[1-5000]/' .config/muster/muster.toml; scontrol reconfigure"#);
    let web = web(&site);
    let browser = Browser::open(&site, &web.1);
    browser.see("4,998 not responding");
    browser.see("8 free of 20,000");
    browser.photograph(&site, "many-nodes");
    let height = browser.evaluate("document.querySelector('.cells').offsetHeight");
    assert!(height.as_u64().unwrap() < 1000, "{height}");
    browser.press("2 idle");
    browser.see("0 / 4 CPUs");
}

#[test]
#[ignore = "needs curl"]
fn the_api_counts_every_attempt_plans_far_back_and_requeues_an_old_job_once() {
    let site = Site::configured("ended_job_seconds = 0");
    let web = web(&site);
    let api = |path: &str, more: &str| -> serde_json::Value {
        serde_json::from_str(&site.run(&format!("curl -s {more} '{}api/{path}'", web.1))).unwrap()
    };
    site.run(
        "sbatch -Q -A lab --wrap '[ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }'
        eventually prints '' squeue -h -t all",
    );
    assert_eq!(api("accounts", "")["accounts"][0]["jobs"], 2);
    for _ in 0..2 {
        assert_eq!(
            api("jobs/1/requeue", "-X POST -H 'Idempotency-Key: k'")["done"].to_string(),
            "[2]"
        );
    }
    site.run(
        "eventually prints '' squeue -h -t all; held=$(submit -H --wrap true)
        for _ in $(seq 35); do sbatch -Q -d afterok:$held --wrap true; done
        sbatch -Q -J far --nice=1000 --begin=now+5days --wrap true",
    );
    let timeline = api("timeline", "");
    assert_eq!(timeline["jobs"][0]["name"], "far");
    assert_eq!([&timeline["planned"], &timeline["counts"]["PENDING"]], [1, 37]);
}

#[test]
#[ignore = "needs curl"]
fn a_sites_app_is_reached_from_a_terminal_only_by_its_secret() {
    let site = Site::new();
    let command = "python3 -c 'import os, http.server as h, socketserver as s
class Files(h.SimpleHTTPRequestHandler):
    def log_message(*_): pass
s.ThreadingUnixStreamServer(os.environ[\"MUSTER_APP_SOCKET\"], Files).serve_forever()'";
    let file = format!("\u{feff}title = 'Files'\ncommand = \"\"\"\n{command}\n\"\"\"\n");
    site.write(".config/muster/apps/files.toml", file.replace('\n', "\r\n"));
    site.write(
        ".config/muster/apps/broken.toml",
        "title = 'Broken'\ncommand = 'nosuch-app'",
    );
    site.run("head -c 3000000 /dev/urandom >data");
    let app = Listener::start(&site, "muster app files -c2", |line| Some(line.into()));
    site.expect(
        &format!(
            "url={}; status() {{ curl -so /dev/null -w '%{{http_code}}\\n' \"$@\"; }}
            curl -s ${{url}}data | cmp - data; squeue -h -o '%j %C'
            status ${{url%?/}}x/data; status -H 'Origin: http://127.0.0.1:1' ${{url}}data",
            app.1
        ),
        &["files 2", "403", "403"],
    );
    site.expect_complaint("muster app broken", "did not find the command nosuch-app");
    site.expect_complaint("muster app jupiter", "the apps are broken, code, files, jupyter");
}

#[test]
#[ignore = "needs Chromium"]
fn only_the_page_itself_and_scripts_that_have_the_secret_are_answered() {
    let site = Site::new();
    let other = web(&site);
    let web = web(&site);
    site.run("sbatch -H --wrap true");
    let browser = Browser::open(&site, &format!("{}api/cluster", other.1));
    browser.evaluate(&format!(
        "fetch('{}api/jobs/1/cancel', {{ method: 'POST', mode: 'no-cors' }}).catch(() => null)",
        web.1
    ));
    site.expect(
        &format!(
            "url={}; status() {{ curl -so /dev/null -w '%{{http_code}}\\n' \"$@\"; }}
            status ${{url%/*/}}/api/jobs; status ${{url%?/}}x/api/jobs; status -H 'Host: evil.example' ${{url}}api/jobs
            status -H 'Origin: http://127.0.0.1:1' -X POST ${{url}}api/jobs/1/cancel; status -H 'Sec-Fetch-Site: cross-site' ${{url}}api/jobs
            squeue -h -o %T; status -H 'Host: localhost:9000' -H 'Origin: http://localhost:9000' -X POST ${{url}}api/jobs/1/cancel
            status ${{url}}api/jobs/77; curl -s --json '{{\"script\": \"#!/bin/sh\\ntrue\"}}' ${{url}}api/jobs",
            web.1
        ),
        &["403", "403", "403", "403", "403", "PENDING", "200", "400", r#"{"id":"2","warnings":""}"#],
    );
}

#[test]
#[ignore = "needs Chromium"]
fn metrics_count_jobs_nodes_and_waits() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = Site::configured(&format!("metrics = \"{address}\""));
    let metrics = site.run(&format!(
        "fails sbatch -W --wrap false; sbatch -c3 -w node1 --wrap \"$until_go\"; sbatch -H -a 1-5 --wrap true
        scontrol update NodeName=node2 State=DRAIN Reason=test; curl -s http://{address}/metrics"
    ));
    for line in [
        r#"muster_jobs{partition="main",state="pending"} 5"#,
        r#"muster_jobs{partition="main",state="running"} 1"#,
        r#"muster_jobs_ended_total{state="failed"} 1"#,
        r#"muster_nodes{state="drained"} 1"#,
        r#"muster_cpus_used{node="node1"} 3"#,
        "muster_wait_seconds_count 2",
    ] {
        assert!(
            metrics.lines().any(|reported| reported == line),
            "no {line} in {metrics}"
        );
    }
}
