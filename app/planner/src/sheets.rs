//! Adds sheets of workloads, offers and throughput to a scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;

use super::PlanError;
use super::cells::{NODE_TYPE_COLUMNS, Reader, RowCells, WORKLOAD_COLUMNS};
use super::check::RATE_MAX;
use super::scenario::{MILLION, Scenario, WHOLE_PROFILE};
use slicebook_accounting::sheet::{self, ParsedSheet};
use slicebook_model::gpu;
use slicebook_model::text::{Text, alphanumeric_lowercase, did_you_mean, excerpt, named_enum};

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

named_enum! {
    /// In the order in which they must be added.
    SheetKind { Offers = "offers", Workloads = "workloads", Throughput = "throughput" }
}

impl SheetKind {
    fn columns(self) -> &'static [&'static str] {
        [&NODE_TYPE_COLUMNS[..], &WORKLOAD_COLUMNS, &THROUGHPUT_COLUMNS][self as usize]
    }

    /// The kind of which a sheet has the most columns.
    pub fn of(bytes: &[u8]) -> SheetKind {
        SheetKind::ALL
            .into_iter()
            .max_by_key(|kind| {
                (sheet::count_known_columns(bytes, kind.columns()), *kind == SheetKind::Workloads)
            })
            .unwrap_or(SheetKind::Workloads)
    }
}

fn is_caption_of_a_sum(name: &str) -> bool {
    ["total", "totals", "grandtotal", "sum", "summe", "gesamt"]
        .contains(&alphanumeric_lowercase(name).as_str())
}

impl Scenario {
    /// A row replaces the one of the same name, and is otherwise added.
    pub fn with_sheet(&self, kind: SheetKind, bytes: &[u8]) -> Result<Scenario, PlanError> {
        let example = [
            "name,gpu_model,gpus,node_hourly",
            "name,replicas,gpu_memory_gib,compute",
            "workload,profile,rate",
        ][kind as usize];
        let is_number = |name: &str| !TEXT_COLUMNS.contains(&name);
        let ParsedSheet { lines, number_format: habits } =
            sheet::read(bytes, kind.columns(), example, is_number)
                .map_err(|error| PlanError(error.to_string()))?;
        let mut scenario = self.clone();
        let mut places: BTreeMap<Text, usize> = self
            .workloads
            .iter()
            .zip(0..)
            .map(|(workload, place)| (workload.name.clone(), place))
            .collect();
        let mut seen = BTreeMap::new();
        let mut replicas_above = 0;
        for (line, cells) in lines {
            let cells: RowCells = cells
                .into_iter()
                .map(|(column, cell)| (kind.columns()[column].to_owned(), cell))
                .collect();
            let reader = Reader { cells: &cells, habits };
            let replicas =
                reader.steps("replicas", u32::MAX.into(), 1, Decimal::ceil).ok().flatten();
            if replicas == Some(replicas_above)
                && !seen.is_empty()
                && reader.text("name").is_none_or(is_caption_of_a_sum)
            {
                continue;
            }
            replicas_above += replicas.unwrap_or(0);
            let key = ["name", "workload", "profile", "cluster"].map(|column| {
                reader
                    .text(column)
                    .filter(|_| column != "cluster" || kind == SheetKind::Offers)
                    .map(Text::from)
            });
            let added = match seen.insert(key, line) {
                Some(earlier) => Err(PlanError(format!(
                    "it repeats the name of line {earlier}. Give each row its own."
                ))),
                None if kind == SheetKind::Offers => scenario.add_offer(&reader),
                None if kind == SheetKind::Workloads => scenario.add_workload(&reader, &mut places),
                None => scenario.add_throughput(&reader, &places),
            };
            added.map_err(|cause| PlanError(format!("line {line}: {cause}")))?;
        }
        if seen.is_empty() {
            return Err(PlanError("the sheet has a header, but no rows.".into()));
        }
        scenario.check_size()?;
        Ok(scenario)
    }

    fn add_offer(&mut self, reader: &Reader) -> Result<(), PlanError> {
        Reader::required("node_hourly", reader.text("node_hourly"))?;
        let offer = reader.node_type()?;
        let is_same = |kind: &super::PlanNodeType| {
            kind.name == offer.name && (offer.cluster.is_none() || kind.cluster == offer.cluster)
        };
        let same: Vec<usize> =
            (0..self.plan.types.len()).filter(|&kind| is_same(&self.plan.types[kind])).collect();
        // `add_type` also refuses a limit that would count once in each cluster.
        if same.is_empty() || (same.len() > 1 && offer.max_nodes.is_some()) {
            return self.add_type(offer);
        }
        for kind in same {
            self.set_type(
                kind,
                super::PlanNodeType {
                    cluster: self.plan.types[kind].cluster.clone(),
                    ..offer.clone()
                },
            );
        }
        Ok(())
    }

    fn add_workload(
        &mut self,
        reader: &Reader,
        places: &mut BTreeMap<Text, usize>,
    ) -> Result<(), PlanError> {
        let mut workload = reader.workload()?;
        match places.get(&workload.name) {
            Some(&place) => {
                // What a sheet of measurements leaves out is unknown, and not zero.
                let old = &self.workloads[place];
                let or_old =
                    |column, own, old| if reader.text(column).is_some() { own } else { old };
                workload.gpu_mib = or_old("gpu_memory_gib", workload.gpu_mib, old.gpu_mib);
                workload.compute = or_old("compute", workload.compute, old.compute);
                workload.whole_gpus =
                    or_old("whole_gpus", workload.whole_gpus.into(), old.whole_gpus.into()) as u32;
                workload.avoids_mig |= old.avoids_mig && reader.text("mig").is_none();
                workload.cpu_milli = or_old("cpu", workload.cpu_milli, old.cpu_milli);
                workload.ram_mib = or_old("memory_gib", workload.ram_mib, old.ram_mib);
                workload.team = workload.team.or(old.team.clone());
                workload.cluster = workload.cluster.or(old.cluster.clone());
                workload.capacity_type = workload.capacity_type.or(old.capacity_type);
                workload.model = workload.model.or(old.model);
                self.set_workload(place, workload);
            }
            None => {
                places.insert(workload.name.clone(), self.workloads.len());
                Arc::make_mut(&mut self.workloads).push(workload);
            }
        }
        Ok(())
    }

    fn add_throughput(
        &mut self,
        reader: &Reader,
        places: &BTreeMap<Text, usize>,
    ) -> Result<(), PlanError> {
        let name = Reader::required("workload", reader.text("workload"))?;
        let profile = Reader::required("profile", reader.text("profile"))?.to_lowercase();
        let profile = profile.trim_start_matches("nvidia.com/").trim_start_matches("mig-");
        let rate =
            Reader::required("rate", reader.steps("rate", RATE_MAX, MILLION, Decimal::floor)?)?;
        let known: BTreeSet<&str> = gpu::models()
            .iter()
            .flat_map(|model| &model.profiles)
            .map(|profile| profile.name)
            .chain([WHOLE_PROFILE])
            .collect();
        if !known.contains(profile) {
            let of_offers: BTreeSet<&str> = self
                .plan
                .types
                .iter()
                .flat_map(|kind| &kind.geometry.profiles)
                .map(|cut| cut.name)
                .chain([WHOLE_PROFILE])
                .collect();
            return Err(PlanError(format!(
                "`{}` is no MIG profile. {}",
                excerpt(profile),
                did_you_mean(profile, &Vec::from_iter(of_offers))
            )));
        }
        // One sheet of measurements may serve many plans, so rows for other workloads are passed over.
        if let Some(&place) = places.get(name) {
            Arc::make_mut(&mut self.workloads)[place].throughput.insert(profile.into(), rate);
        }
        Ok(())
    }
}
