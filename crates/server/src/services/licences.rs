//! Reads a FlexLM licence server, through the site's own command.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use muster_host::program::Program;
use muster_model::LicenceReading;

use crate::server::Server;

const LEAST_PATIENCE: Duration = Duration::from_secs(5);

impl Server {
    pub(crate) async fn poll_licences(self: Arc<Self>) {
        let mut configs = self.config.subscribe();
        let mut last_fault = None;
        loop {
            let config = configs.borrow_and_update().clone();
            let pause = Duration::from_secs(config.license_poll_seconds.into());
            if let Some(line) = &config.license_command {
                let readings = run(line, pause.max(LEAST_PATIENCE))
                    .await
                    .map(|output| parse(&output.to_str_lossy()));
                let fault = readings.as_ref().err().cloned();
                if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                    tracing::warn!("keeping the last count of licences, since license_command failed: {fault}");
                }
                last_fault = fault;
                self.engine.tell(move |state| state.cluster.licences_read(readings));
            }
            tokio::select! {
                _ = configs.changed() => {}
                () = tokio::time::sleep(pause), if config.license_command.is_some() => {}
            }
        }
    }
}

async fn run(line: &str, patience: Duration) -> Result<Vec<u8>, String> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]);
    let ran = tokio::task::spawn_blocking(move || Program::new(shell, patience).run()).await;
    ran.map_err(|error| error.to_string())?
        .map(|output| output.stdout)
        .map_err(|failure| format!("it {failure}"))
}

/// A feature opens with `Users of NAME:  (Total of 10 licenses issued;  Total of 3 licenses in use)`, and then has a
/// line for each checkout: `USER HOST DISPLAY (v44) (SERVER/PORT HANDLE), start Mon 3/2 9:10, 2 licenses`.
fn parse(output: &str) -> Vec<LicenceReading> {
    let leading_number = |text: &str| text.split_whitespace().next()?.parse::<u32>().ok();
    let checkout = |line: &str| {
        let (who, when) = line.split_once("), start ")?;
        let seats = when
            .split(',')
            .skip(1)
            .find(|part| part.contains("license"))
            .and_then(leading_number);
        Some((who.split_whitespace().nth(1)?.to_owned(), seats.unwrap_or(1)))
    };
    let reading = |section: &str| {
        let (feature, rest) = section.split_once(':')?;
        let mut totals = rest.lines().next()?.split("Total of").skip(1).map(leading_number);
        let issued = totals.next()??;
        let in_use = totals.next()??;
        Some(LicenceReading {
            feature: feature.trim().into(),
            issued,
            in_use,
            checkouts: rest.lines().filter_map(checkout).collect(),
        })
    };
    output.split("Users of ").skip(1).filter_map(reading).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_totals_and_checkouts_and_passes_over_what_is_not_counted() {
        let output = "Feature usage info:\r\n\r\n\
            Users of MATLAB:  (Total of 10 licenses issued;  Total of 3 licenses in use)\r\n\r\n\
              \"MATLAB\" v44, vendor: MLM, expiry: 01-jan-0000\r\n  floating license\r\n\r\n\
                a desk7 /dev/tty (v44) (flex/27000 101), start Mon 3/2 9:10\r\n\
                b node1.site :0 (v44) (flex/27000 202), start Mon 3/2 9:12, 2 licenses (linger: 0)\r\n\
            Users of Free:  (Uncounted, node-locked)\r\n\
            Users of Broken:  (Error: 4 licenses, unsupported by licensed server)\r\n\
            Users of SIMULINK:  (Total of 1 license issued;  Total of 0 licenses in use)\r\n";
        let checkouts = vec![("desk7".into(), 1), ("node1.site".into(), 2)];
        let matlab = LicenceReading {
            feature: "MATLAB".into(),
            issued: 10,
            in_use: 3,
            checkouts,
        };
        assert_eq!(
            parse(output),
            [
                matlab,
                LicenceReading {
                    feature: "SIMULINK".into(),
                    issued: 1,
                    ..LicenceReading::default()
                }
            ]
        );
    }
}
