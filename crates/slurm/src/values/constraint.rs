//! Feature expressions: `a&b`, `a|b`, `(a&b)|c`, `[a|b]` for nodes that all match alike, and `[a*2&b*1]` for counts.
//! Operators apply from left to right.

use muster_model::{Constraint, FeatureTest};

use super::{Parsed, count};

const MAX_ALTERNATIVES: usize = 256;

pub fn constraint(text: &str) -> Parsed<Option<Box<Constraint>>> {
    let mut constraint = Constraint {
        text: text.to_owned(),
        ..Constraint::default()
    };
    let limits = split(text)?;
    if text.is_empty() {
        return Ok(None);
    } else if !text.contains(['[', '*']) {
        constraint.every.push(test(text)?);
    } else if limits.iter().any(|(operator, _)| *operator == '|') {
        return Err("join brackets and counts to the rest with &".into());
    } else {
        for (_, term) in limits {
            match term.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
                Some(inner) if inner.contains('*') => split(inner)?
                    .into_iter()
                    .try_for_each(|(_, term)| add(&mut constraint, term))?,
                Some(_) if !constraint.alike.is_empty() => {
                    return Err("only one pair of brackets may hold alternatives".into());
                }
                Some(inner) => {
                    constraint.alike = test(inner)?
                        .0
                        .into_iter()
                        .map(|features| FeatureTest(vec![features]))
                        .collect()
                }
                None => add(&mut constraint, term)?,
            }
        }
    }
    Ok(Some(Box::new(constraint)))
}

fn add(constraint: &mut Constraint, term: &str) -> Parsed<()> {
    match term.rsplit_once('*') {
        Some((features, nodes)) => constraint.counted.push((test(features)?, count(nodes)?)),
        None => constraint.every.push(test(term)?),
    }
    Ok(())
}

/// The outermost terms, each with the operator before it.
fn split(text: &str) -> Parsed<Vec<(char, &str)>> {
    let mut limits = Vec::new();
    let mut depth = 0;
    let mut start = 0;
    let mut operator = '&';
    for (at, c) in text.char_indices() {
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            '&' | ',' | '|' if depth == 0 => {
                limits.push((operator, &text[start..at]));
                start = at + 1;
                operator = c;
            }
            _ => {}
        }
        if !(0..=8).contains(&depth) {
            break;
        }
    }
    limits.push((operator, &text[start..]));
    if depth == 0 {
        Ok(limits)
    } else {
        Err("its brackets do not match".into())
    }
}

fn test(text: &str) -> Parsed<FeatureTest> {
    let mut alternatives = vec![Vec::new()];
    for (operator, term) in split(text)? {
        let next = match term.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')) {
            Some(inner) => test(inner)?.0,
            None if term.is_empty() || term.contains(|c: char| "()[]*".contains(c) || c.is_whitespace()) => {
                return Err(format!("{term:?} is not a feature's name"));
            }
            None => vec![vec![term.to_owned()]],
        };
        match operator {
            '|' => alternatives.extend(next),
            _ => {
                alternatives = alternatives
                    .iter()
                    .flat_map(|a| next.iter().map(move |b| [a.as_slice(), b].concat()))
                    .collect()
            }
        }
        if alternatives.len() > MAX_ALTERNATIVES {
            return Err(format!("it has more than {MAX_ALTERNATIVES} alternatives"));
        }
    }
    Ok(FeatureTest(alternatives))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn tells_the_kinds_apart() {
        let read = constraint("ib&[intel|amd]&[gpu*2&(a|b)*1]").unwrap().unwrap();
        assert_eq!((read.every.len(), read.alike.len()), (1, 2));
        assert_eq!(read.counted, [(test("gpu").unwrap(), 2), (test("a|b").unwrap(), 1)]);
        for text in ["a&", "(a", "a)(b", "[a|b]|c", "a*0", "a b"] {
            assert!(constraint(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn operators_apply_from_left_to_right(
            limits in prop::collection::vec(("[&|]", "[a-d]"), 1..7),
            has in prop::collection::vec("[a-d]", 0..4),
        ) {
            let text: String = limits.iter().map(|(operator, name)| format!("{operator}{name}")).collect();
            let apply = |so_far: bool, (operator, name): &(String, String)| {
                if operator == "&" { so_far && has.contains(name) } else { so_far || has.contains(name) }
            };
            let expected = limits[1..].iter().fold(has.contains(&limits[0].1), apply);
            prop_assert_eq!(test(&text[1..]).unwrap().passes(&has), expected);
        }
    }
}
