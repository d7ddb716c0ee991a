//! Adds CSV sheets of offers, workloads and throughput to a scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;
use slicebook_accounting::sheet::{self, ParsedSheet};
use slicebook_model::gpu;
use slicebook_model::text::{Text, alphanumeric_lowercase, did_you_mean, excerpt, named_enum};

use crate::allocation::WHOLE_PROFILE;
use crate::cells::{NODE_TYPE_COLUMNS, RowCells, RowReader, WORKLOAD_COLUMNS, required};
use crate::error::PlanError;
use crate::scenario::{MILLION, PlanNodeType, PlanWorkload, Scenario};
use crate::validate::RATE_MAX;

const THROUGHPUT_COLUMNS: [&str; 3] = ["workload", "profile", "rate"];
const TEXT_COLUMNS: [&str; 9] = [
    "name",
    "team",
    "gpu_model",
    "cluster",
    "capacity_type",
    "billing",
    "mig",
    "workload",
    "profile",
];
/// What spreadsheets call a row of sums.
const TOTAL_CAPTIONS: [&str; 6] = ["total", "totals", "grandtotal", "sum", "summe", "gesamt"];

named_enum! {
    /// What a sheet lists. Sheets must be added in this order.
    SheetKind { Offers = "offers", Workloads = "workloads", Throughput = "throughput" }
}

impl SheetKind {
    /// The kind of which a sheet has the most columns. A tie goes to workloads.
    pub fn of(bytes: &[u8]) -> SheetKind {
        let best = SheetKind::ALL.into_iter().max_by_key(|&kind| {
            (sheet::count_known_columns(bytes, kind.columns()), kind == SheetKind::Workloads)
        });
        best.unwrap_or(SheetKind::Workloads)
    }

    fn columns(self) -> &'static [&'static str] {
        match self {
            SheetKind::Offers => &NODE_TYPE_COLUMNS,
            SheetKind::Workloads => &WORKLOAD_COLUMNS,
            SheetKind::Throughput => &THROUGHPUT_COLUMNS,
        }
    }

    fn example_header(self) -> &'static str {
        match self {
            SheetKind::Offers => "name,gpu_model,gpus,node_hourly",
            SheetKind::Workloads => "name,replicas,gpu_memory_gib,compute",
            SheetKind::Throughput => "workload,profile,rate",
        }
    }

    /// No two rows may agree in all of these.
    fn key_columns(self) -> &'static [&'static str] {
        match self {
            SheetKind::Offers => &["name", "cluster"],
            SheetKind::Workloads => &["name"],
            SheetKind::Throughput => &["workload", "profile"],
        }
    }
}

/// Each workload's index by its name.
type WorkloadIndex = BTreeMap<Text, usize>;

impl Scenario {
    /// This scenario with a sheet's rows. A row replaces the one of the same name, or is added.
    pub fn with_sheet(&self, kind: SheetKind, bytes: &[u8]) -> Result<Scenario, PlanError> {
        let is_number = |column: &str| !TEXT_COLUMNS.contains(&column);
        let ParsedSheet { lines, number_format } =
            sheet::read(bytes, kind.columns(), kind.example_header(), is_number)
                .map_err(|error| PlanError(error.to_string()))?;
        let mut scenario = self.clone();
        let mut workload_index: WorkloadIndex = self
            .workloads
            .iter()
            .enumerate()
            .map(|(index, workload)| (workload.name.clone(), index))
            .collect();
        let mut line_by_key = BTreeMap::new();
        let mut replicas_above = 0;
        for (line, cells) in lines {
            let cells: RowCells = cells
                .into_iter()
                .map(|(column, cell)| (kind.columns()[column].to_owned(), cell))
                .collect();
            let row = RowReader { cells: &cells, number_format };
            let replicas = row.steps("replicas", u32::MAX.into(), 1, Decimal::ceil).ok().flatten();
            let is_total_row = !line_by_key.is_empty()
                && replicas == Some(replicas_above)
                && row.text("name").is_none_or(is_total_caption);
            if is_total_row {
                continue;
            }
            replicas_above += replicas.unwrap_or(0);

            let key: Vec<Option<Text>> =
                kind.key_columns().iter().map(|column| row.text(column).map(Text::from)).collect();
            if let Some(earlier) = line_by_key.insert(key, line) {
                return Err(PlanError(format!(
                    "line {line}: it repeats the name of line {earlier}. Give each row its own."
                )));
            }
            let added = match kind {
                SheetKind::Offers => scenario.add_offer_row(&row),
                SheetKind::Workloads => scenario.add_workload_row(&row, &mut workload_index),
                SheetKind::Throughput => scenario.add_throughput_row(&row, &workload_index),
            };
            added.map_err(|cause| PlanError(format!("line {line}: {cause}")))?;
        }
        if line_by_key.is_empty() {
            return Err(PlanError("the sheet has a header, but no rows.".into()));
        }
        scenario.validate_size()?;
        Ok(scenario)
    }

    /// An offer that names no cluster replaces its namesakes in all of them.
    fn add_offer_row(&mut self, row: &RowReader) -> Result<(), PlanError> {
        row.required_text("node_hourly")?;
        let offer = row.node_type()?;
        let mut namesakes = Vec::new();
        for (index, old) in self.plan.types.iter().enumerate() {
            if old.name == offer.name && (offer.cluster.is_none() || old.cluster == offer.cluster) {
                namesakes.push(index);
            }
        }
        // `add_node_type` also refuses a limit that would count once in each cluster.
        if namesakes.is_empty() || (namesakes.len() > 1 && offer.max_nodes.is_some()) {
            return self.add_node_type(offer);
        }
        for index in namesakes {
            let cluster = self.plan.types[index].cluster.clone();
            self.replace_node_type(index, PlanNodeType { cluster, ..offer.clone() });
        }
        Ok(())
    }

    fn add_workload_row(
        &mut self,
        row: &RowReader,
        workload_index: &mut WorkloadIndex,
    ) -> Result<(), PlanError> {
        let mut workload = row.workload()?;
        if let Some(&index) = workload_index.get(&workload.name) {
            fill_empty_cells(&mut workload, row, &self.workloads[index]);
            self.replace_workload(index, workload);
        } else {
            workload_index.insert(workload.name.clone(), self.workloads.len());
            Arc::make_mut(&mut self.workloads).push(workload);
        }
        Ok(())
    }

    fn add_throughput_row(
        &mut self,
        row: &RowReader,
        workload_index: &WorkloadIndex,
    ) -> Result<(), PlanError> {
        let name = row.required_text("workload")?;
        let profile = row.required_text("profile")?.to_lowercase();
        let profile = profile.trim_start_matches("nvidia.com/").trim_start_matches("mig-");
        let rate = required("rate", row.steps("rate", RATE_MAX, MILLION, Decimal::floor)?)?;
        if !is_known_profile(profile) {
            let hint = did_you_mean(profile, &self.offered_profiles());
            return Err(PlanError(format!("`{}` is no MIG profile. {hint}", excerpt(profile))));
        }
        // One sheet of measurements may serve many plans, so rows for other workloads are skipped.
        if let Some(&index) = workload_index.get(name) {
            Arc::make_mut(&mut self.workloads)[index].throughput.insert(profile.into(), rate);
        }
        Ok(())
    }

    fn offered_profiles(&self) -> Vec<&'static str> {
        let mut names = BTreeSet::from([WHOLE_PROFILE]);
        for node_type in &self.plan.types {
            names.extend(node_type.geometry.profiles.iter().map(|profile| profile.name));
        }
        Vec::from_iter(names)
    }
}

fn is_total_caption(name: &str) -> bool {
    TOTAL_CAPTIONS.contains(&alphanumeric_lowercase(name).as_str())
}

fn is_known_profile(name: &str) -> bool {
    let mut profiles = gpu::models().iter().flat_map(|model| &model.profiles);
    name == WHOLE_PROFILE || profiles.any(|profile| profile.name == name)
}

/// What a sheet leaves out about a known workload is unknown, not zero, so it stays as it was.
fn fill_empty_cells(new: &mut PlanWorkload, row: &RowReader, old: &PlanWorkload) {
    let is_empty = |column| row.text(column).is_none();
    if is_empty("gpu_memory_gib") {
        new.gpu_mib = old.gpu_mib;
    }
    if is_empty("compute") {
        new.compute = old.compute;
    }
    if is_empty("whole_gpus") {
        new.whole_gpus = old.whole_gpus;
    }
    if is_empty("mig") {
        new.avoids_mig = old.avoids_mig;
    }
    if is_empty("cpu") {
        new.cpu_milli = old.cpu_milli;
    }
    if is_empty("memory_gib") {
        new.ram_mib = old.ram_mib;
    }
    new.team = new.team.take().or(old.team.clone());
    new.cluster = new.cluster.take().or(old.cluster.clone());
    new.capacity_type = new.capacity_type.or(old.capacity_type);
    new.model = new.model.or(old.model);
}
