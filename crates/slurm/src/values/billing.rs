//! `TRESBillingWeights`, such as `CPU=1,Mem=0.25G,GRES/gpu=10`.

use muster_model::{BillingWeights, Decimal, Tres};

use super::limits::{resource, resource_name};
use super::{Parsed, list, number};

pub fn decimal(text: &str) -> Parsed<Decimal> {
    Ok(Decimal::try_from(number::<f64>(text)?)?)
}

/// None if there are none.
pub fn parse(text: &str) -> Parsed<Option<BillingWeights>> {
    let mut weights = BillingWeights::default();
    for item in list(text) {
        let (name, weight) = item
            .split_once('=')
            .ok_or("write such as CPU=1,Mem=0.25G,GRES/gpu=10")?;
        let digits = weight.trim_end_matches(char::is_alphabetic);
        // The weight is for so many of the resource; or for memory, which is counted in megabytes, so many bytes.
        let power = ["", "K", "M", "G", "T", "P"]
            .iter()
            .position(|unit| unit.eq_ignore_ascii_case(&weight[digits.len()..]));
        let power = power.ok_or("the only units are K, M, G, T and P")? as i32;
        let scaled = |power: i32| Parsed::Ok(Decimal::try_from(number::<f64>(digits)? / 1024f64.powi(power))?);
        match resource(name)? {
            Tres::Cpus => weights.cpu = Some(scaled(power)?),
            Tres::Nodes => weights.node = Some(scaled(power)?),
            Tres::MemoryMb => weights.memory_gb = Some(scaled(if power == 0 { -1 } else { power - 3 })?),
            Tres::Licence(name) => _ = weights.licenses.insert(name, scaled(power)?),
            Tres::Billing => return Err("billing itself has no weight".into()),
            generic => {
                _ = weights.gres.insert(
                    resource_name(&generic).unwrap_or_default().replace("gres/", ""),
                    scaled(power)?,
                )
            }
        }
    }
    Ok(Some(weights).filter(|weights| *weights != BillingWeights::default()))
}

pub fn show(weights: &BillingWeights) -> String {
    let plain = [
        ("CPU", weights.cpu, ""),
        ("Mem", weights.memory_gb, "G"),
        ("Node", weights.node, ""),
    ];
    let plain = plain
        .into_iter()
        .filter_map(|(name, weight, unit)| Some(format!("{name}={}{unit}", weight?.get())));
    let generic = weights
        .gres
        .iter()
        .map(|(name, weight)| format!("GRES/{name}={}", weight.get()));
    let licences = weights
        .licenses
        .iter()
        .map(|(name, weight)| format!("License/{name}={}", weight.get()));
    Vec::from_iter(plain.chain(generic).chain(licences)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_weighed_by_the_gigabyte_however_it_is_written() {
        for text in [
            "cpu=1.0,mem=2G,gres/gpu:a100=8",
            "CPU=1,Mem=0.001953125,GRES/GPU:A100=8",
            "CPU=1,Mem=2048T,GRES/gpu:a100=8",
        ] {
            assert_eq!(show(&parse(text).unwrap().unwrap()), "CPU=1,Mem=2G,GRES/gpu:a100=8");
        }
        assert!(parse("CPU=-1").is_err() && parse("CPU=NaN").is_err());
    }
}
