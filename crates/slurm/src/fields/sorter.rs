//! Puts rows in the order of keys such as `P,-t`: letters or names, each reversed by a minus.

use std::cmp::Ordering;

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
    fn compare(&self, a: usize, b: usize) -> Ordering {
        let (a, b) = if self.is_reversed {
            (self.places[b], self.places[a])
        } else {
            (self.places[a], self.places[b])
        };
        if a == b {
            Ordering::Equal
        } else {
            self.values[a as usize].cmp(&self.values[b as usize])
        }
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
        let mut rows = Vec::from_iter(self.items.into_iter().enumerate());
        rows.sort_by(|&(a, _), &(b, _)| {
            self.keys
                .iter()
                .map(|key| key.compare(a, b))
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        });
        rows.into_iter().map(|(_, item)| item)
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
