//! The values of `--cpu-bind`, `--mem-bind`, `--gpu-bind` and `--distribution`.

use muster_model::{Bound, CpuBinding, Distribution, GpuBinding, IndexSet, MemoryBinding, SocketOrder};

use super::{Parsed, count, list, number, one_of};

const MAX_LISTED: usize = 1 << 16;

/// A value taken apart.
#[derive(Default)]
struct Words {
    /// The name of the last list, such as `cpu` for `map_cpu` or `mask_cpu`, and its sets.
    list: Option<(String, Vec<IndexSet>)>,
    reported: bool,
    others: Vec<String>,
}

fn words(text: &str) -> Parsed<Words> {
    let mut words = Words::default();
    let mut are_masks = false;
    for word in list(&text.to_ascii_lowercase()) {
        let opening = word
            .split_once([':', '='])
            .and_then(|(kind, first)| Some((kind.split_once('_')?, first)));
        let item = match opening {
            Some(((form @ ("map" | "mask"), name), first)) => {
                words.list = Some((name.to_owned(), Vec::new()));
                are_masks = form == "mask";
                first
            }
            _ => &word,
        };
        match (item, &mut words.list) {
            ("q" | "quiet", _) => words.reported = false,
            ("v" | "verbose", _) => words.reported = true,
            (_, Some((_, sets))) if !["p", "prefer"].contains(&item) => {
                let (set, times) = item.split_once('*').unwrap_or((item, "1"));
                let set = if are_masks {
                    mask(set)?
                } else {
                    IndexSet::one(index(set)?)
                };
                sets.extend(std::iter::repeat_n(set, count(times)? as usize).take(MAX_LISTED - sets.len()));
            }
            _ => words.others.push(word),
        }
    }
    Ok(words)
}

fn index(text: &str) -> Parsed<u32> {
    text.strip_prefix("0x")
        .and_then(|digits| u32::from_str_radix(digits, 16).ok())
        .map_or_else(|| number(text), Ok)
}

fn mask(text: &str) -> Parsed<IndexSet> {
    let digits: Option<Vec<_>> = text
        .trim_start_matches("0x")
        .chars()
        .rev()
        .map(|digit| digit.to_digit(16))
        .collect();
    let bits = |(digit, place): (u32, u32)| {
        (0..4)
            .filter(move |bit| digit >> bit & 1 == 1)
            .map(move |bit| place * 4 + bit)
    };
    let set: IndexSet = digits.into_iter().flatten().zip(0..).flat_map(bits).collect();
    if set.is_empty() {
        Err(format!("{text:?} is not a hexadecimal mask with a bit set"))
    } else {
        Ok(set)
    }
}

impl Words {
    /// `read` gets the name and sets of a list, or a word and no sets. The last one counts.
    fn bound<T: Default>(self, forms: &str, read: impl Fn(&str, Vec<IndexSet>) -> Option<T>) -> Parsed<Bound<T>> {
        let plain = self.others.into_iter().map(|word| (word, Vec::new()));
        let each = plain.chain(self.list.map(|(name, sets)| (format!("listed {name}"), sets)));
        let all: Option<Vec<_>> = each.map(|(word, sets)| read(&word, sets)).collect();
        let to = all
            .ok_or_else(|| format!("write {forms}, with quiet or verbose"))?
            .pop()
            .unwrap_or_default();
        Ok(Bound {
            to,
            reported: self.reported,
        })
    }
}

pub fn cpu_binding(text: &str) -> Parsed<Bound<CpuBinding>> {
    let forms = "none, threads, cores, ldoms, sockets, rank_ldom, or map_cpu, mask_cpu, map_ldom or mask_ldom:LIST";
    words(text)?.bound(forms, |word, sets| match word {
        "no" | "none" => Some(CpuBinding::All),
        "thread" | "threads" | "rank" => Some(CpuBinding::Threads),
        "core" | "cores" => Some(CpuBinding::Cores),
        "ldom" | "ldoms" => Some(CpuBinding::NumaNodes),
        "socket" | "sockets" => Some(CpuBinding::Sockets),
        "rank_ldom" => Some(CpuBinding::NumaNodeByRank),
        "listed cpu" => Some(CpuBinding::ListedCpus(sets)),
        "listed ldom" => Some(CpuBinding::ListedNumaNodes(sets)),
        _ => None,
    })
}

/// The binding, and whether it is only a preference.
pub fn memory_binding(text: &str) -> Parsed<(Bound<MemoryBinding>, bool)> {
    let mut words = words(text)?;
    let is_preference = words
        .others
        .extract_if(.., |word| word == "p" || word == "prefer")
        .count()
        > 0;
    let bound = words.bound(
        "none, local, rank, map_mem:LIST or mask_mem:LIST, with prefer",
        |word, sets| match word {
            "no" | "none" => Some(MemoryBinding::Any),
            "local" => Some(MemoryBinding::Local),
            "rank" => Some(MemoryBinding::ByRank),
            "listed mem" => Some(MemoryBinding::Listed(sets)),
            _ => None,
        },
    );
    Ok((bound?, is_preference))
}

pub fn gpu_binding(text: &str) -> Parsed<Bound<GpuBinding>> {
    words(text)?.bound(
        "none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST",
        |word, sets| match word.split_once(':').unwrap_or((word, "")) {
            ("none", "") => Some(GpuBinding::All),
            ("closest", "") => Some(GpuBinding::Closest),
            ("per_task", gpus) => count(gpus).ok().map(GpuBinding::GpusPerTask),
            ("single", tasks) => count(tasks).ok().map(GpuBinding::TasksPerGpu),
            ("listed gpu", "") => Some(GpuBinding::Listed(sets)),
            _ => None,
        },
    )
}

/// How ranks go to nodes, then to a node's sockets, and whether to a socket's cores in turn.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// An arbitrary one is without its hosts.
    pub nodes: Distribution,
    pub sockets: SocketOrder,
    pub cores_in_turn: bool,
    /// The distribution, as tasks see it in their environment.
    pub text: String,
}

/// `plane_size` stands in if the text says `plane` and no size.
pub fn layout(text: &str, plane_size: Option<&str>) -> Parsed<Layout> {
    let text = text.to_ascii_lowercase();
    let (levels, packing) = text.split_once(',').unwrap_or((&text, "nopack"));
    let block = one_of(
        packing,
        &[("pack", Distribution::Packed), ("nopack", Distribution::Block)],
    )?;
    let mut levels = levels.splitn(3, ':');
    let [first, second, third] = [(); 3].map(|()| levels.next().unwrap_or("*"));
    let order = |level, usual| {
        one_of(
            level,
            &[
                ("block", SocketOrder::Block),
                ("cyclic", SocketOrder::Cyclic),
                ("fcyclic", SocketOrder::FullCyclic),
                ("*", usual),
            ],
        )
    };
    let sockets = order(second, SocketOrder::default())?;
    let cores_in_turn = order(third, SocketOrder::Block)? != SocketOrder::Block;
    if let Some(size) = first.strip_prefix("plane") {
        let size = size.strip_prefix('=').or(plane_size);
        let size = count(size.unwrap_or_default()).map_err(|_| "write plane=SIZE")?;
        return Ok(Layout {
            nodes: Distribution::Plane(size),
            sockets,
            cores_in_turn,
            text: "plane".into(),
        });
    }
    let arbitrary = Distribution::Arbitrary(Vec::new());
    let forms = [
        ("block", block.clone()),
        ("*", block),
        ("cyclic", Distribution::Cyclic),
        ("arbitrary", arbitrary),
    ];
    let text = text
        .strip_prefix('*')
        .map_or(text.clone(), |rest| format!("block{rest}"));
    Ok(Layout {
        nodes: one_of(first, &forms)?,
        sockets,
        cores_in_turn,
        text,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_lists_with_words_on_either_side() {
        let sets = |text| match cpu_binding(text).unwrap() {
            Bound {
                to: CpuBinding::ListedCpus(sets),
                reported: true,
            } => sets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            other => panic!("{other:?}"),
        };
        assert_eq!(sets("verbose,map_cpu:3*2,0x10"), "3 3 16");
        assert_eq!(sets("mask_cpu:0xF0,30000000000000000,v"), "4-7 64-65");
        let listed = Bound {
            to: MemoryBinding::Listed(vec![IndexSet::one(1)]),
            reported: false,
        };
        assert_eq!(memory_binding("map_mem:1,prefer"), Ok((listed, true)));
        for text in ["mask_cpu:0", "map_gpu:0", "boards", "map_cpu:"] {
            assert!(cpu_binding(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_mask_has_the_bits_of_its_number(bits in 1u128..) {
            prop_assert_eq!(mask(&format!("{bits:#x}")), Ok((0..128).filter(|bit| bits >> bit & 1 == 1).collect()));
        }
    }
}
