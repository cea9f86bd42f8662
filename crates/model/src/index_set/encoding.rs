//! How a set is stored and sent: as a list of ranges, which every release reads; or, in a request, as a bitmap.

use std::fmt;

use roaring::RoaringBitmap;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::ranges::Ranges;
use super::{Form, IndexSet};

/// A server takes no request with many more ranges than this.
const MAX_LISTED_RANGES: usize = 10_000;

impl Serialize for IndexSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Ranges(ranges) => ranges.serialize(serializer),
            Form::Bitmap(_) => Vec::from_iter(self.ranges()).serialize(serializer),
        }
    }
}

/// Encodes a field of a request. A stepped array of a million tasks takes 5 MB as ranges, and 128 KB as a bitmap.
pub(crate) fn serialize_compactly<S: Serializer>(set: &Option<IndexSet>, serializer: S) -> Result<S::Ok, S::Error> {
    match set {
        Some(large @ IndexSet(Form::Bitmap(bitmap))) if large.ranges().nth(MAX_LISTED_RANGES).is_some() => {
            let mut bytes = Vec::new();
            bitmap.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
            serializer.serialize_some(bstr::BStr::new(&bytes))
        }
        _ => set.serialize(serializer),
    }
}

impl<'de> Deserialize<'de> for IndexSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = IndexSet;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of ranges, or a bitmap")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<IndexSet, A::Error> {
        let mut ranges = Ranges::new();
        while let Some(range) = list.next_element()? {
            ranges.push(range);
        }
        Ok(IndexSet::from_ranges(ranges))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<IndexSet, E> {
        let bitmap = RoaringBitmap::deserialize_from(bytes).map_err(E::custom)?;
        Ok(IndexSet::from_bitmap(bitmap))
    }
}
