//! Which source saw each cluster, and for what periods.

use foldhash::HashMap;

use super::{BatchSource, WatchPosition};
use crate::text::Text;
use crate::time::Span;

/// Where and for what period some objects were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(u32);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub cluster: Text,
    pub source: BatchSource,
    pub covered: Span,
    pub format: u32,
}

/// A watch's batches without a hole between them. It has several origins if it came out of order.
#[derive(Clone)]
struct Chain {
    link: WatchPosition,
    period: Span,
    origins: Vec<Origin>,
}

#[derive(Clone, Default)]
pub(super) struct Origins {
    views: Vec<View>,
    whole: HashMap<View, Origin>,
    chains: HashMap<(Text, u64), Vec<Chain>>,
}

fn add(views: &mut Vec<View>, view: View) -> Origin {
    views.push(view);
    Origin(views.len() as u32 - 1)
}

impl Origins {
    pub fn view(&self, origin: Origin) -> &View {
        &self.views[origin.0 as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = Origin> + use<> {
        (0..self.views.len() as u32).map(Origin)
    }

    /// For a batch that stands by itself.
    pub fn whole(&mut self, view: View) -> Origin {
        *self.whole.entry(view.clone()).or_insert_with(|| add(&mut self.views, view))
    }

    /// For a part of a watch. It lengthens the period of the objects that came before it.
    pub fn linked(&mut self, view: View, link: WatchPosition) -> Origin {
        let chains = self.chains.entry((view.cluster.clone(), link.run)).or_default();
        let mut chain = Chain { link, period: view.covered, origins: Vec::new() };
        chains.retain_mut(|other| {
            let Some(link) = chain.link.joined(other.link) else { return true };
            chain.link = link;
            chain.period = chain.period.hull(other.period);
            chain.origins.append(&mut other.origins);
            false
        });
        if chain.origins.is_empty() {
            chain.origins.push(add(&mut self.views, view));
        }
        let end = if chain.link.lists_everything { chain.period.end } else { chain.period.start };
        for origin in &chain.origins {
            self.views[origin.0 as usize].covered = Span::new(chain.period.start, end);
        }
        let origin = chain.origins[0];
        chains.push(chain);
        origin
    }
}
