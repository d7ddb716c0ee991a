//! Reads and compares the names of MIG profiles, such as `1g.10gb+me`.

/// A profile's compute slices, its GB and its suffix: 1, 10 and `+me` in `1g.10gb+me`.
pub fn profile_parts(name: &str) -> Option<(u64, u64, &str)> {
    let (slices, rest) = name.split_once("g.")?;
    let (gb, suffix) = rest.split_once("gb")?;
    Some((slices.parse().ok()?, gb.parse::<u16>().ok()?.into(), suffix))
}

/// Whether two names differ at most in how memory was rounded. Real sizes differ by a factor of 2.
pub fn is_same_profile(a: &str, b: &str) -> bool {
    let Some((a_slices, a_gb, a_suffix)) = profile_parts(a) else {
        return false;
    };
    let Some((b_slices, b_gb, b_suffix)) = profile_parts(b) else {
        return false;
    };
    a_slices == b_slices
        && label_spelling(a_suffix) == label_spelling(b_suffix)
        && a_gb.abs_diff(b_gb) * 5 <= a_gb.max(b_gb)
}

/// A label cannot contain `+`, so it writes `1g.10gb+me` as `1g.10gb.me`.
pub(super) fn label_spelling(name: &str) -> String {
    name.replace('+', ".")
}
