//! Everyday failures, each in a real job. The first two lines of `muster why` must name the culprit and the fix.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use muster_host::os::{on_path, search_path};
use regex::RegexBuilder;
use serde::Deserialize;

use crate::site::Site;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/failures");
/// Too large to install for every run. Their cases are run where they are on the `PATH`.
const OPTIONAL: [&str; 2] = ["julia", "torchrun"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    needs: Option<String>,
    /// Commands that set the scene, before the job is submitted.
    before: String,
    options: String,
    first_line: Option<String>,
    run: Option<String>,
    /// In place of `run`, for a program that cannot be installed: what it prints as it fails.
    prints: Option<String>,
    /// Patterns that must all match.
    says: Vec<String>,
    never: Option<String>,
}

impl Case {
    fn can_run(&self) -> bool {
        let Some(program) = &self.needs else { return true };
        let is_there = Path::new(program).is_file() || on_path(program, &search_path()).is_some();
        assert!(is_there || OPTIONAL.contains(&program.as_str()), "install {program}");
        is_there
    }

    fn submit(&self, site: &Site, name: &str) -> String {
        let first_line = self.first_line.as_deref().unwrap_or("#!/bin/bash");
        let commands = self.run.as_deref().unwrap_or("cat printed >&2; exit 1");
        site.write(&format!("{name}/job.sh"), format!("{first_line}\n{commands}\n"));
        if let Some(text) = &self.prints {
            site.write(&format!("{name}/printed"), format!("{text}\n"));
        }
        site.write(&format!("{name}/.before"), &self.before);
        let submit = format!(
            "cd {name}; export EXAMPLES={DIRECTORY}/../../../../examples TOOLS=$(dirname $(readlink -f $(which conda)))
            . ./.before; submit -o out {} job.sh",
            self.options
        );
        site.run(&submit).trim().to_owned()
    }

    fn is_met_by(&self, answer: &str) -> bool {
        let matches = |pattern: &String| {
            let pattern = RegexBuilder::new(pattern).case_insensitive(true).build().unwrap();
            pattern.is_match(answer)
        };
        answer.contains("\nTry: ") && self.says.iter().all(matches) && !self.never.iter().any(matches)
    }
}

fn expect_all_explained(file: &str) {
    let text = fs::read_to_string(format!("{DIRECTORY}/{file}.toml")).unwrap();
    let mut cases: BTreeMap<String, Case> = toml::from_str(&text).unwrap();
    cases.retain(|_, case| case.can_run());
    let site = Site::new();
    let jobs = Vec::from_iter(cases.iter().map(|(name, case)| case.submit(&site, name)));
    let mut missed = Vec::new();
    for ((name, case), job) in cases.iter().zip(jobs) {
        let answer = site.run(&format!("finish {job}; muster why {job}"));
        let start = Vec::from_iter(answer.lines().take(2)).join("\n");
        println!("{name}\n{start}");
        if !case.is_met_by(&start) {
            missed.push(format!(
                "== {name}\n{answer}{}",
                site.run(&format!("tail -n 12 {name}/out"))
            ));
        }
    }
    assert!(
        missed.is_empty(),
        "{} of {} missed:\n{}",
        missed.len(),
        cases.len(),
        missed.concat()
    );
}

macro_rules! explained {
    ($($file:ident),*) => {$(
        #[test]
        #[ignore = "needs root and HPC software"]
        fn $file() {
            expect_all_explained(stringify!($file));
        }
    )*};
}

explained!(shell, python, languages, native, gpu, held_out);
