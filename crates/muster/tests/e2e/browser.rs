//! Headless Chromium, through chromedriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::site::Site;

/// A process whose first words say where it listens.
pub(crate) struct Listener(Child, pub String);

impl Listener {
    pub(crate) fn start(site: &Site, command: &str, address: fn(&str) -> Option<String>) -> Self {
        let mut child = site
            .shell(&format!("exec {command}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let address = lines.map_while(Result::ok).find_map(|line| address(&line));
        Self(child, address.unwrap())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Browser(Listener);

impl Browser {
    pub(crate) fn open(site: &Site, url: &str) -> Self {
        let port = |line: &str| {
            Some(format!(
                "http://127.0.0.1:{}/session",
                line.split_once("successfully on port ")?.1.trim_end_matches('.')
            ))
        };
        let mut browser = Self(Listener::start(site, "chromedriver --port=0", port));
        let quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync window-size=1280,900";
        let args = Vec::from_iter(
            quiet
                .split(' ')
                .chain(nix::unistd::geteuid().is_root().then_some("no-sandbox")),
        );
        let wishes =
            json!({ "goog:chromeOptions": { "args": args }, "timeouts": { "script": 120_000, "implicit": 100_000 } });
        let session = browser.post("", &json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.0.1 += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.go(url);
        browser
    }

    fn curl(&self, path: &str, words: &[&str]) -> Value {
        let output = Command::new("curl")
            .args(["--silent", "--noproxy", "*", &format!("{}{path}", self.0.1)])
            .args(words)
            .output()
            .unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["value"].take()
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let answer = self.curl(path, &["--json", &body.to_string()]);
        assert!(answer.get("error").is_none(), "{path} {body}: {}", answer["message"]);
        answer
    }

    pub(crate) fn go(&self, url: &str) {
        self.post("/url", &json!({ "url": url }));
    }

    /// The value of an expression, which may be a promise.
    #[track_caller]
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            &json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// Waits until the page has this text.
    #[track_caller]
    pub(crate) fn see(&self, text: &str) {
        let wanted = json!(text);
        let page = self.evaluate(&format!(
            "new Promise(done => {{
                const look = () => document.body.innerText.includes({wanted}) && done(document.body.innerText);
                setInterval(look, 20); setTimeout(() => done(document.body.innerText), 100000);
            }})"
        ));
        assert!(page.as_str().unwrap().contains(text), "no {text:?} in: {page}");
    }

    #[track_caller]
    pub(crate) fn press(&self, label: &str) {
        self.evaluate(&format!(
            "new Promise(done => {{
                const timer = setInterval(() => {{
                    const within = document.querySelector('dialog[open]') ?? document;
                    const found = [...within.querySelectorAll('a, button:enabled')].find(own => [own.innerText, own.ariaLabel].includes({}));
                    if (found) clearInterval(timer), found.click(), done();
                }}, 20);
            }})",
            json!(label)
        ));
    }

    /// Presses a button, and then the one of the same name in its dialog.
    #[track_caller]
    pub(crate) fn confirm(&self, label: &str) {
        self.press(label);
        self.press(label);
        self.evaluate("new Promise(done => setInterval(() => document.querySelector('dialog') || done(), 20))");
    }

    #[track_caller]
    pub(crate) fn type_in(&self, name: &str, text: &str) {
        let found = self.post(
            "/element",
            &json!({ "using": "css selector", "value": format!("[name={name}]") }),
        );
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/value"), &json!({ "text": text }));
    }

    /// Only where SCREENSHOTS names a directory.
    pub(crate) fn photograph(&self, site: &Site, name: &str) {
        if let Ok(dir) = std::env::var("SCREENSHOTS") {
            site.write("screenshot", self.curl("/screenshot", &[]).as_str().unwrap());
            site.run(&format!("base64 -d screenshot >'{dir}/{name}.png'"));
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.curl("", &["--request", "DELETE"]);
    }
}
