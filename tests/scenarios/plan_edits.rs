//! Tests edits of a plan by hand, and the comparison of sharing strategies.

use fastrand::Rng;
use slicebook_planner::*;

use crate::plan_solver::{EIGHT_GPUS, ONE_GPU, sheets};
use crate::scenario::assert_mentions;

const THREE_G: usize = 3;

fn two_nodes() -> Scenario {
    sheets(EIGHT_GPUS, "name,team,replicas,gpu_memory_gib\napi,search,20,30")
        .edited(PlanEdit::SetNodeCount { type_index: 0, count: 2 })
        .unwrap()
}

fn on_first_gpu(scenario: &Scenario, edit: GpuEdit) -> Result<Scenario, PlanError> {
    scenario.edited(PlanEdit::Gpu { node: 0, gpu: 0, edit })
}

#[test]
fn an_illegal_placement_says_why() {
    let partitioned =
        on_first_gpu(&two_nodes(), GpuEdit::Add { profile: THREE_G, start: 4 }).unwrap();
    assert_mentions(
        &on_first_gpu(&partitioned, GpuEdit::Move { from: 4, to: 2 }).unwrap_err().0,
        &["3g.40gb can start only at 0, 4"],
    );
    assert_mentions(
        &on_first_gpu(&partitioned, GpuEdit::Add { profile: 0, start: 5 }).unwrap_err().0,
        &["overlap the 3g.40gb at 4"],
    );
}

#[test]
fn each_edit_shows_what_fits_and_what_is_stranded() {
    let state = |scenario: &Scenario| {
        (
            scenario.unplaced_workloads(None).0.first().map(|misfit| misfit.missing.clone()),
            scenario.comparison().capacity[3].after.clone(),
        )
    };
    assert_eq!(state(&two_nodes()), (Some("4 of 20 replicas".into()), "0".into()));
    let half = on_first_gpu(&two_nodes(), GpuEdit::Add { profile: THREE_G, start: 0 }).unwrap();
    assert_eq!(state(&half), (Some("4 of 20 replicas".into()), "0.50".into()));
    let both = on_first_gpu(&half, GpuEdit::Add { profile: THREE_G, start: 4 }).unwrap();
    let spread = |target| both.edited(PlanEdit::CopyLayout { node: 0, gpu: 0, target }).unwrap();
    assert_eq!(state(&spread(CopyTarget::Node)), (None, "0".into()));
    assert_eq!(
        spread(CopyTarget::NodeToPool).plan.nodes[1].gpus.iter().map(Vec::len).sum::<usize>(),
        9
    );
    assert_eq!(spread(CopyTarget::Pool).plan.nodes[1].gpus.iter().map(Vec::len).sum::<usize>(), 16);
}

#[test]
fn a_small_replica_gives_way_to_a_large_one_that_fits_nowhere_else() {
    let scenario = sheets("two,A100-80GB,2,64,512,6,", "name,replicas,gpu_memory_gib\nsmall,1,8")
        .edited(PlanEdit::SetNodeCount { type_index: 0, count: 1 });
    let partitioned = scenario
        .unwrap()
        .edited(PlanEdit::Gpu { node: 0, gpu: 1, edit: GpuEdit::Add { profile: 0, start: 0 } })
        .unwrap();
    assert_eq!(
        partitioned
            .with_sheet(SheetKind::Workloads, b"name,replicas,gpu_memory_gib\nlarge,1,70")
            .unwrap()
            .with_replicas_placed()
            .unplaced_workloads(None)
            .1,
        0
    );
}

#[test]
fn any_run_of_edits_leaves_a_real_plan_whose_charges_add_up() {
    let mut random = Rng::with_seed(1);
    let workloads = "name,team,replicas,gpu_memory_gib,whole_gpus,cpu\na,x,9,4,,7\nb,y,4,18,,\nc,,2,,2,30\nd,x,3,35,,1";
    let mut scenario =
        sheets("a,A100-40GB,2,40,512,7.13,\nb,A30,4,64,512,5.01,\nc,L4,1,8,64,0.7,", workloads);
    let cents =
        |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").parse::<u64>().unwrap();
    for _ in 0..3000 {
        let node = random.usize(..scenario.plan.nodes.len().max(1));
        let kind = random.usize(..3);
        let own = scenario.plan.nodes.get(node).map(|own| &scenario.plan.types[own.type_index]);
        let (gpu_index, profiles) = own
            .map_or((0, 0), |own| (random.usize(..own.gpus as usize), own.geometry.profiles.len()));
        let mut cells = scenario.workloads[kind].cells();
        cells.insert(
            random.choice(["replicas", "whole_gpus", "cpu"]).unwrap().into(),
            random.u8(..4).to_string(),
        );
        let edit = match if own.is_some() { random.u8(..14) } else { 0 } {
            0 => PlanEdit::SetNodeCount { type_index: kind, count: random.usize(..4) },
            1 => PlanEdit::ChangeNodeType { node, type_index: kind },
            2 => PlanEdit::SetStrategy { node, strategy: random.choice(MigStrategy::ALL).unwrap() },
            3 => PlanEdit::CopyLayout {
                node,
                gpu: gpu_index,
                target: random
                    .choice([CopyTarget::Node, CopyTarget::Pool, CopyTarget::NodeToPool])
                    .unwrap(),
            },
            4 => PlanEdit::Pin { node, is_pinned: random.u8(..4) == 0 },
            5 => PlanEdit::SetWorkload(Some(kind), cells),
            6 => PlanEdit::Gpu {
                node,
                gpu: gpu_index,
                edit: GpuEdit::Remove { start: random.u32(..8) },
            },
            7 => PlanEdit::Gpu {
                node,
                gpu: gpu_index,
                edit: GpuEdit::Move { from: random.u32(..4), to: random.u32(..8) },
            },
            _ if profiles == 0 => PlanEdit::RemoveNode(node),
            _ => PlanEdit::Gpu {
                node,
                gpu: gpu_index,
                edit: GpuEdit::Add { profile: random.usize(..profiles), start: random.u32(..8) },
            },
        };
        let Ok(edited) = scenario.edited(edit.clone()) else { continue };
        scenario = edited;
        let left = scenario.verify_plan().unwrap_or_else(|fault| panic!("{fault} after {edit:?}"));
        assert_eq!(
            left.iter().filter(|&&left| left > 0).count(),
            scenario.unplaced_workloads(None).1
        );
        let PlanComparison { cost, charges, .. } = scenario.comparison();
        assert_eq!(
            charges.iter().map(|charge| cents(&charge.after)).sum::<u64>(),
            cents(&cost.after)
        );
    }
}

#[test]
fn the_ways_to_share_follow_their_assumptions() {
    let scenario = sheets(ONE_GPU, "name,replicas,gpu_memory_gib,compute\napi,20,4,0.1");
    let gpus = |scenario: &Scenario| scenario.compare_sharing().unwrap().map(|row| row.gpus);
    assert_eq!(gpus(&scenario), ["20", "3", "3", "3", "16"]);
    let assumptions = Assumptions {
        mig_overhead: 40,
        time_slicing_overhead: 60,
        mps_overhead: 0,
        batching_gain: 100,
        ..Assumptions::default()
    };
    assert_eq!(
        gpus(&scenario.edited(PlanEdit::SetAssumptions(assumptions)).unwrap()),
        ["20", "3", "5", "2", "10"]
    );
    assert_eq!(scenario.compare_sharing().unwrap()[1].monthly, "$6,570.00");
}

#[test]
fn capacity_follows_from_a_target_utilisation() {
    assert_eq!(
        Assumptions::default().capacity_sentence(16),
        "16 GPUs at 30% fit in 6.9 (so 7) at 70%, saving 9."
    );
    assert_eq!(
        Assumptions { utilisation: 84, ..Assumptions::default() }.capacity_sentence(10),
        "10 GPUs at 84% fit in 12 at 70%, which takes 2 more."
    );
}
