//! Damages valid text from a seed, a token at a time, so that most of it passes the first check.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const NUMBERS: &str = "0 1 -1 2 7 8 64 255 256 4097 65536 2147483648 4294967295 \
    9223372036854775807 -9223372036854775808 18446744073709551615 79228162514264337593543950335 \
    0.0000000000000000000000000001 1e308 1e-320 9999 1969 2100";
const WORDS: [&str; 24] = [
    "", "null", "NaN", "inf", "\"", "'", "\\", "%", "_", "(", ")", ",", ";", "\n", "\0", "é", "İ",
    "𝄞", "\u{feff}", "%00", "not ", "=", "[]", "{}",
];

/// Runs of digits, runs of letters, and single other characters.
fn tokens_of(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    let runs = characters.chunk_by(|a, b| {
        (a.is_numeric() && b.is_numeric()) || (a.is_alphabetic() && b.is_alphabetic())
    });
    runs.map(String::from_iter).collect()
}

/// Replaces, extends, copies or deletes up to three tokens, or makes numbers extreme.
fn damaged(valid: &str, random: &mut Rng) -> String {
    let mut tokens = tokens_of(valid);
    let numbers: Vec<usize> =
        (0..tokens.len()).filter(|&index| tokens[index].starts_with(char::is_numeric)).collect();
    for _ in 0..random.u8(1..=3) {
        let index = random.usize(..tokens.len());
        let other = random.usize(..tokens.len());
        let word = WORDS[random.usize(..WORDS.len())];
        match (random.u8(..10), random.choice(&numbers)) {
            (0, _) => tokens[index] = word.into(),
            (1, _) => tokens[index] += word,
            (2, _) => tokens[index] = tokens[other].clone(),
            (3, _) => {
                tokens[index] = tokens[other..].iter().take(random.usize(..30)).cloned().collect()
            }
            (4, _) => tokens[index..].iter_mut().take(random.usize(..12)).for_each(String::clear),
            (_, number) => {
                let extreme =
                    random.choice(Vec::from_iter(NUMBERS.split_whitespace())).unwrap_or_default();
                tokens[*number.unwrap_or(&index)] = extreme.into();
            }
        }
    }
    tokens.concat()
}

/// `read` says whether it took the text, and must never panic. `FUZZ=100` runs a hundred times the
/// rounds.
#[track_caller]
pub fn fuzz(valid: &[&str], rounds: u64, mut read: impl FnMut(&str) -> bool) {
    for text in valid.iter() {
        assert!(read(text), "this should be valid: {text}");
    }
    let rounds = rounds
        * std::env::var("FUZZ").map_or(1, |factor| factor.parse().expect("FUZZ is a number"));
    let mut taken = 0;
    let mut failures = Vec::new();
    for seed in 0..rounds {
        let text = damaged(valid[seed as usize % valid.len()], &mut Rng::with_seed(seed));
        match catch_unwind(AssertUnwindSafe(|| read(&text))) {
            Ok(was_taken) => taken += u64::from(was_taken),
            Err(_) => failures.push(text),
        }
    }
    assert!(
        failures.is_empty(),
        "{} panics, first on {:#?}",
        failures.len(),
        &failures[..failures.len().min(3)]
    );
    assert!(0 < taken && taken < rounds, "{taken} of {rounds} were taken");
}
