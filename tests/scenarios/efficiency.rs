//! Tests efficiency: what allocated GPUs did, and what their waste cost.
//!
//! A GPU costs 3.50 an hour, and so 84 a day.

use proptest::prelude::*;
use slicebook_accounting::report::Scope;
use slicebook_analysis::efficiency::FlowStepName::*;
use slicebook_analysis::efficiency::{Efficiency, FlowStepKind, Remedy};
use slicebook_api::EfficiencyPage;
use slicebook_demo as demo;
use slicebook_model::time::{DAY, HOUR, Zone};
use slicebook_model::usage;
use slicebook_model::usage::rollup::Rollup;
use slicebook_test_kit::*;

use crate::measured::*;
use crate::scenario::*;

const GPU_DAY: f64 = 24.0 * RATE;

fn one_gpu(page: impl Fn(i64) -> &'static str) -> Scenario {
    day(&[a100_node("n1", 1), pod("lab/a", "gpu=1")])
        .measured([("n1", sampled(|minute| gpu("0", "lab/a", page(minute))))])
}

fn mig_node() -> Object {
    let labels = format!(
        "gpu.product={A100_80} gpu.count=1 gpu.memory=81920 mig.strategy=mixed mig-1g.10gb.count=2 mig-2g.20gb.count=2"
    );
    node("n1").nvidia(&labels).offers("mig-1g.10gb=2 mig-2g.20gb=2")
}

fn sheets(
    texts: &[&str],
    cost_model: &slicebook_accounting::cost_model::CostModel,
) -> Result<slicebook_analysis::efficiency::usage_csv::ImportedUsage, String> {
    let mut sheets = slicebook_analysis::efficiency::usage_csv::UsageCsvImporter::default();
    let added = texts.iter().try_for_each(|text| sheets.add(text.as_bytes(), &Zone::UTC));
    added.and_then(|()| sheets.finish(cost_model, None)).map_err(|error| error.to_string())
}

fn remedies(figures: &Efficiency) -> Vec<(&str, Vec<Remedy>)> {
    let each = figures.savings.iter();
    each.map(|saving| {
        (&*saving.workload.group[2], saving.advice.iter().map(|advice| advice.remedy).collect())
    })
    .collect()
}

#[test]
fn an_average_that_hides_seven_idle_gpus_says_so() {
    let pods = (0..10).map(|minor| pod(&format!("lab/p{minor}"), "gpu=1"));
    let page = |_| {
        (0..10)
            .map(|minor| {
                gpu(
                    &minor.to_string(),
                    &format!("lab/p{minor}"),
                    if minor < 3 { "util=100 used=63898" } else { "util=5 used=63898" },
                )
            })
            .collect()
    };
    let figures = day(&pods.chain([a100_node("n1", 10)]).collect::<Vec<_>>())
        .measured([("n1", sampled(page))])
        .efficiency("");
    assert_near(figures.total.memory.value, 63898.0 / 81920.0);
    assert_near(figures.total.kernel.value, 0.335);
    assert_eq!(figures.heatmap.distribution, [7, 0, 0, 0, 0, 0, 0, 0, 0, 3]);
    assert_mentions(&figures.heatmap.split.unwrap(), &["34%", "7 of 10 devices"]);
    assert_eq!(
        figures.heatmap.bands.iter().map(|band| band.cells[5].unwrap()).collect::<Vec<_>>(),
        [100, 100, 100, 5, 5, 5, 5, 5, 5, 5]
    );
    assert_eq!(figures.savings.len(), 7);
    assert_eq!(one_gpu(|_| "util=34").efficiency("").heatmap.split, None);
}

#[test]
fn a_gpu_that_is_always_busy_can_be_doing_little() {
    let light = one_gpu(|_| "util=100 sm=0.3 tensor=0.05 dram=0.04 used=40960");
    light.flows("", &[(LightKernels, 0.95 * GPU_DAY), (Useful, 0.05 * GPU_DAY)]);
    let figures = light.efficiency("");
    assert_eq!(
        figures.total.measures().map(|(_, own)| own.value.unwrap()),
        [1.0, 0.3, 0.05, 0.04, 0.5]
    );
    for gap in [&figures.node_gaps[0], &figures.workload_gaps[0]] {
        assert_near(gap.gap.value, 0.95);
        assert_near(gap.gap_cost, 0.95 * GPU_DAY);
    }
    assert_eq!(remedies(&figures), [("a", vec![Remedy::Profile])]);

    let bound_by_memory = one_gpu(|_| "util=100 tensor=0.05 dram=0.85 used=74000");
    bound_by_memory.flows("", &[(LightKernels, 0.15 * GPU_DAY), (Useful, 0.85 * GPU_DAY)]);
    assert_eq!(bound_by_memory.efficiency("").savings, []);
}

#[test]
fn the_gap_is_taken_only_where_both_are_known() {
    let total = one_gpu(|minute| if minute < 720 { "util=100" } else { "util=20 tensor=0.1" })
        .efficiency("")
        .total;
    assert_eq!(
        [total.kernel, total.tensor, total.gap].map(|own| (own.value.unwrap(), own.coverage)),
        [(0.6, 1.0), (0.1, 0.5), (0.1, 0.5)]
    );
}

#[test]
fn an_a100_under_mig_without_dcgm_is_unknown_and_no_waste() {
    let cluster = [mig_node(), pod("lab/a", "mig-2g.20gb=1")];
    let cost_model =
        day(&cluster).measured([("n1", sampled(|_| gpu("0 2g.20gb#3", "lab/a", "used=4992")))]);
    let seventh = GPU_DAY / 7.0;
    cost_model.flows(
        "",
        &[(Unallocated, 4.0 * seventh), (Stranded, seventh), (Unmeasured, 2.0 * seventh)],
    );
    let figures = cost_model.efficiency("");
    assert_eq!(
        (figures.total.kernel.value, figures.total.kernel.coverage, figures.heatmap.mean),
        (None, 0.0, None)
    );
    assert_eq!(
        (figures.savings.len(), figures.heatmap.unknown_devices, figures.is_known(Useful)),
        (0, 1, false)
    );
    assert_mentions(&figures.notes[0], &["not counted as waste", "dcgm-exporter"]);
    // Its memory is that of its slice, and not of the GPU.
    assert_near(figures.total.memory.value, 0.25);
    assert_near(figures.total.memory_idle_cost, 0.75 * 2.0 * seventh);

    let unmeasured = day(&cluster).efficiency("");
    assert_eq!((unmeasured.total.memory.value, unmeasured.total.memory_idle_cost), (None, None));
}

#[test]
fn blank_markers_and_repeated_series_change_no_figure() {
    let cluster = [a100_node("n1", 2), pod("lab/a", "gpu=1"), pod("lab/b", "gpu=1")];
    let clean = |minute: i64| {
        gpu("0", "lab/a", &format!("util={} tensor=0.1 dram=0.2 used=900", minute % 100))
            + &gpu("1", "lab/b", "used=70")
    };
    let blanks = gpu(
        "1",
        "lab/b",
        "util=2147483634 tensor=140737488355330 dram=NaN used=9223372036854775794",
    );
    let of = |rollup| day(&cluster).measured([("n1", rollup)]).efficiency("group_by=pod");
    let expected = of(sampled(clean));
    assert_eq!(of(sampled(|minute| clean(minute) + &blanks + &clean(minute))), expected);
    assert_eq!(of(Rollup::merged([sampled(clean), sampled(clean)])), expected);
}

#[test]
fn every_loss_has_its_name() {
    let page = |minute: i64| match minute {
        ..120 => "util=0 tensor=0 dram=0 used=0",
        120..360 => "util=0 tensor=0 dram=0 used=70000",
        // A request now and then is no reserved memory, although most samples read zero.
        360..720 if minute % 5 == 0 => "util=50 tensor=0.25 dram=0.1 used=70000",
        360..720 => "util=0 tensor=0 dram=0 used=70000",
        720..1080 => "util=100 used=70000",
        _ => "",
    };
    let hours = |hours: f64| hours * RATE;
    one_gpu(page).flows(
        "",
        &[
            (NotStarted, hours(2.0)),
            (ReservedMemory, hours(4.0)),
            (SparseRequests, hours(5.4)),
            (LightKernels, hours(0.3)),
            (Useful, hours(0.3)),
            (UnknownWork, hours(6.0)),
            (Unmeasured, hours(6.0)),
        ],
    );
}

#[test]
fn a_shared_gpu_counts_once() {
    let shared = a100_node("n1", 1)
        .nvidia("gpu.replicas=4 gpu.sharing-strategy=time-slicing")
        .offers("gpu=4");
    let page = |_| {
        ["lab/a", "lab/b"]
            .map(|pod| gpu("0", pod, "util=80 tensor=0.2 dram=0.2 used=20480"))
            .concat()
    };
    let cost_model = day(&[shared, pod("lab/a", "gpu=1"), pod("lab/b", "gpu=1")])
        .measured([("n1", sampled(page))]);
    let half = GPU_DAY / 2.0;
    cost_model.flows(
        "",
        &[
            (Unallocated, half),
            (SparseRequests, 0.2 * half),
            (SharingOverhead, 0.08 * half),
            (LightKernels, 0.52 * half),
            (Useful, 0.2 * half),
        ],
    );
    let figures = cost_model.efficiency("group_by=pod");
    assert_eq!(
        (figures.heatmap.distribution.iter().sum::<usize>(), figures.heatmap.mean),
        (1, Some(0.8))
    );
    assert_eq!(
        figures.rows.iter().map(|row| row.memory.value.unwrap()).collect::<Vec<_>>(),
        [0.5, 0.5]
    );

    // By default dcgm-exporter names one of them, and all the memory would seem to be that one's.
    let total = cost_model
        .measured([("n1", sampled(|_| gpu("0", "lab/a", "util=80 used=20480")))])
        .efficiency("")
        .total;
    assert_eq!((total.memory.value, total.kernel.coverage), (None, 0.5));
}

#[test]
fn a_moments_utilisation_is_not_set_against_a_mean_of_tensor_activity() {
    let page = |minute| {
        ["util=0 engine=0.5 tensor=0.3 dram=0.1", "util=100 engine=0.5 tensor=0.3 dram=0.1"]
            [minute as usize % 2]
    };
    one_gpu(page).flows(
        "",
        &[(SparseRequests, 0.5 * GPU_DAY), (LightKernels, 0.2 * GPU_DAY), (Useful, 0.3 * GPU_DAY)],
    );
}

#[test]
fn figures_are_weighted_by_share_and_time() {
    let cluster = [
        a100_node("n1", 4),
        pod("lab/big", "gpu=3"),
        pod("lab/brief", "gpu=1").ran("00:00", "12:00"),
    ];
    // One of the big pod's GPUs is never read.
    let page = |minute| {
        gpu("0", "lab/big", "util=100")
            + &gpu("1", "lab/big", "util=50")
            + &gpu("3", if minute < 720 { "lab/brief" } else { "" }, "util=0")
    };
    let cost_model = day(&cluster).measured([("n1", sampled(page))]);
    let figures = cost_model.efficiency("group_by=pod");
    assert_near(figures.total.kernel.value, 1.5 / 2.5);
    assert_near(figures.total.kernel.coverage, 2.5 / 3.5);
    assert_near(figures.rows[0].kernel.coverage, 2.0 / 3.0);
    assert_near(cost_model.efficiency("from=2026-11-02T12:00:00Z").total.kernel.value, 0.75);
    assert_eq!(
        cost_model.efficiency("filter=pod=brief").heatmap.bands[0].cells.iter().flatten().count(),
        72
    );
}

#[test]
fn each_hour_is_lost_at_its_own_price() {
    let prices = "instance_type,gpu_hourly,from\nbox,1,\nbox,10,2026-11-02T12:00:00Z";
    let cost_model =
        one_gpu(|minute| if minute < 720 { "util=100 tensor=1 dram=0" } else { "util=0 used=0" });
    cost_model.priced(prices).flows("", &[(Useful, 12.0), (NotStarted, 120.0)]);

    let unpriced =
        one_gpu(|_| "util=0 used=0").priced("instance_type,gpu_hourly\nother,1").efficiency("");
    assert_eq!(
        (unpriced.total.cost, unpriced.savings[0].cost, unpriced.savings[0].gpu_hours),
        (None, None, 24.0)
    );
    assert_eq!(unpriced.flow[NotStarted as usize].shown, "24.00");
}

#[test]
fn savings_are_ranked_by_money_and_never_by_memory() {
    let cluster = [
        a100_node("n1", 4),
        pod("lab/full-but-idle", "gpu=2"),
        pod("lab/small-but-busy", "gpu=1"),
        pod("lab/half-the-day", "gpu=1"),
    ];
    let page = |minute| {
        let idle =
            ["0", "1"].map(|minor| gpu(minor, "lab/full-but-idle", "util=0 used=80000")).concat();
        idle + &gpu("2", "lab/small-but-busy", "util=95 used=900")
            + &gpu(
                "3",
                "lab/half-the-day",
                if minute < 720 { "util=0 used=900" } else { "util=90 used=900" },
            )
    };
    let figures = day(&cluster).measured([("n1", sampled(page))]).efficiency("");
    assert_eq!(
        remedies(&figures),
        [("full-but-idle", vec![Remedy::Release]), ("half-the-day", vec![Remedy::Release])]
    );
    assert_eq!(
        [0, 1].map(|index| figures.savings[index].cost),
        [Some(2.0 * GPU_DAY), Some(GPU_DAY / 2.0)]
    );
}

#[test]
fn one_replica_can_be_consolidated_only_as_far_as_its_memory_allows() {
    let saved = |page| {
        let advice =
            one_gpu(page).efficiency("").savings.into_iter().flat_map(|saving| saving.advice);
        advice
            .filter(|advice| advice.remedy == Remedy::Consolidate)
            .map(|advice| advice.cost)
            .sum::<f64>()
    };
    let pages: [fn(i64) -> &'static str; 3] =
        [|_| "util=7 used=61440", |_| "util=35 used=8192", |_| "util=7"];
    for (page, part) in pages.into_iter().zip([0.25, 0.5, 0.0]) {
        assert_near(saved(page), part * GPU_DAY);
    }
}

#[test]
fn a_confined_viewer_sees_nothing_of_others() {
    let cluster = [a100_node("n1", 3), pod("lab/a", "gpu=1"), pod("zzsecret/zzsecret", "gpu=1")];
    let page = |_| {
        gpu("0", "lab/a", "util=10 tensor=0")
            + &gpu("zzsecret", "zzsecret/zzsecret", "util=90 tensor=0")
            + &gpu("zzspare", "", "util=0")
    };
    let served = |path: &str| {
        ("", scraped(path, |minute| vllm(&path[..3], &format!("generation_tokens_total={minute}"))))
    };
    let mut cost_model = day(&cluster).measured([
        ("n1", sampled(page)),
        served("lab/a"),
        served("zzsecret/zzsecret"),
    ]);
    assert_mentions(&cost_model.body("efficiency-page").unwrap(), &["zzsecret", "zzspare"]);
    let document = cost_model.body("efficiency.html?filter=namespace=lab&group_by=pod").unwrap();
    assert!(!document.contains("zzs") && !document.contains("With idle"));
    cost_model.scope = Scope::Confined("namespace = lab".parse().unwrap());
    for endpoint in ["efficiency", "efficiency.csv", "efficiency.html", "efficiency-page"] {
        let body = cost_model.body(&format!("{endpoint}?group_by=pod")).unwrap();
        assert!(!body.contains("zzs") && !body.contains("With idle"), "{endpoint}");
    }
    assert_eq!(
        cost_model.efficiency("").inference.models[0].total.cost_per_million_tokens_with_idle,
        None
    );
}

#[test]
fn names_stay_text() {
    let name = "=<script>x";
    let cost_model =
        day(&[a100_node("n1", 1), pod("lab/a", "gpu=1").labels(&format!("team={name}"))]);
    let cost_model = cost_model.measured([
        ("n1", sampled(|_| gpu(name, "lab/a", "util=1"))),
        ("", scraped("lab/a", |_| vllm(name, "num_requests_running=1"))),
    ]);
    let html = cost_model.ask::<EfficiencyPage>("efficiency-page?group_by=label:team").html;
    assert!(html.contains("&lt;script&gt;x") && !html.contains("<script"));
    assert_mentions(
        &cost_model.body("efficiency.csv?group_by=label:team").unwrap(),
        &["\n'=<script>x,24,84,,"],
    );
}

#[test]
fn odd_periods_and_parameters_are_answered_or_refused() {
    let cost_model = one_gpu(|_| "util=50");
    assert_eq!(cost_model.efficiency("range=now").total.gpu_hours, 1.0);
    assert!(!cost_model.efficiency("from=2020-01-01&to=2020-01-02").is_measured());
    assert_eq!(
        cost_model.efficiency("from=1970-01-02&to=2099-01-01&rows=0&group_by=pod").heatmap.columns,
        144
    );
    assert_mentions(
        &snapshot(&[a100_node("n1", 1), pod("lab/a", "gpu=1")]).body("efficiency-page").unwrap(),
        &["Nothing was measured"],
    );
    for (query, cause) in [
        ("batching_gain=0.5", "from 1 to 10"),
        ("headroom=-1", "whole percent"),
        ("gauge=power", "is not known"),
    ] {
        assert_mentions(&cost_model.body(&format!("efficiency?{query}")).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_sheet_reads_alike_however_it_was_saved() {
    let cost_model =
        day(&[a100_node("n1", 3), pod("lab/a", "gpu=2"), pod("shop/a", "gpu=1")]).cost_model;
    let read = |text: &str| sheets(&[text], &cost_model);
    let clean = read("time,namespace,pod,gpu_util_percent,memory_used_mib\n2026-11-02T10:00:00Z,lab,a,12.5,900\n2026-11-02T10:01:00Z,lab,a,,950").unwrap();
    for saved in [
        "\u{feff}Usage\r\n\r\nTime;Namespace;Pod;GPU util percent;Memory used MiB\r\n02.11.2026 10:01;lab;a;N/A;950\r\n02.11.2026 10:00;lab;a;12,5 %;900 MiB\r\n",
        "unix_seconds,namespace,pod,gpu_util_percent,memory_used_mib\n1793613600,lab,a,12.5,900\n1793613600,lab,a,12.5,900\n1793613660000,lab,a,2147483634,950",
    ] {
        assert_eq!(read(saved).unwrap().rollups, clean.rollups);
    }
    for (text, cause) in [
        ("time,pod,gpu_util_percent\n2026-11-02,a,5", "Add a `namespace` column"),
        ("time,pod,gpu_util_percent\n2026-11-02,b,5", "import their history first"),
        ("time,pod,gpu_util_percent\n2026-11-02,a,500", "line 2: `500` cannot be gpu_util_percent"),
        ("time,pod,gpu_util\n2026-11-02,a,5", "there is no column `gpu_util`"),
        ("time,pod\n2026-11-02,a", "contains no sample"),
        ("pod,gpu_util_percent\na,5", "no `time`"),
    ] {
        assert_mentions(&read(text).err().unwrap(), &[cause]);
    }
    let partly =
        read("time,namespace,pod,gpu_util_percent\n2026-11-02,lab,a,5\n2026-11-05,lab,a,5")
            .unwrap();
    assert_mentions(&partly.warning.unwrap(), &["Left out 1 sample"]);
}

#[test]
fn sheets_complete_each_other_and_name_no_pod_past_a_filter() {
    let cluster = [
        a100_node("n1", 2),
        pod("lab/moves", "gpu=1"),
        pod("zzsecret/zzsecret", "gpu=1").ran("00:00", "12:30"),
    ];
    let sheet = |column: &str, value: u32| {
        let line = |hour: i64| {
            format!(
                "2026-11-02T{hour:02}:00:00Z,moves,{},{value}\n2026-11-02T{hour:02}:00:00Z,zzsecret,7,{value}\n",
                hour / 12
            )
        };
        format!("time,pod,gpu,{column}\n{}", (0..24).map(line).collect::<String>())
    };
    let rollups = sheets(
        &[&sheet("gpu_util_percent", 40), &sheet("memory_used_mib", 8192)],
        &day(&cluster).cost_model,
    )
    .unwrap()
    .rollups;
    let cost_model = day(&cluster).measured(rollups.into_values().map(|rollup| ("n1", rollup)));
    let total = cost_model.efficiency("").total;
    assert_eq!(
        [total.kernel, total.memory].map(|own| (own.value, own.coverage)),
        [(Some(0.4), 1.0), (Some(0.1), 1.0)]
    );
    assert!(!cost_model.body("efficiency?filter=namespace!=zzsecret").unwrap().contains("zzs"));
}

#[test]
fn a_part_of_a_rolled_up_day_says_that_it_is_an_average() {
    let rollup =
        sampled(|minute| gpu("0", "lab/a", if minute < 720 { "util=0" } else { "util=100" }))
            .coarsened(DAY);
    let cost_model = day(&[a100_node("n1", 1), pod("lab/a", "gpu=1")]).measured([("n1", rollup)]);
    let night = cost_model.efficiency("from=2026-11-02T02:00:00Z&to=2026-11-02T04:00:00Z");
    assert_eq!((night.heatmap.columns, night.total.kernel.value), (1, Some(0.5)));
    assert_mentions(&night.notes.join(" "), &["rolled up by the day"]);
    assert!(!cost_model.efficiency("").notes.join(" ").contains("rolled up"));
}

#[test]
fn the_demo_has_every_story() {
    use slicebook_analysis::efficiency::QueueVerdict::*;
    let cost_model = Scenario {
        cost_model: demo::with_usage(demo::cost_model(now())),
        findings: None,
        scope: Scope::Everything,
    };
    let figures = cost_model.efficiency("range=7d&group_by=workload");
    let named = |name: &str| figures.rows.iter().find(|row| row.group[0] == name).unwrap();
    assert!(
        figures.heatmap.split.is_some()
            && figures.flow.iter().all(|step| step.cost > 0.0 || step.name == Unobserved)
    );
    assert_eq!(
        (named("ablations").kernel.value, named("ablations").tensor.value),
        (Some(1.0), Some(0.05))
    );
    assert!(
        named("chat-70b").bandwidth.value > Some(0.6) && named("embedder").kernel.coverage < 0.9
    );
    let servers = &figures.inference.servers;
    assert!(
        [NeedsCapacity, NeedsBatching, KeepsUp, Underused]
            .iter()
            .all(|verdict| servers.iter().any(|own| own.verdict == *verdict))
    );
    assert_eq!(servers.iter().flat_map(|own| &own.changes).count(), 1);
    let groups = &figures
        .inference
        .models
        .iter()
        .find(|own| own.model == "demo/summary-14B")
        .unwrap()
        .node_groups;
    let [expensive, cheap] =
        [0, 1].map(|index| groups[index].total.cost_per_million_tokens.unwrap());
    assert!((2.9..3.1).contains(&(expensive / cheap)));
    let advised = |remedy| {
        figures
            .savings
            .iter()
            .flat_map(|saving| &saving.advice)
            .any(|advice| advice.remedy == remedy)
    };
    assert!(Remedy::ALL.into_iter().all(advised));
}

fn cents(shown: &str) -> i64 {
    if shown.starts_with('<') { 0 } else { shown.replace(['$', ',', '.'], "").parse().unwrap() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_parts_add_up_and_rolling_up_changes_none(seed: u64, ends in 60..1380_i64) {
        let end = format!("{:02}:{:02}", ends / 60, ends % 60);
        let cluster = [mig_node(), pod("lab/a", "mig-2g.20gb=1 mig-1g.10gb=1").ran("00:00", &end), pod("lab/b", "mig-2g.20gb=1")];
        let rollup = sampled(|minute| {
            let mut random = fastrand::Rng::with_seed(seed ^ minute as u64);
            let mut values = || {
                let all = [("engine", random.f64() * f64::from(minute / 40 % 2 == 0)), ("tensor", random.f64()), ("dram", random.f64()), ("used", random.f64() * 300.0)];
                all.iter().filter(|_| random.u8(..20) > 0).map(|(name, value)| format!("{name}={value} ")).collect::<String>()
            };
            let first = if minute < ends { "lab/a" } else { "" };
            gpu("0 2g.20gb#1", first, &values()) + &gpu("0 1g.10gb#2", first, &values()) + &gpu("0 2g.20gb#3", "lab/b", &values())
        });
        let [fine, hourly, daily] = [1, HOUR, DAY].map(|grain| day(&cluster).measured([("n1", rollup.clone().coarsened(grain))]));
        let expected = fine.efficiency("group_by=pod");
        let parts: Vec<_> = expected.flow.iter().filter(|step| step.kind != FlowStepKind::Stage || step.name == Useful).collect();
        prop_assert_eq!(parts.iter().map(|step| cents(&step.shown)).sum::<i64>(), 8400);
        for cost_model in [hourly, daily] {
            cost_model.flows("", &parts.iter().map(|step| (step.name, step.cost)).collect::<Vec<_>>());
            for (found, expected) in cost_model.efficiency("group_by=pod").rows.iter().zip(&expected.rows) {
                assert_near(found.kernel.value, expected.kernel.value.unwrap());
                assert_near(found.memory_idle_cost, expected.memory_idle_cost.unwrap());
            }
        }
        let whole_day = &rollup.clone().coarsened(DAY).devices[2].buckets;
        let peak = |stretches: &[usage::track::RollupBucket<usage::activity::DeviceActivity>]| stretches.iter().map(|own| own.figures.memory_peak_mib).max();
        prop_assert!(whole_day.len() < 5 && peak(whole_day) == peak(&rollup.devices[2].buckets));
    }
}
