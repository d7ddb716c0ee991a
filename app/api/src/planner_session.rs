//! The planner's heavier work, which a page hands to a worker of its own.

use serde::{Deserialize, Serialize};

use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::counted;
use slicebook_planner::{
    self as plan, ComparedFigure, MigStrategy, PlanError, PlanSearch, Scenario, SearchEffort,
    SheetKind, Solution, UnplacedWorkload,
};

const MISFITS_LISTED_MAX: usize = 5;

/// Each says what its reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PlannerTask {
    /// A [`Scenario`].
    OpenLink(String),
    /// A [`Scenario`]: the one in the file that comes with it, or this one with the sheets that do.
    OpenFiles(Box<Scenario>),
    About(Box<Scenario>, ScenarioQuestion),
    /// Searches on for a moment. A [`SolverProgress`].
    Advance,
    /// The best nodes so far.
    Take(MigStrategy),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScenarioQuestion {
    /// Text.
    Link,
    /// Text.
    File,
    Export,
    Replay,
    OverTime,
    Ways,
    Smaller(usize),
    /// Starts a search for each strategy. A [`SolverProgress`].
    Solve,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SolverProgress {
    /// By strategy.
    pub candidates: [Option<PlanCandidate>; 3],
    pub verdict: Option<String>,
    /// The strategy that fits most at the least cost, with the fewest restarts.
    pub best: Option<MigStrategy>,
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanCandidate {
    pub cost: ComparedFigure,
    pub fleet: String,
    /// "Optimal", or how far from that it may be.
    pub proof: String,
    pub is_optimal: bool,
    pub is_final: bool,
    pub restarts: usize,
    pub waited_pod_hours: Option<String>,
    /// The first few, and how many there are.
    pub misfits: (Vec<UnplacedWorkload>, usize),
}

#[derive(Default)]
pub struct PlannerSession {
    scenario: Scenario,
    searches: Vec<(PlanSearch, Option<Solution>)>,
    /// By strategy: what [`Scenario::merit`] says of its plan.
    ranks: [Option<(u64, u128, usize, usize)>; 3],
    solving: SolverProgress,
}

fn json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("replies have only text keys")
}

impl PlanCandidate {
    /// `planned` is the scenario that has adopted `solved`.
    pub fn new(planned: &Scenario, solved: &Solution) -> PlanCandidate {
        let money = MoneyFormat::of(&planned.currency);
        let nodes = &planned.plan.nodes;
        let (mut misfits, count) = planned.unplaced_workloads(Some(solved.strategy));
        misfits.truncate(MISFITS_LISTED_MAX);
        let [hourly, bound] =
            [solved.hourly, solved.lower_bound].map(|price| money.brief_rate(price));
        let unpriced = nodes
            .iter()
            .filter(|node| planned.plan.types[node.type_index].hourly.is_none())
            .count();
        PlanCandidate {
            cost: planned.comparison().cost,
            fleet: format!(
                "{}, {}",
                counted(nodes.len(), "node"),
                counted(nodes.iter().map(|node| node.gpus.len()).sum(), "GPU")
            ),
            proof: match solved.is_optimal {
                _ if !planned.has_prices() => {
                    "Without prices, it is sized for the fewest GPUs".into()
                }
                true if unpriced > 0 => {
                    format!(
                        "Optimal among the priced nodes: {hourly} an hour at full size, which is the lower bound"
                    )
                }
                true => format!("Optimal: {hourly} an hour at full size, which is the lower bound"),
                false => format!(
                    "Not proven optimal: {hourly} an hour at full size, and the lower bound is {bound}"
                ),
            },
            is_optimal: solved.is_optimal,
            is_final: solved.is_final,
            restarts: planned.restarts(),
            waited_pod_hours: planned
                .waits()
                .filter(|waits| waits.pods > 0)
                .map(|waits| waits.pod_hours),
            misfits: (misfits, count),
        }
    }
}

impl PlannerSession {
    /// `files` are names and contents. A search goes on for as long as `has_time` says.
    pub fn handle(
        &mut self,
        task: PlannerTask,
        files: &[(String, Vec<u8>)],
        has_time: impl Fn() -> bool,
    ) -> Result<String, PlanError> {
        Ok(match task {
            PlannerTask::OpenLink(link) => json(&Scenario::from_link(&link)?),
            PlannerTask::OpenFiles(scenario) => json(&open(*scenario, files)?),
            PlannerTask::About(scenario, ScenarioQuestion::Link) => json(&scenario.to_link()?),
            PlannerTask::About(scenario, ScenarioQuestion::File) => json(&scenario.to_file()),
            PlannerTask::About(scenario, ScenarioQuestion::Export) => json(&scenario.export()),
            PlannerTask::About(scenario, ScenarioQuestion::Replay) => json(&scenario.replay()),
            PlannerTask::About(scenario, ScenarioQuestion::OverTime) => {
                json(&scenario.scaling_options()?)
            }
            PlannerTask::About(scenario, ScenarioQuestion::Ways) => {
                json(&scenario.compare_sharing()?)
            }
            PlannerTask::About(scenario, ScenarioQuestion::Smaller(workload)) => {
                json(&plan::smaller_profiles(&scenario, workload)?)
            }
            PlannerTask::About(scenario, ScenarioQuestion::Solve) => {
                let searches = MigStrategy::ALL.map(|strategy| {
                    Ok((PlanSearch::new(&scenario, strategy, SearchEffort::FULL)?, None))
                });
                *self = PlannerSession {
                    searches: searches.into_iter().collect::<Result<_, PlanError>>()?,
                    scenario: *scenario,
                    ..PlannerSession::default()
                };
                json(&self.solving)
            }
            PlannerTask::Advance => json(self.advance(has_time)?),
            PlannerTask::Take(strategy) => {
                let solved =
                    self.searches.get(strategy as usize).and_then(|(_, solved)| solved.as_ref());
                json(&solved.ok_or_else(|| PlanError("there is no such plan yet.".into()))?.nodes)
            }
        })
    }

    /// Each strategy gets a first plan before any gets a better one.
    fn advance(&mut self, has_time: impl Fn() -> bool) -> Result<&SolverProgress, PlanError> {
        let busy = self
            .searches
            .iter_mut()
            .rev()
            .filter(|(_, solved)| solved.as_ref().is_none_or(|solved| !solved.is_final));
        if let Some((search, best)) = busy.min_by_key(|(_, solved)| solved.is_some()) {
            while search.advance() && has_time() {}
            let solved = best.insert(search.best()?);
            let planned = self.scenario.with_solution(solved);
            let place = solved.strategy as usize;
            self.solving.candidates[place] = Some(PlanCandidate::new(&planned, solved));
            self.ranks[place] = Some(planned.ranking());
            let ranked = self
                .ranks
                .iter()
                .zip(MigStrategy::ALL)
                .filter_map(|(rank, strategy)| Some(((*rank)?, strategy)));
            self.solving.best = ranked.min().map(|(_, strategy)| strategy);
        }
        self.solving.is_done = self
            .searches
            .iter()
            .all(|(_, solved)| solved.as_ref().is_some_and(|solved| solved.is_final));
        if let ([(_, Some(whole)), _, (_, Some(mixed))], true) =
            (&self.searches[..], self.solving.is_done)
        {
            self.solving.verdict = Some(plan::verdict_on_mig(&self.scenario, whole, mixed));
        }
        Ok(&self.solving)
    }
}

fn open(scenario: Scenario, files: &[(String, Vec<u8>)]) -> Result<Scenario, PlanError> {
    let named = |name: &str, error| PlanError(format!("{name}: {error}"));
    if let Some((name, bytes)) =
        files.iter().find(|(name, _)| name.to_lowercase().ends_with(".json"))
    {
        return Scenario::from_file(bytes).map_err(|error| named(name, error));
    }
    let mut sheets: Vec<_> =
        files.iter().map(|(name, bytes)| (SheetKind::of(bytes), name, bytes)).collect();
    sheets.sort_by_key(|&(kind, ..)| kind);
    let add = |scenario: Scenario, (kind, name, bytes): (_, &String, &Vec<u8>)| {
        scenario.with_sheet(kind, bytes).map_err(|error| named(name, error))
    };
    Ok(sheets.into_iter().try_fold(scenario, add)?.with_replicas_placed())
}
