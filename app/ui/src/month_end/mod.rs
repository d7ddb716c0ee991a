//! The pages under the Month end tab: each team's statement, ownership rules, and the cloud bill.

mod bill;
mod closing;
mod links;
mod month;
mod options;
mod owners;
mod rule_form;
mod statements;
mod teams;

pub use bill::BillPage;
pub use owners::OwnersPage;
pub use statements::StatementsPage;
