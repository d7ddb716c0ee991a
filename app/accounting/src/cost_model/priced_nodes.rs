//! Goes through every node of all history with its price, without holding them all.

use slicebook_model::text::Text;
use slicebook_model::time::Span;

use super::CostModel;
use crate::history::{History, LedgerSpans, NodeChoice, Part, Segment, SegmentError};
use crate::price::{CostCurve, NodeDescription, NodeSize};

/// One node, for a span in which its hardware stays the same.
pub struct PricedNode<'a> {
    pub machine: &'a NodeDescription,
    pub size: NodeSize,
    /// The resource that counts as its accelerator only since a price row names it.
    pub declared_resource: Option<&'a Text>,
    pub span: Span,
    pub curve: &'a CostCurve,
}

impl CostModel {
    /// This needs no ledger to be loaded.
    pub fn visit_priced_nodes(
        &self,
        visit: &mut dyn FnMut(PricedNode),
    ) -> Result<(), SegmentError> {
        let Some(history) = &self.history else {
            visit_node_periods(self, Span::ALWAYS, visit);
            return Ok(());
        };
        for (cluster, part) in self.parts() {
            match part {
                Part::Head(head) => visit_node_periods(&head.model, head.span, visit),
                Part::Sealed(segment) if segment.is_priced_by_class() && !history.is_too_large => {
                    visit_classes(history, segment, visit)?;
                }
                Part::Sealed(_) => {
                    let of_part = LedgerSpans::of_nodes(part.span());
                    let spans =
                        |name: &Text| if name == cluster { of_part } else { LedgerSpans::NONE };
                    let loaded = self.with_ledger(&NodeChoice::All, spans)?;
                    visit_node_periods(&loaded, part.span(), visit);
                }
            }
        }
        Ok(())
    }
}

fn visit_node_periods(model: &CostModel, window: Span, visit: &mut dyn FnMut(PricedNode)) {
    for (_, period, curve) in model.node_periods_in(window) {
        visit(PricedNode {
            machine: &period.machine,
            size: period.size(),
            declared_resource: period.supply.selection.declared(),
            span: period.span.clamped(window),
            curve,
        });
    }
}

fn visit_classes(
    history: &History,
    segment: &Segment,
    visit: &mut dyn FnMut(PricedNode),
) -> Result<(), SegmentError> {
    let summary = &segment.summary;
    let sums = history.sums(segment)?;
    for (index, class) in summary.classes.iter().enumerate() {
        let mut machine = class.machine.clone();
        for &(node, span) in &sums.classes[index].members {
            machine.node = summary.nodes[node as usize].name.clone();
            visit(PricedNode {
                machine: &machine,
                size: class.size,
                declared_resource: class.declared_resource.as_ref(),
                span,
                curve: &segment.prices.curves[index],
            });
        }
    }
    Ok(())
}
