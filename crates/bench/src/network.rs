//! MPI's ping-pong: each pair's latency and bandwidth, and what is amiss.

use muster_model::FabricPort;
use serde::Serialize;

use crate::figure::figure;
use crate::plot::Plot;
use crate::sheet::{Sheet, row};

/// The test's source, which is built with the site's own `mpicc`.
pub const PROGRAM: &str = include_str!("pingpong.c");
/// A pair is slow if it takes this many times as long as the median one, for the smallest or the largest messages.
const SLOW: f64 = 1.7;

#[derive(Debug, Serialize)]
pub struct Pair {
    pub nodes: [String; 2],
    pub latency_us: f64,
    pub mb_per_second: f64,
    pub uses_tcp: bool,
    pub is_slow: bool,
    /// The bytes of a message, and its seconds one way.
    pub samples: Vec<[f64; 2]>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub library: String,
    pub pairs: Vec<Pair>,
    /// The nodes' active InfiniBand and RoCE ports.
    pub ports: Vec<(String, FabricPort)>,
    /// TCP was used between two nodes that both have such a port.
    pub wastes_fabric: bool,
    pub settings: Vec<String>,
    /// The nodes are virtual, so there is no network between them.
    pub is_one_machine: bool,
}

/// The latency and the seconds for each byte, by least squares. Each error counts in proportion to its time, or the
/// large messages would decide both.
fn fit(samples: &[[f64; 2]]) -> (f64, f64) {
    let sum = |term: fn(f64, f64) -> f64| {
        samples
            .iter()
            .map(|&[bytes, time]| term(bytes, time) / (time * time))
            .sum::<f64>()
    };
    let xy = sum(|x, y| x * y);
    let xx = sum(|x, _| x * x);
    let y = sum(|_, y| y);
    let x = sum(|x, _| x);
    let weight = sum(|_, _| 1.0);
    let slope = ((weight * xy - x * y) / (weight * xx - x * x)).max(1e-15);
    (((y - slope * x) / weight).max(1e-9), slope)
}

impl Pair {
    pub fn read(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.strip_prefix("pair ")?.split(' '));
        let [first, second, by_ip, numbers @ ..] = &words[..] else {
            return None;
        };
        let samples = numbers
            .chunks(2)
            .map(|pair| Some([pair[0].parse().ok()?, pair.get(1)?.parse().ok()?]))
            .collect::<Option<Vec<_>>>()?;
        let (latency, per_byte) = fit(Some(&samples).filter(|samples| samples.len() > 1)?);
        let nodes = [first, second].map(ToString::to_string);
        Some(Self {
            nodes,
            latency_us: latency * 1e6,
            mb_per_second: 1e-6 / per_byte,
            uses_tcp: *by_ip == "1",
            is_slow: false,
            samples,
        })
    }

    fn is_within_a_node(&self) -> bool {
        self.nodes[0] == self.nodes[1]
    }

    fn name(&self) -> String {
        if self.is_within_a_node() {
            format!("within {}", self.nodes[0])
        } else {
            self.nodes.join(" to ")
        }
    }
}

/// Variables that make this MPI use these ports, or TCP if there are none.
fn settings(library: &str, ports: &[(String, FabricPort)]) -> Vec<String> {
    let is_open_mpi = library.contains("Open MPI");
    let is_intel = library.contains("Intel");
    let Some((_, FabricPort { name, is_ethernet, .. })) = ports.first() else {
        let shared_memory = if ["v1.", "v2.", "v3.", "v4."]
            .iter()
            .any(|old| library.contains(&format!("MPI {old}")))
        {
            "vader"
        } else {
            "sm"
        };
        return match () {
            () if is_open_mpi => row!["OMPI_MCA_pml=ob1", format!("OMPI_MCA_btl=self,{shared_memory},tcp")],
            () if is_intel => row!["I_MPI_FABRICS=shm:ofi", "FI_PROVIDER=tcp"],
            () => Vec::new(),
        };
    };
    let is_omni_path = name.starts_with("hfi1");
    let is_mellanox = name.starts_with("mlx");
    let provider = |of_mellanox| {
        format!(
            "FI_PROVIDER={}",
            if is_omni_path {
                "psm2"
            } else if is_mellanox {
                of_mellanox
            } else {
                "verbs"
            }
        )
    };
    // Nodes that name their ports differently are best left to choose.
    let is_everywhere = ports
        .iter()
        .all(|(node, _)| ports.iter().any(|(other, port)| other == node && port.name == *name));
    let ucx = ["UCX_TLS=^tcp".to_owned()]
        .into_iter()
        .chain(is_everywhere.then(|| format!("UCX_NET_DEVICES={name}")))
        .collect();
    match () {
        () if is_open_mpi && is_omni_path => row!["OMPI_MCA_pml=cm", "OMPI_MCA_mtl=psm2"],
        () if is_open_mpi => [row!["OMPI_MCA_pml=ucx"], ucx].concat(),
        () if is_intel => row!["I_MPI_FABRICS=shm:ofi", provider("mlx")],
        () if library.contains("MVAPICH2") => row![format!("MV2_USE_RoCE={}", u8::from(*is_ethernet))],
        () if library.contains("ch4:ucx") => ucx,
        () if library.contains("ch4:ofi") => row![provider("verbs")],
        () => Vec::new(),
    }
}

impl Outcome {
    pub fn new(output: &str, mut ports: Vec<(String, FabricPort)>) -> Self {
        let library = output
            .lines()
            .find_map(|line| line.strip_prefix("library "))
            .unwrap_or_default();
        let mut pairs = Vec::from_iter(output.lines().filter_map(Pair::read));
        pairs.sort_by_key(|pair| !pair.is_within_a_node());
        for alike in pairs.chunk_by_mut(|a, b| a.is_within_a_node() == b.is_within_a_node()) {
            for cost in [|pair: &Pair| pair.latency_us, |pair: &Pair| 1.0 / pair.mb_per_second] {
                let mut all = Vec::from_iter(alike.iter().map(cost));
                all.sort_by(f64::total_cmp);
                // One bad node of three or four is in at least half of the pairs.
                let usual = all[(all.len() - 1) / if all.len() > 6 { 2 } else { 3 }];
                for pair in alike.iter_mut() {
                    pair.is_slow |= cost(pair) > SLOW * usual;
                }
            }
        }
        ports.retain(|(_, port)| port.is_active);
        ports.sort_by_key(|(_, port)| port.is_ethernet);
        let has_port = |node: &String| ports.iter().any(|(holder, _)| holder == node);
        let wastes_fabric = pairs
            .iter()
            .any(|pair| pair.uses_tcp && !pair.is_within_a_node() && pair.nodes.iter().all(has_port));
        let short = Vec::from_iter(
            library
                .split([',', '('])
                .next()
                .unwrap_or_default()
                .split_whitespace()
                .take(3),
        )
        .join(" ");
        Self {
            settings: settings(library, &ports),
            library: if library.contains("Intel") {
                library.trim().into()
            } else {
                short
            },
            pairs,
            ports,
            wastes_fabric,
            is_one_machine: false,
        }
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = Sheet {
            title: format!("Ping-pong with {}, fitted to latency + bytes / bandwidth", self.library),
            ..Sheet::default()
        };
        let cells = |pair: &Pair| {
            let way = if pair.uses_tcp {
                "TCP"
            } else if pair.is_within_a_node() {
                "memory"
            } else {
                "not TCP"
            };
            row![
                pair.name(),
                figure(pair.latency_us),
                figure(pair.mb_per_second),
                way,
                if pair.is_slow { "SLOW" } else { "" }
            ]
        };
        sheet.table(
            row!["Pair", "Latency (µs)", "MB/s", "By", ""],
            self.pairs.iter().map(cells),
        );
        let firsts = self
            .pairs
            .chunk_by(|a, b| a.is_within_a_node() == b.is_within_a_node())
            .filter_map(|alike| alike.iter().find(|pair| !pair.is_slow));
        let slow = Vec::from_iter(self.pairs.iter().filter(|pair| pair.is_slow));
        let line = |pair: &Pair| {
            (
                pair.name(),
                pair.samples.iter().map(|&[bytes, time]| [bytes, time * 1e6]).collect(),
            )
        };
        let lines = firsts.chain(slow.iter().copied().take(4)).map(line).collect();
        sheet.plots.push(Plot {
            axes: [("bytes", true), ("µs one way", true)],
            lines,
            is_for_terminal: false,
        });

        if self.is_one_machine {
            sheet.notes.push(
                "These nodes are virtual, on one machine. The figures tell of its load, and of no network.".into(),
            );
            return sheet;
        }
        if !slow.is_empty() {
            sheet.notes.push(format!("{} pair(s) are slow. If a second run agrees, look at the cables and the load of the nodes that they share.", slow.len()));
        }
        let kind = self
            .ports
            .first()
            .map(|(_, port)| if port.is_ethernet { "RoCE" } else { "InfiniBand" });
        sheet.notes.push(match kind {
            Some(kind) if self.wastes_fabric => format!("MPI uses TCP between nodes that have {kind}."),
            Some(kind) => format!("The nodes have {kind}."),
            None => "The nodes have no active InfiniBand or RoCE port, so TCP is the way between them.".into(),
        });
        if !self.settings.is_empty() {
            sheet.notes.push(format!(
                "For this MPI and these nodes:\n  export {}",
                self.settings.join(" ")
            ));
        } else if self.wastes_fabric {
            sheet
                .notes
                .push("This MPI may not be able to use it; load one that was built with UCX or libfabric.".into());
        }
        sheet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(nodes: &str, latency_us: f64, mb_per_second: f64) -> String {
        let times = (0..12)
            .map(|power| 4f64.powi(power))
            .map(|bytes| format!(" {bytes} {}", (latency_us + bytes / mb_per_second) / 1e6));
        format!("pair {nodes} 1{}\n", String::from_iter(times))
    }

    #[test]
    fn the_fit_finds_the_line_and_a_bad_nodes_pairs_stand_out() {
        let output = [
            line("a b", 20.0, 1000.0),
            line("a c", 21.0, 110.0),
            line("b c", 90.0, 990.0),
            line("a a", 0.3, 9000.0),
        ];
        let found = Outcome::new(&output.concat(), Vec::new()).pairs;
        let told = Vec::from_iter(
            found
                .iter()
                .map(|pair| format!("{:.1} {:.0} {}", pair.latency_us, pair.mb_per_second, pair.is_slow)),
        );
        assert_eq!(
            told,
            ["0.3 9000 false", "20.0 1000 false", "21.0 110 true", "90.0 990 true"]
        );
    }

    #[test]
    fn tcp_beside_a_fabric_is_told_with_the_settings_for_the_library() {
        let outcome = |library, is_active| {
            let port = FabricPort {
                name: "mlx5_0:1".into(),
                is_ethernet: true,
                is_active,
                rate: String::new(),
            };
            let ports = ["a", "b"].map(|node| (node.into(), port.clone())).into();
            Outcome::new(&format!("library {library}\n{}", line("a b", 20.0, 1000.0)), ports)
                .sheet()
                .text()
        };
        assert!(outcome("Open MPI v5.0.1, package", true).contains("uses TCP between nodes that have RoCE"));
        assert!(outcome("Open MPI v5.0.1", true).contains("OMPI_MCA_pml=ucx UCX_TLS=^tcp UCX_NET_DEVICES=mlx5_0:1"));
        assert!(outcome("Intel(R) MPI Library 2021", true).contains("FI_PROVIDER=mlx"));
        assert!(outcome("MPICH Version: 3.4 Device: ch3:nemesis", true).contains("built with UCX"));
        assert!(outcome("Open MPI v4.1.4", false).contains("OMPI_MCA_btl=self,vader,tcp"));
    }
}
