//! The planner's heavier work, which a page hands to a worker of its own.

use serde::{Deserialize, Serialize};

use slicebook_accounting::display::Money;
use slicebook_model::text::counted;
use slicebook_planner::{
    self as plan, Compared, Effort, Misfit, PlanError, Scenario, Search, SheetKind, Solved, Strategy,
};

const MISFITS_LISTED_MAX: usize = 5;

/// Each says what its reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// A [`Scenario`].
    OpenLink(String),
    /// A [`Scenario`]: the one in the file that comes with it, or this one with the sheets that do.
    OpenFiles(Box<Scenario>),
    About(Box<Scenario>, Question),
    /// Searches on for a moment. A [`Solving`].
    Advance,
    /// The best nodes so far.
    Take(Strategy),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Text.
    Link,
    /// Text.
    File,
    Export,
    Replay,
    OverTime,
    Ways,
    Smaller(usize),
    /// Starts a search for each strategy. A [`Solving`].
    Solve,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Solving {
    /// By strategy.
    pub candidates: [Option<Candidate>; 3],
    pub verdict: Option<String>,
    /// The strategy that fits most at the least cost, with the fewest restarts.
    pub best: Option<Strategy>,
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub cost: Compared,
    pub fleet: String,
    /// "Optimal", or how far from that it may be.
    pub proof: String,
    pub is_optimal: bool,
    pub is_final: bool,
    pub restarts: usize,
    pub waited_pod_hours: Option<String>,
    /// The first few, and how many there are.
    pub misfits: (Vec<Misfit>, usize),
}

#[derive(Default)]
pub struct Desk {
    scenario: Scenario,
    searches: Vec<(Search, Option<Solved>)>,
    /// By strategy: what [`Scenario::merit`] says of its plan.
    ranks: [Option<(u64, u128, usize, usize)>; 3],
    solving: Solving,
}

fn json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("replies have only text keys")
}

impl Candidate {
    /// `planned` is the scenario that has adopted `solved`.
    pub fn new(planned: &Scenario, solved: &Solved) -> Candidate {
        let (money, nodes) = (Money::of(&planned.currency), &planned.plan.nodes);
        let (mut misfits, count) = planned.misfits(Some(solved.strategy));
        misfits.truncate(MISFITS_LISTED_MAX);
        let [hourly, bound] = [solved.hourly, solved.lower_bound].map(|price| money.brief_rate(price));
        let unpriced = nodes.iter().filter(|node| planned.plan.types[node.kind].hourly.is_none()).count();
        Candidate {
            cost: planned.comparison().cost,
            fleet: format!(
                "{}, {}",
                counted(nodes.len(), "node"),
                counted(nodes.iter().map(|node| node.cards.len()).sum(), "GPU")
            ),
            proof: match solved.is_optimal {
                _ if !planned.has_prices() => "Without prices, it is sized for the fewest GPUs".into(),
                true if unpriced > 0 => {
                    format!("Optimal among the priced nodes: {hourly} an hour at full size, which is the lower bound")
                }
                true => format!("Optimal: {hourly} an hour at full size, which is the lower bound"),
                false => format!("Not proven optimal: {hourly} an hour at full size, and the lower bound is {bound}"),
            },
            is_optimal: solved.is_optimal,
            is_final: solved.is_final,
            restarts: planned.restarts(),
            waited_pod_hours: planned.waits().filter(|waits| waits.pods > 0).map(|waits| waits.pod_hours),
            misfits: (misfits, count),
        }
    }
}

impl Desk {
    /// `files` are names and contents. A search goes on for as long as `has_time` says.
    pub fn handle(
        &mut self,
        task: Task,
        files: &[(String, Vec<u8>)],
        has_time: impl Fn() -> bool,
    ) -> Result<String, PlanError> {
        Ok(match task {
            Task::OpenLink(link) => json(&Scenario::from_link(&link)?),
            Task::OpenFiles(scenario) => json(&open(*scenario, files)?),
            Task::About(scenario, Question::Link) => json(&scenario.to_link()?),
            Task::About(scenario, Question::File) => json(&scenario.to_file()),
            Task::About(scenario, Question::Export) => json(&scenario.export()),
            Task::About(scenario, Question::Replay) => json(&scenario.replay()),
            Task::About(scenario, Question::OverTime) => json(&scenario.over_time()?),
            Task::About(scenario, Question::Ways) => json(&scenario.ways()?),
            Task::About(scenario, Question::Smaller(workload)) => json(&plan::smaller_profiles(&scenario, workload)?),
            Task::About(scenario, Question::Solve) => {
                let searches =
                    Strategy::ALL.map(|strategy| Ok((Search::new(&scenario, strategy, Effort::FULL)?, None)));
                *self = Desk {
                    searches: searches.into_iter().collect::<Result<_, PlanError>>()?,
                    scenario: *scenario,
                    ..Desk::default()
                };
                json(&self.solving)
            }
            Task::Advance => json(self.advance(has_time)?),
            Task::Take(strategy) => {
                let solved = self.searches.get(strategy as usize).and_then(|(_, solved)| solved.as_ref());
                json(&solved.ok_or_else(|| PlanError("there is no such plan yet.".into()))?.nodes)
            }
        })
    }

    /// Each strategy gets a first plan before any gets a better one.
    fn advance(&mut self, has_time: impl Fn() -> bool) -> Result<&Solving, PlanError> {
        let busy =
            self.searches.iter_mut().rev().filter(|(_, solved)| solved.as_ref().is_none_or(|solved| !solved.is_final));
        if let Some((search, best)) = busy.min_by_key(|(_, solved)| solved.is_some()) {
            while search.advance() && has_time() {}
            let solved = best.insert(search.best()?);
            let (planned, place) = (self.scenario.adopting(solved), solved.strategy as usize);
            self.solving.candidates[place] = Some(Candidate::new(&planned, solved));
            self.ranks[place] = Some(planned.merit());
            let ranked = self.ranks.iter().zip(Strategy::ALL).filter_map(|(rank, strategy)| Some(((*rank)?, strategy)));
            self.solving.best = ranked.min().map(|(_, strategy)| strategy);
        }
        self.solving.is_done =
            self.searches.iter().all(|(_, solved)| solved.as_ref().is_some_and(|solved| solved.is_final));
        if let ([(_, Some(whole)), _, (_, Some(mixed))], true) = (&self.searches[..], self.solving.is_done) {
            self.solving.verdict = Some(plan::verdict_on_mig(&self.scenario, whole, mixed));
        }
        Ok(&self.solving)
    }
}

fn open(scenario: Scenario, files: &[(String, Vec<u8>)]) -> Result<Scenario, PlanError> {
    let named = |name: &str, error| PlanError(format!("{name}: {error}"));
    if let Some((name, bytes)) = files.iter().find(|(name, _)| name.to_lowercase().ends_with(".json")) {
        return Scenario::from_file(bytes).map_err(|error| named(name, error));
    }
    let mut sheets: Vec<_> = files.iter().map(|(name, bytes)| (SheetKind::of(bytes), name, bytes)).collect();
    sheets.sort_by_key(|&(kind, ..)| kind);
    let add = |scenario: Scenario, (kind, name, bytes): (_, &String, &Vec<u8>)| {
        scenario.with_sheet(kind, bytes).map_err(|error| named(name, error))
    };
    Ok(sheets.into_iter().try_fold(scenario, add)?.settled())
}
