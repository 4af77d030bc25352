//! Selects classes by name.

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
