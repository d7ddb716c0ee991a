//! What requests are answered from.

use std::sync::Arc;

use slicebook_accounting::books::Books;
use slicebook_analysis::findings::Register;
use slicebook_model::time::Second;

/// The costs, and the findings if a server has been tracking them.
#[derive(Clone, Copy)]
pub struct Dataset<'a> {
    pub books: &'a Books,
    pub tracked_findings: Option<&'a Arc<Register>>,
}

impl Dataset<'_> {
    /// Those that were tracked, or else those of one inspection.
    pub fn findings(self, now: Second) -> Arc<Register> {
        if let Some(tracked) = self.tracked_findings {
            return tracked.clone();
        }
        let mut register = Register::default();
        register.inspect(self.books, now);
        register.into()
    }
}

impl<'a> From<&'a Books> for Dataset<'a> {
    fn from(books: &'a Books) -> Dataset<'a> {
        Dataset { books, tracked_findings: None }
    }
}
