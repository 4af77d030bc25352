//! Selects classes by name.

const SUGGESTIONS: usize = 5;
const MIN_SIMILARITY: f64 = 0.6;
/// Comparing takes the product of two lengths.
const MAX_COMPARED_BYTES: usize = 512;

/// A class name with dots or slashes, in which `*` stands for any run of characters.
pub struct Pattern(String);

/// A hidden class's suffix follows a slash in the JVM's tools, and a plus sign in its class file.
fn dotted(name: &str) -> String {
    name.replace('/', ".").replace("+0x", ".0x")
}

impl Pattern {
    pub fn new(pattern: &str) -> Self {
        Self(dotted(pattern))
    }

    pub fn matches(&self, name: &str) -> bool {
        let (name, mut parts) = (dotted(name), self.0.split('*'));
        let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
    }

    /// The names that are most like the pattern, with or without their packages, the best first.
    pub fn nearest<'n>(&self, names: impl Iterator<Item = &'n str>) -> Vec<&'n str> {
        let wanted = self.0.replace('*', "").to_lowercase();
        let similarity = |name: &str| {
            let name = name.to_lowercase();
            let simple = name.rsplit('.').next().unwrap_or_default();
            strsim::normalized_levenshtein(&wanted, &name).max(strsim::normalized_levenshtein(&wanted, simple))
        };
        let mut rated: Vec<(f64, &str)> = names
            .filter(|name| name.len().max(wanted.len()) <= MAX_COMPARED_BYTES)
            .map(|name| (similarity(name), name))
            .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
            .collect();
        rated.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        rated.dedup();
        rated.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        for pattern in ["a.b.Cab", "a/b/Cab", "*", "a*", "*b", "a.*.C*", "a.b.Cab**"] {
            assert!(Pattern::new(pattern).matches("a.b.Cab"), "{pattern}");
        }
        for pattern in ["", "a.b", "b.Cab", "*Cab*b", "a.b.Cab*b"] {
            assert!(!Pattern::new(pattern).matches("a.b.Cab"), "{pattern}");
        }
        assert!(Pattern::new("A$$Lambda+0x01").matches("A$$Lambda/0x01"));
    }
}
