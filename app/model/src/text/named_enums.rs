//! The macro for enums whose variants have fixed names.

/// Declares a public enum whose variants have fixed names in URLs, JSON and messages.
///
/// The enum gets `ALL`, `NAMES`, `name()`, serde and schema support, and a `FromStr` that ignores
/// case and suggests a name for a typo.
#[macro_export]
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)? }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $text)] $variant),+ }

        impl $name {
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];
            pub const NAMES: [&'static str; [$($text),+].len()] = [$($text),+];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(typed: &str) -> Result<Self, String> {
                let mut variants = Self::ALL.into_iter();
                variants.find(|known| known.name().eq_ignore_ascii_case(typed)).ok_or_else(|| {
                    let hint = $crate::text::did_you_mean(typed, &Self::NAMES);
                    format!("`{}` is not known. {hint}", $crate::text::excerpt(typed))
                })
            }
        }
    };
}
