//! The earlier path of the types in `auth`, `change_log`, `links` and `saved_reports`.

pub use crate::auth::*;
pub use crate::change_log::*;
pub use crate::links::*;
pub use crate::saved_reports::*;
