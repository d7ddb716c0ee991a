//! The planner's heavier work, which a page hands to a worker of its own.

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::MoneyFormat;
use slicebook_model::text::counted;
use slicebook_planner::{
    self as planner, ComparedFigure, MigStrategy, PlanError, PlanSearch, Scenario, SearchEffort,
    SheetKind, Solution, UnplacedWorkload,
};

const UNPLACED_LISTED_MAX: usize = 5;

/// What the Plan page asks of its worker. Each variant says what the reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PlannerTask {
    /// A [`Scenario`].
    OpenLink(String),
    /// A [`Scenario`]: the one in the file that comes with it, or this one with the sheets that do.
    OpenFiles(Box<Scenario>),
    About(Box<Scenario>, ScenarioQuestion),
    /// Continues the search for a moment. A [`SolverProgress`].
    Advance,
    /// The best nodes so far.
    Take(MigStrategy),
}

/// Something to work out about one scenario.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScenarioQuestion {
    /// The text of a link to it.
    Link,
    /// The text of its file.
    File,
    Export,
    Replay,
    /// Its cost under each way of scaling.
    OverTime,
    /// Its cost under each way of sharing GPUs.
    Ways,
    /// The smaller MIG profiles that the workload at this index could have.
    Smaller(usize),
    /// Starts a search for each strategy. A [`SolverProgress`].
    Solve,
}

/// How far the searches for each MIG strategy have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SolverProgress {
    /// By strategy.
    pub candidates: [Option<PlanCandidate>; 3],
    pub verdict: Option<String>,
    /// The strategy that fits most at the least cost, with the fewest restarts.
    pub best: Option<MigStrategy>,
    pub is_done: bool,
}

/// The best plan so far for one strategy, worded for the page.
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
    /// The first few workloads that do not fit, and how many there are.
    pub misfits: (Vec<UnplacedWorkload>, usize),
}

/// The state of the planner's worker: the searches that are under way.
#[derive(Default)]
pub struct PlannerSession {
    scenario: Scenario,
    /// By strategy, or empty before anything is solved.
    searches: Vec<StrategySearch>,
    progress: SolverProgress,
}

struct StrategySearch {
    search: PlanSearch,
    best: Option<Solution>,
    /// [`Scenario::ranking`] of the best plan. Less is better.
    ranking: Option<(u64, u128, usize, usize)>,
}

impl StrategySearch {
    fn is_final(&self) -> bool {
        self.best.as_ref().is_some_and(|best| best.is_final)
    }
}

fn json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("replies have only text keys")
}

impl PlanCandidate {
    /// `planned` is the scenario that has adopted `solution`.
    pub fn new(planned: &Scenario, solution: &Solution) -> PlanCandidate {
        let nodes = &planned.plan.nodes;
        let gpus = nodes.iter().map(|node| node.gpus.len()).sum();
        let (mut unplaced, unplaced_count) = planned.unplaced_workloads(Some(solution.strategy));
        unplaced.truncate(UNPLACED_LISTED_MAX);
        let waits = planned.waits().filter(|waits| waits.pods > 0);
        PlanCandidate {
            cost: planned.comparison().cost,
            fleet: format!("{}, {}", counted(nodes.len(), "node"), counted(gpus, "GPU")),
            proof: describe_optimality(planned, solution),
            is_optimal: solution.is_optimal,
            is_final: solution.is_final,
            restarts: planned.restarts(),
            waited_pod_hours: waits.map(|waits| waits.pod_hours),
            misfits: (unplaced, unplaced_count),
        }
    }
}

fn describe_optimality(planned: &Scenario, solution: &Solution) -> String {
    if !planned.has_prices() {
        return "Without prices, it is sized for the fewest GPUs".into();
    }
    let money = MoneyFormat::of(&planned.currency);
    let cost = format!("{} an hour at full size", money.brief_rate(solution.hourly));
    if !solution.is_optimal {
        let bound = money.brief_rate(solution.lower_bound);
        return format!("Not proven optimal: {cost}, and the lower bound is {bound}");
    }
    let plan = &planned.plan;
    if plan.nodes.iter().any(|node| plan.types[node.type_index].hourly.is_none()) {
        format!("Optimal among the priced nodes: {cost}, which is the lower bound")
    } else {
        format!("Optimal: {cost}, which is the lower bound")
    }
}

impl PlannerSession {
    /// Returns the reply as JSON. `files` are names and contents. A search goes on for as long as
    /// `has_time` says.
    pub fn handle(
        &mut self,
        task: PlannerTask,
        files: &[(String, Vec<u8>)],
        has_time: impl Fn() -> bool,
    ) -> Result<String, PlanError> {
        match task {
            PlannerTask::OpenLink(link) => Ok(json(&Scenario::from_link(&link)?)),
            PlannerTask::OpenFiles(scenario) => Ok(json(&open_files(*scenario, files)?)),
            PlannerTask::About(scenario, question) => self.answer(*scenario, question),
            PlannerTask::Advance => {
                self.advance(has_time)?;
                Ok(json(&self.progress))
            }
            PlannerTask::Take(strategy) => match self.best(strategy) {
                Some(solution) => Ok(json(&solution.nodes)),
                None => Err(PlanError("there is no such plan yet.".into())),
            },
        }
    }

    fn answer(
        &mut self,
        scenario: Scenario,
        question: ScenarioQuestion,
    ) -> Result<String, PlanError> {
        Ok(match question {
            ScenarioQuestion::Link => json(&scenario.to_link()?),
            ScenarioQuestion::File => json(&scenario.to_file()),
            ScenarioQuestion::Export => json(&scenario.export()),
            ScenarioQuestion::Replay => json(&scenario.replay()),
            ScenarioQuestion::OverTime => json(&scenario.scaling_options()?),
            ScenarioQuestion::Ways => json(&scenario.compare_sharing()?),
            ScenarioQuestion::Smaller(workload) => {
                json(&planner::smaller_profiles(&scenario, workload)?)
            }
            ScenarioQuestion::Solve => {
                let mut searches = Vec::new();
                for strategy in MigStrategy::ALL {
                    let search = PlanSearch::new(&scenario, strategy, SearchEffort::FULL)?;
                    searches.push(StrategySearch { search, best: None, ranking: None });
                }
                *self = PlannerSession { scenario, searches, progress: SolverProgress::default() };
                json(&self.progress)
            }
        })
    }

    fn best(&self, strategy: MigStrategy) -> Option<&Solution> {
        self.searches.get(strategy as usize)?.best.as_ref()
    }

    /// Continues one search. Each strategy gets a first plan before any gets a better one.
    fn advance(&mut self, has_time: impl Fn() -> bool) -> Result<(), PlanError> {
        let unfinished = self.searches.iter_mut().rev().filter(|search| !search.is_final());
        if let Some(next) = unfinished.min_by_key(|search| search.best.is_some()) {
            while next.search.advance() && has_time() {}
            let solution = next.best.insert(next.search.best()?);
            let planned = self.scenario.with_solution(solution);
            self.progress.candidates[solution.strategy as usize] =
                Some(PlanCandidate::new(&planned, solution));
            next.ranking = Some(planned.ranking());
        }
        let searches = self.searches.iter().zip(MigStrategy::ALL);
        let ranked = searches.filter_map(|(search, strategy)| Some((search.ranking?, strategy)));
        self.progress.best = ranked.min().map(|(_, strategy)| strategy);
        self.progress.is_done = self.searches.iter().all(StrategySearch::is_final);
        if self.progress.is_done
            && let [without_mig, _, mixed] = self.searches.as_slice()
            && let (Some(without_mig), Some(mixed)) = (&without_mig.best, &mixed.best)
        {
            self.progress.verdict =
                Some(planner::verdict_on_mig(&self.scenario, without_mig, mixed));
        }
        Ok(())
    }
}

/// A scenario file replaces the scenario. Otherwise the files are sheets to add to it.
fn open_files(mut scenario: Scenario, files: &[(String, Vec<u8>)]) -> Result<Scenario, PlanError> {
    let scenario_file = files.iter().find(|(name, _)| name.to_lowercase().ends_with(".json"));
    if let Some((name, bytes)) = scenario_file {
        return Scenario::from_file(bytes).map_err(|error| in_file(name, error));
    }
    let mut sheets: Vec<_> =
        files.iter().map(|(name, bytes)| (SheetKind::of(bytes), name, bytes)).collect();
    sheets.sort_by_key(|&(kind, ..)| kind);
    for (kind, name, bytes) in sheets {
        scenario = scenario.with_sheet(kind, bytes).map_err(|error| in_file(name, error))?;
    }
    Ok(scenario.with_replicas_placed())
}

fn in_file(name: &str, error: PlanError) -> PlanError {
    PlanError(format!("{name}: {error}"))
}
