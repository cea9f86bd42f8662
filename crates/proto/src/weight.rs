//! Refuses a message that is small on the wire but would be huge in memory, before it is decoded.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Roughly the bytes that decoding a message may take, beyond those of its strings.
const MAX_WEIGHT: usize = 192 << 20;
const VALUE_WEIGHT: usize = 32;
/// A map or a list of one byte can stand for a whole struct, with every field at its default.
const STRUCT_WEIGHT: usize = 512;
const MAX_DEPTH: usize = 32;

pub(crate) fn check(message: &[u8]) -> Result<(), rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(message);
    reader.set_max_depth(MAX_DEPTH);
    SizeEstimator(&mut 0).deserialize(&mut reader)
}

struct SizeEstimator<'a>(&'a mut usize);

impl SizeEstimator<'_> {
    fn add<E: Error>(&mut self, weight: usize) -> Result<(), E> {
        *self.0 += weight;
        if *self.0 <= MAX_WEIGHT {
            Ok(())
        } else {
            Err(E::custom("it lists too many things"))
        }
    }
}

impl<'de> DeserializeSeed<'de> for SizeEstimator<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(mut self, reader: D) -> Result<(), D::Error> {
        self.add::<D::Error>(VALUE_WEIGHT)?;
        reader.deserialize_any(self)
    }
}

macro_rules! plain_values {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for SizeEstimator<'_> {
    type Value = ();

    plain_values!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_bytes(&[u8])
    );

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a message")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.add::<A::Error>(STRUCT_WEIGHT)?;
        while items.next_element_seed(SizeEstimator(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        self.add::<A::Error>(STRUCT_WEIGHT)?;
        while entries.next_key_seed(SizeEstimator(self.0))?.is_some() {
            entries.next_value_seed(SizeEstimator(self.0))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_of_ids_passes_and_a_flood_of_empty_structs_does_not() {
        assert!(check(&rmp_serde::to_vec(&vec![(7, Some(7)); 200_000]).unwrap()).is_ok());
        assert!(check(&rmp_serde::to_vec(&vec![[0; 0]; 1_000_000]).unwrap()).is_err());
        assert!(check(&[0x91; 1000]).is_err(), "lists within lists");
    }
}
