//! The Nodes tab: whether each node's device plugin, scheduler and hardware agree.

use maud::{Markup, html};
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_analysis::findings::listing::FindingList;
use slicebook_analysis::findings::{FindingStateFilter, FindingsTab, NodeState};

use super::labels::{integrity_class, integrity_title};
use super::view::FindingsView;
use crate::{Address, scrollable_table, titled_card};

impl FindingsView<'_> {
    /// The Nodes tab.
    pub fn nodes(&self, listed: &FindingList) -> Markup {
        let rows = html! {
            thead { tr {
                th scope="col" { "Node" }
                th scope="col" { "State" }
                td.wide-only {}
            } }
            tbody { @for node in listed.nodes.iter().take(self.rows) { (self.node_row(node)) } }
        };
        let content = html! {
            @if listed.nodes.is_empty() {
                p.empty-text { "No node matches." }
            } @else {
                (scrollable_table("Nodes", &rows))
            }
            (self.paging_footer(listed.nodes.len()))
        };
        let about = "A node agrees while recent data from its device plugin, the scheduler and \
                     its hardware all match.";
        html! {
            (self.tabs())
            (titled_card("Nodes", about, &self.search_form("Find a node"), &content))
        }
    }

    fn node_row(&self, node: &NodeState) -> Markup {
        let in_cluster = Filter::is(Dimension::Cluster, &node.cluster);
        let on_node = Filter::all([in_cluster.clone(), Filter::is(Dimension::Node, &node.node)]);
        let findings_href = self.href(Address {
            costs: Query { filter: on_node, ..Query::default() },
            state: Some(FindingStateFilter::All),
            ..Address::default()
        });
        let audit_href = self.href(Address {
            part: Some(FindingsTab::Audit),
            device: Some(node.node.clone()),
            costs: Query { filter: in_cluster, ..Query::default() },
            ..Address::default()
        });
        html! {
            tr {
                th.location scope="row" {
                    a href=(findings_href) { (node.node) }
                    small { (node.cluster) }
                }
                td {
                    span.health.(integrity_class(node.state)) { (integrity_title(node.state)) }
                    small { (node.reason) }
                }
                td.number.wide-only { a href=(audit_href) { "Audit" } }
            }
        }
    }
}
