//! The value of `--cpu-bind`.

use muster_model::{Binding, IndexSet};

use super::{Parsed, count, list, number};

const MAX_LISTED: usize = 1 << 16;

/// The binding, and whether each task reports it.
pub fn binding(text: &str) -> Parsed<(Binding, bool)> {
    let (mut binding, mut reported, mut are_masks) = (Binding::Step, false, false);
    for word in list(&text.to_ascii_lowercase()) {
        let item = match word.split_once([':', '=']) {
            Some((kind @ ("map_cpu" | "mask_cpu"), first)) => {
                (binding, are_masks) = (Binding::Listed(Vec::new()), kind == "mask_cpu");
                first
            }
            _ => &word,
        };
        match (item, &mut binding) {
            ("q" | "quiet", _) => reported = false,
            ("v" | "verbose", _) => reported = true,
            (_, Binding::Listed(sets)) => {
                let (cpus, times) = item.split_once('*').unwrap_or((item, "1"));
                let cpus = if are_masks { mask(cpus)? } else { IndexSet::one(number(cpus)?) };
                sets.extend(std::iter::repeat_n(cpus, count(times)? as usize).take(MAX_LISTED - sets.len()));
            }
            ("no" | "none", _) => binding = Binding::Step,
            ("thread" | "threads" | "rank", _) => binding = Binding::Threads,
            ("core" | "cores", _) => binding = Binding::Cores,
            ("socket" | "sockets", _) => binding = Binding::Sockets,
            _ => {
                return Err(
                    "write none, threads, cores, sockets, map_cpu:LIST or mask_cpu:LIST, with quiet or verbose".into(),
                );
            }
        }
    }
    Ok((binding, reported))
}

fn mask(text: &str) -> Parsed<IndexSet> {
    let digits: Option<Vec<_>> = text.trim_start_matches("0x").chars().rev().map(|digit| digit.to_digit(16)).collect();
    let bits =
        |(digit, place): (u32, u32)| (0..4).filter(move |bit| digit >> bit & 1 == 1).map(move |bit| place * 4 + bit);
    let cpus: IndexSet = digits.into_iter().flatten().zip(0..).flat_map(bits).collect();
    if cpus.is_empty() { Err(format!("{text:?} is not a hexadecimal mask with a CPU in it")) } else { Ok(cpus) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_maps_and_masks_of_any_width() {
        let sets = |text| match binding(text).unwrap().0 {
            Binding::Listed(sets) => sets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            other => panic!("{other:?}"),
        };
        assert_eq!(sets("verbose,map_cpu:3*2,0"), "3 3 0");
        assert_eq!(sets("mask_cpu:0xF0,30000000000000000,v"), "4-7 64-65");
        assert!(binding("mask_cpu:0").is_err() && binding("ldoms").is_err());
    }
}
