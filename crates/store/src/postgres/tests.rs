//! Connections to a real PostgreSQL, which are made or refused just when its own `psql` makes or refuses them.

use std::net::TcpListener;
use std::process::Stdio;

use super::Postgres;
use crate::scratch::ScratchPostgres;

const MAKE_CERTIFICATES: &str = r#"set -e; umask 077
    new() { openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout $1.key -out $1.crt -subj /CN=$2 "${@:3}"; }
    issue() { new $1 $2 -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false "${@:3}"; }
    new ca authority; new other other; new self localhost
    issue server db -addext subjectAltName=DNS:localhost
    issue client certified
    faketime 2020-01-01 bash -c "$(declare -f new issue); issue old localhost"
    printf 'local all all trust\nhostssl all certified all cert\nhost all muster all trust\n' >data/pg_hba.conf"#;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn refusal(url: &str) -> Option<String> {
    Postgres::connect_checked(url).err().map(|error| error.to_string())
}

#[test]
#[ignore = "needs PostgreSQL, openssl and faketime"]
fn tls_is_as_in_libpq_and_a_refusal_says_what_is_wrong() {
    let server = ScratchPostgres::new().unwrap();
    server.run("bash", &["-c", MAKE_CERTIFICATES]).unwrap();
    server
        .run("psql", &[&server.url(), "-c", "CREATE USER certified"])
        .unwrap();
    let check = |certificate: &str, cases: &[(&str, &str, Option<&str>)]| {
        let port = free_port();
        let tls = match certificate {
            "none" => String::new(),
            name => format!(
                "-c ssl=on -c ssl_ca_file=../ca.crt -c ssl_cert_file=../{name}.crt -c ssl_key_file=../{name}.key"
            ),
        };
        server.listen_on(port, &tls).unwrap();
        for (who, query, cause) in cases {
            let query = query.replace('@', &format!("{}/", server.dir().display()));
            let url = format!("postgres://{who}:{port}/postgres?{query}");
            let said = refusal(&url);
            let is_as_expected = match (&said, cause) {
                (Some(said), Some(cause)) => said.contains(cause),
                (said, cause) => said.is_none() && cause.is_none(),
            };
            assert!(is_as_expected, "{url}: {said:?}");
            assert_eq!(server.run("psql", &[&url, "-c", ""]).is_ok(), cause.is_none(), "{url}");
        }
    };
    let (by_name, by_number) = ("muster@localhost", "muster@127.0.0.1");
    let full = "sslmode=verify-full&sslrootcert=@ca.crt";
    check(
        "none",
        &[
            (by_name, "sslmode=prefer", None),
            (by_name, "sslmode=require", Some("TLS")),
        ],
    );
    check(
        "server",
        &[
            (by_name, "sslmode=disable", None),
            (by_name, "sslmode=require", None),
            (by_name, full, None),
            (by_name, "sslmode=verify-full", Some("add sslrootcert")),
            (
                by_name,
                "sslmode=require&sslrootcert=@other.crt",
                Some("issued by CN=authority"),
            ),
            (by_name, "sslmode=verify-ca&sslrootcert=@missing", Some("cannot read")),
            (by_number, "sslmode=verify-ca&sslrootcert=@ca.crt", None),
            (by_number, full, Some("not for 127.0.0.1")),
            (
                "certified@localhost",
                "sslmode=allow&sslcert=@client.crt&sslkey=@client.key",
                None,
            ),
            ("certified@localhost", full, Some("client certificate")),
        ],
    );
    check("self", &[(by_name, "sslmode=verify-full&sslrootcert=@self.crt", None)]);
    check(
        "old",
        &[
            (by_name, "sslmode=require", None),
            (by_name, full, Some("expired at 2020")),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_accepts_and_says_nothing_is_given_up_for_the_next() {
    let (server, port) = (ScratchPostgres::new().unwrap(), free_port());
    server.listen_on(port, "").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap();
    let url = |hosts: String| format!("postgres://muster@{hosts}/postgres?connect_timeout=3");
    assert!(
        refusal(&url(silent.to_string()))
            .unwrap()
            .contains("no connection was made in 3 s")
    );
    assert_eq!(refusal(&url(format!("{silent},127.0.0.1:{port}"))), None);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn pgbouncer_will_do_only_with_a_session_for_each_connection() {
    let server = ScratchPostgres::new().unwrap();
    let dir = server.dir().display();
    std::fs::write(server.dir().join("users"), "\"muster\" \"\"\n").unwrap();
    for (mode, is_refused) in [("session", false), ("transaction", true)] {
        let port = free_port();
        let settings = format!(
            "[databases]\n* = host={dir} port=5432\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = {mode}\n"
        );
        std::fs::write(server.dir().join("pool.ini"), settings).unwrap();
        let mut command = server.command("/usr/sbin/pgbouncer");
        let mut pooler = command.arg("pool.ini").stderr(Stdio::null()).spawn().unwrap();
        while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(pooler.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        let said = refusal(&format!("postgres://muster@127.0.0.1:{port}/postgres"));
        pooler.kill().and_then(|()| pooler.wait()).unwrap();
        assert_eq!(
            said.map(|said| said.contains("pool_mode = session")),
            is_refused.then_some(true)
        );
    }
}
