//! The expressions of `rsa inspect`: a start, and steps from there.

use crate::memory::Addr;

/// Where an expression starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Start {
    /// With a name, whose parts are the first steps: where a class's name ends shows only in the JVM.
    Name,
    /// With the JVM's name for an array class, such as `[B`.
    ArrayClass(String),
    Address(Addr),
    /// With one of the JVM's own structures: `(JavaThread*)0x7f00` or `JavaThread@0x7f00`.
    Structure(String, Addr),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Field(String),
    /// An index, or the key of a map as it is written.
    Element(String),
}

/// A parsed expression.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expression {
    pub(super) start: Start,
    pub(super) steps: Vec<Step>,
}

fn address(text: &str) -> Option<(Addr, &str)> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    let (digits, rest) = digits.split_at(digits.find(|digit: char| !digit.is_ascii_hexdigit()).unwrap_or(digits.len()));
    Some((Addr(u64::from_str_radix(digits, 16).ok()?), rest))
}

impl std::str::FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // An address is often pasted with the brackets that a thread dump puts around it.
        let text = text.trim();
        let text = text.strip_prefix('<').and_then(|inner| inner.strip_suffix('>')).unwrap_or(text);
        let cast = text
            .strip_prefix('(')
            .and_then(|cast| cast.split_once(')'))
            .or_else(|| text.split_once('@').filter(|(name, _)| !name.contains('"')));
        let (start, rest) = match (
            cast.and_then(|(name, at)| Some((name.trim_end_matches(['*', ' ']), address(at.trim_start())?))),
            address(text),
        ) {
            (Some((name, (at, rest))), _) => (Start::Structure(name.into(), at), rest.to_owned()),
            (_, Some((at, rest))) => (Start::Address(at), rest.to_owned()),
            _ if text.starts_with('[') => {
                (Start::ArrayClass(text.replace('/', ".").replace(".0x", "/0x")), String::new())
            }
            _ => (Start::Name, format!(".{text}")),
        };
        let (mut steps, mut rest) = (Vec::new(), rest.as_str());
        while !rest.is_empty() {
            let (step, after) = step(rest).ok_or_else(|| format!("cannot read the expression at '{}'; it is like com.x.Cache.INSTANCE.map[\"key\"].items[3], or an address", rest.trim_start_matches('.')))?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { start, steps })
    }
}

fn step(text: &str) -> Option<(Step, &str)> {
    for (open, close) in [("[\"", "\"]"), ("['", "']"), ("[", "]")] {
        if let Some(inner) = text.strip_prefix(open) {
            return inner.split_once(close).map(|(key, rest)| (Step::Element(key.into()), rest));
        }
    }
    let name = ["->", "::", ".", "/", "#"].into_iter().find_map(|separator| text.strip_prefix(separator))?;
    let (name, rest) = name.split_at(name.find(['.', '[', ':', '-', '/', '#']).unwrap_or(name.len()));
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| (Step::Field(name.into()), rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_of_a_start_is_read() {
        let parse = |text: &str| text.parse::<Expression>().unwrap();
        let field = |name: &str| Step::Field(name.into());
        assert_eq!(parse(" <0x00FF> "), Expression { start: Start::Address(Addr(255)), steps: Vec::new() });
        assert_eq!(parse("(Klass *) 0x10->_name"), parse("Klass@0x10._name"));
        assert_eq!(
            parse("a/B#c[\"x].y\"][3]").steps,
            [field("a"), field("B"), field("c"), Step::Element("x].y".into()), Step::Element("3".into())]
        );
        assert!(["", "a..b", "a[3", "a b"].iter().all(|text| text.parse::<Expression>().is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_has_no_more_steps_than_characters(text in r#"[a0x.\[\]"'()*@:é>-]{0,20}"#) {
            prop_assert!(text.parse::<Expression>().map_or(0, |parsed| parsed.steps.len()) <= text.len());
        }
    }
}
