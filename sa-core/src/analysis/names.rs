//! Suggestions for a name that was mistyped.

use crate::Error;

const SUGGESTIONS: usize = 5;
const MIN_SIMILARITY: f64 = 0.5;
/// Comparing takes the product of two lengths.
const MAX_COMPARED_BYTES: usize = 512;

/// The error for a `kind` of thing, such as a class, that is not among `known`.
pub fn unknown(kind: &str, name: &str, known: impl Iterator<Item = impl AsRef<str>>) -> Error {
    let wanted = name.to_lowercase();
    let last_part = |name: &str| name.rsplit(['.', '$']).next().unwrap_or_default().to_owned();
    // People leave out a package as often as they mistype a name.
    let similarity = |candidate: &str| {
        strsim::normalized_damerau_levenshtein(&wanted, candidate)
            .max(0.9 * strsim::normalized_damerau_levenshtein(&last_part(&wanted), &last_part(candidate)))
    };
    let mut scored: Vec<(f64, String)> = known
        .filter(|candidate| candidate.as_ref().len().max(name.len()) <= MAX_COMPARED_BYTES)
        .map(|candidate| (similarity(&candidate.as_ref().to_lowercase()), candidate.as_ref().to_owned()))
        .filter(|(score, _)| *score >= MIN_SIMILARITY)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.dedup();
    let best = scored.first().map_or(0.0, |(score, _)| *score);
    let nearest: Vec<String> =
        scored.into_iter().take(SUGGESTIONS).filter(|(score, _)| *score > best - 0.15).map(|(_, name)| name).collect();
    Error::Refused(format!(
        "there is no {kind} {name}{}",
        if nearest.is_empty() { String::new() } else { format!("\nhelp: did you mean {}?", nearest.join(", ")) }
    ))
}
