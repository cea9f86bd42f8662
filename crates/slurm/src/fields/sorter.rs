//! Puts rows in the order of keys such as `P,-t`: letters or names, each reversed by a minus.

use super::{Field, Value, find};
use crate::values::Parsed;

/// Keeps only the keys of a row, and a `T` that stands for it.
#[derive(Clone)]
pub struct Sorter<F: 'static, T> {
    keys: Vec<Key<F>>,
    items: Vec<T>,
}

#[derive(Clone)]
struct Key<F: 'static> {
    getter: &'static F,
    is_reversed: bool,
    /// Neighbours mostly have the same, and then share one.
    values: Vec<Value>,
    /// Each row's place in those.
    places: Vec<u32>,
}

impl<F> Key<F> {
    /// For each row, a number that is in the order of its value. Numbers sort far quicker than values.
    fn into_ranks(self) -> Vec<u32> {
        let mut sorted = Vec::from_iter(self.values.into_iter().zip(0..));
        sorted.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let mut ranks = vec![0; sorted.len()];
        for (equals, rank) in sorted.chunk_by(|(a, _), (b, _)| a.cmp(b).is_eq()).zip(0u32..) {
            for &(_, place) in equals {
                ranks[place as usize] = if self.is_reversed { !rank } else { rank };
            }
        }
        self.places.into_iter().map(|place| ranks[place as usize]).collect()
    }
}

impl<F, T> Sorter<F, T> {
    pub fn new(table: &'static [Field<F>], keys: &str) -> Parsed<Self> {
        let key = |key: &str| {
            let name = key.trim_start_matches(['+', '-', '#']);
            let field = find(
                table,
                &if name.len() == 1 {
                    format!("%{name}")
                } else {
                    name.to_owned()
                },
            )?;
            Ok(Key {
                getter: &field.value,
                is_reversed: key.starts_with('-'),
                values: Vec::new(),
                places: Vec::new(),
            })
        };
        let keys = keys
            .split(',')
            .filter(|key| !key.is_empty())
            .map(key)
            .collect::<Parsed<_>>()?;
        Ok(Self {
            keys,
            items: Vec::new(),
        })
    }

    pub fn add(&mut self, item: T, value: impl Fn(&F, &T) -> Value) {
        for Key {
            getter, values, places, ..
        } in &mut self.keys
        {
            let current = value(getter, &item);
            if values.last() != Some(&current) {
                values.push(current);
            }
            places.push(values.len() as u32 - 1);
        }
        self.items.push(item);
    }

    /// Rows that tie keep their order.
    pub fn finish(self) -> impl Iterator<Item = T> {
        let mut order = Vec::from_iter(0..self.items.len() as u32);
        // Each sort keeps the order that the less important keys have given to rows that tie.
        for key in self.keys.into_iter().rev().filter(|key| key.values.len() > 1) {
            let ranks = key.into_ranks();
            order.sort_by_cached_key(|&row| ranks[row as usize]);
        }
        let mut items = Vec::from_iter(self.items.into_iter().map(Some));
        order.into_iter().filter_map(move |row| items[row as usize].take())
    }
}

pub fn sort<F, R>(
    table: &'static [Field<F>],
    keys: &str,
    rows: &mut Vec<R>,
    value: impl Fn(&F, &R) -> Value,
) -> Parsed<()> {
    let mut sorter = Sorter::new(table, keys)?;
    for row in rows.drain(..) {
        sorter.add(row, &value);
    }
    rows.extend(sorter.finish());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;

    use super::*;

    const TABLE: &[Field<usize>] = &[Field::listed("A|%a", 0), Field::listed("B|%b Second", 1)];

    proptest! {
        #[test]
        fn rows_come_in_the_order_of_their_keys_and_ties_stay(mut rows in prop::collection::vec([0..3u32, 0..3, 0..99], 0..40)) {
            let mut expected = rows.clone();
            expected.sort_by_key(|row| (Reverse(row[1]), row[0]));
            sort(TABLE, "-second,+a", &mut rows, |&column, row| row[column].into()).unwrap();
            prop_assert_eq!(rows, expected);
        }
    }
}
