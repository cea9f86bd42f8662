//! `slurmrestd`, through curl.

use serde_json::Value;

use crate::site::Site;

/// `ask METHOD PATH [BODY] [CURL OPTION...]` prints the status, and leaves the answer in the file `answer`.
const START: &str = r#"slurmrestd unix:rest.sock 2>rest.log & trap "kill $!" EXIT
    eventually test -S rest.sock; export $(scontrol token)
    ask() {
        curl -sS --unix-socket rest.sock -o answer -w '%{http_code}\n' -H "X-SLURM-USER-TOKEN: $SLURM_JWT" \
            -X $1 "http://rest/${2/\//\/v0.0.44\/}" ${3:+--data-binary "$3"} "${@:4}"
    }
    job() { echo '{"job": {"current_working_directory": "'$HOME'", '"$1"'}}'; }
    "#;

fn answer(site: &Site) -> Value {
    serde_json::from_slice(&std::fs::read(site.path("answer")).unwrap()).unwrap()
}

#[test]
#[ignore = "needs curl"]
fn a_job_is_submitted_once_for_its_key_and_then_changed_and_cancelled() {
    let site = Site::new();
    let script = r##"first=$(job '"script": "#!/bin/sh\necho $A $1", "argv": ["x", "b"], "environment": ["A=a"], "standard_output": "out"')
        for try in 1 2; do ask POST slurm/job/submit "$first" -H 'Idempotency-Key: one'; finish 1; done; cat out
        ask POST slurm/job/submit "$(job '"script": "#!/bin/sh\ntrue", "hold": true, "time_limit": {"set": true, "number": 5}')"
        ask POST slurm/job/2 '{"name": "later", "tasks": 3}'; squeue -h -o '%i %j %C %l'
        ask DELETE slurm/job/2; ask GET slurm/job/3
        ask POST slurm/job/allocate "$(job '"nodes": "2"')"; srun --jobid=3 true
        ask GET slurmdb/job/2"##;
    site.expect(
        &[START, script].concat(),
        &[
            "200",
            "200",
            "a b",
            "200",
            "200",
            "2 later 3 5:00",
            "200",
            "404",
            "200",
            "200",
        ],
    );
    assert_eq!(answer(&site)["jobs"][0]["state"]["current"][0], "CANCELLED");
}

#[test]
#[ignore = "needs curl"]
fn a_bad_request_gets_its_cause_and_changes_nothing() {
    let site = Site::new();
    let script = r##"ask POST slurm/job/submit '{"job": '
        ask POST slurm/job/submit "$(job '"script": "#!/bin/sh\ntrue", "reboot": true')"; grep -o 'reboot.. is not supported' answer | uniq
        head -c 17M /dev/zero >large; ask POST slurm/job/submit @large
        ask DELETE slurm/jobs '{}'; ask GET slurm/nothing; ask GET 'slurmdb/jobs?exit_code=1'
        ask POST slurmdb/accounts '{"accounts": [{"name": "good"}, {"name": "a b"}]}'; sacctmgr -nP show account format=account
        ask POST slurm/job/submit "$(job '"script": "#!/bin/sh\ntrue", "partition": "none"')"; squeue -h"##;
    site.expect(
        &[START, script].concat(),
        &[
            "400",
            "400",
            r#"reboot\" is not supported"#,
            "413",
            "400",
            "404",
            "400",
            "400",
            "root",
            "400",
        ],
    );
    assert_eq!(answer(&site)["errors"][0]["error"], "Invalid partition name specified");
}

#[test]
#[ignore = "needs curl"]
fn a_token_outlasts_a_restart_but_not_its_time_or_its_revocation() {
    let site = Site::new();
    site.run("scontrol token >kept");
    site.crash();
    let script = "export $(cat kept); ask GET slurm/ping; SLURM_JWT=${SLURM_JWT}x ask GET slurm/ping
        scontrol token revoke; ask GET slurm/ping
        export $(scontrol token lifespan=1); eventually prints 401 ask GET slurm/ping; grep -o 'has expired' answer";
    site.expect(
        &["muster up >/dev/null\n", START, script].concat(),
        &["200", "401", "401", "has expired"],
    );
}

#[test]
#[ignore = "needs curl"]
fn accounts_that_are_read_can_be_sent_back_and_changed() {
    let site = Site::new();
    let script = r#"ask POST slurmdb/qos '{"qos": [{"name": "short", "flags": ["DENY_LIMIT"], "limits": {"max": {"wall_clock": {"per": {"job": 30}}}}}]}'
        ask POST slurmdb/accounts_association '{"association_condition": {"accounts": ["physics"], "association": {"grptres": [{"type": "cpu", "count": 4}]}}}'
        ask POST slurmdb/associations '{"associations": [{"account": "physics", "user": "usera", "qos": ["short"], "max": {"jobs": {"active": 2}}}]}'
        for kind in qos accounts users associations; do ask GET slurmdb/$kind >/dev/null; cp answer sent; ask POST slurmdb/$kind @sent; done
        sacctmgr -nP show qos short format=flags,maxwall; sacctmgr -nP show assoc account=physics format=user,grptres,maxjobs,qos
        ask DELETE slurmdb/user/usera; ask DELETE slurmdb/user/usera"#;
    site.expect(
        &[START, script].concat(),
        &[
            "200",
            "200",
            "200",
            "200",
            "200",
            "200",
            "200",
            "DenyOnLimit|00:30:00",
            "|cpu=4||normal",
            "usera||2|short",
            "200",
            "404",
        ],
    );
}

#[test]
#[ignore = "needs curl and openssl"]
fn it_speaks_tls() {
    Site::new().expect(
        r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rest -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert 2>/dev/null
        slurmrestd --tls-cert cert --tls-key key 127.0.0.1:0 2>log & trap "kill $!" EXIT
        eventually grep https log; export $(scontrol token)
        curl -sS --cacert cert -H "Authorization: Bearer $SLURM_JWT" $(grep -o 'https.*' log)/slurm/v0.0.41/ping | grep -o '"pinged":"UP"'"#,
        &[r#""pinged":"UP""#],
    );
}
