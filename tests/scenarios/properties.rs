//! Property tests of the accounting, on randomly generated clusters.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use slicebook_accounting::report::{
    CostReport, Dimension, Filter, FilterCondition, Query, ValueMatcher,
};
use slicebook_model::time::rfc3339;
use slicebook_render::Address;
use slicebook_test_kit::*;

use crate::scenario::*;
use crate::shares::mixed;

const END: i64 = 3 * 86_400;
const PRICE_CHANGE: i64 = 100_000;
const DIMENSIONS: [&str; 7] =
    ["namespace", "pod", "label:team", "idle_reason", "mig_profile", "category", "gpu_model"];

fn time(offset: i64) -> String {
    rfc3339(second("00:00") + offset)
}

/// Its number of GPUs, and the node.
fn node_kinds() -> Vec<(f64, Object)> {
    vec![
        (2.0, a100_node("n", 2)),
        (4.0, a100_node("n", 4).allocatable("gpu=3").nvidia(&format!("gpu.product={H100}"))),
        (1.0, a100_node("n", 1).nvidia("gpu.replicas=17").offers("gpu=17")),
        (2.0, a100_node("n", 2).set("spec unschedulable", true)),
        (2.0, mixed(A100_80, 2, "mig-3g.40gb=1 mig-1g.10gb=3").offers("gpu=1")),
        (
            1.0,
            mixed(A100_40, 1, "mig-1g.10gb=3")
                .nvidia("mig-1g.10gb.replicas=3")
                .offers("mig-1g.10gb=9"),
        ),
    ]
}

#[derive(Clone, Debug)]
struct Cluster {
    objects: Vec<Object>,
    /// Each node's GPUs, and when it came and went.
    bills: Vec<(f64, i64, i64)>,
}

fn life() -> impl Strategy<Value = (i64, i64)> {
    (-END / 2..END, 0..END).prop_map(|(start, length)| (start, start + length))
}

fn cluster() -> impl Strategy<Value = Cluster> {
    let requests = select(vec![
        "gpu=1",
        "gpu=3 cpu=40",
        "mig-1g.10gb=2 memory=200Gi",
        "mig-3g.40gb=1",
        "cpu=333m",
    ]);
    let pods = prop::collection::vec((0..4_usize, 0..3, requests, life(), any::<bool>()), 0..25);
    (prop::collection::vec((select(node_kinds()), life()), 1..4), pods).prop_map(|(nodes, pods)| {
        let bills = nodes.iter().map(|&((gpus, _), (start, end))| (gpus, start, end)).collect();
        let nodes = nodes.into_iter().enumerate().map(|(index, ((_, node), (start, end)))| {
            node.set("metadata name", format!("n{index}"))
                .uid(&index.to_string())
                .created(&time(start))
                .deleted(&time(end))
        });
        let pods = pods.into_iter().enumerate().map(
            |(index, (node, team, requests, (start, end), has_ended))| {
                let pod = pod(&format!("ns{}/p{index}", index % 3), requests)
                    .on(&format!("n{node}"))
                    .labels(&format!("team=t{team}"));
                if has_ended { pod.ran(&time(start), &time(end)) } else { pod.bound(&time(start)) }
            },
        );
        Cluster { objects: nodes.chain(pods).collect(), bills }
    })
}

fn cost_model(objects: &[Object]) -> Scenario {
    let sheet =
        format!("instance_type,node_hourly,from\nbox,31.07,\nbox,7.13,{}", time(PRICE_CHANGE));
    history(&[(&time(0), &time(END), objects)]).priced(&sheet)
}

fn between(from: i64, to: i64) -> String {
    format!("from={}&to={}", time(from), time(to))
}

/// Hours and cost by the first `depth` values of the groups.
fn sums<'a>(
    reports: impl IntoIterator<Item = &'a CostReport>,
    depth: usize,
) -> BTreeMap<String, [f64; 2]> {
    let mut sums = BTreeMap::new();
    for row in reports.into_iter().flat_map(|report| &report.rows) {
        let sum: &mut [f64; 2] = sums.entry(row.group[..depth].join(" ")).or_default();
        *sum = [sum[0] + row.totals.gpu_hours, sum[1] + row.totals.cost];
    }
    sums
}

#[track_caller]
fn assert_same(found: &BTreeMap<String, [f64; 2]>, expected: &BTreeMap<String, [f64; 2]>) {
    for group in found.keys().chain(expected.keys()) {
        let [found, expected] =
            [found, expected].map(|sums| sums.get(group).copied().unwrap_or_default());
        assert!(
            (0..2).all(|figure| (found[figure] - expected[figure]).abs() < 1e-6),
            "{group}: {found:?} is not {expected:?}"
        );
    }
}

fn filter() -> impl Strategy<Value = Filter> {
    let known = select(vec![
        ("namespace", "ns1"),
        ("label:team", "t0"),
        ("pod", "__idle__"),
        ("node", "n0"),
        ("category", "gpu"),
        ("idle_reason", "free"),
    ]);
    let any_text = ("\\PC{0,6}", any::<bool>()).prop_map(|(text, is_like)| {
        (
            Dimension::Pod,
            if is_like {
                ValueMatcher::containing(&text)
            } else {
                ValueMatcher::OneOf(vec![text.into(), "p1".into()])
            },
        )
    });
    let known = known.prop_map(|(dimension, value)| {
        (dimension.parse().unwrap(), ValueMatcher::OneOf(vec![value.into()]))
    });
    let test = (prop_oneof![3 => known, 1 => any_text], any::<bool>()).prop_map(
        |((dimension, matcher), negated)| {
            Filter::Condition(FilterCondition { dimension, negated, matcher })
        },
    );
    test.prop_recursive(3, 12, 3, |inner| {
        let parts = prop::collection::vec(inner.clone(), 2..4);
        prop_oneof![
            parts.clone().prop_map(Filter::all),
            parts.prop_map(Filter::Any),
            inner.prop_map(|inner| Filter::Not(inner.into()))
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn workloads_and_idle_add_up_to_each_nodes_bill(
        cluster in cluster(),
        dimensions in subsequence(DIMENSIONS.to_vec(), 1..4),
        bin in select(vec!["", "hour", "day", "week", "month"]),
        zone in select(vec!["UTC", "Asia/Kathmandu", "America/St_Johns"]),
        share_idle in any::<bool>(),
        (from, to) in (0..END / 2, END / 2..=END),
    ) {
        let query = format!("group_by=node,{}&bin={bin}&tz={zone}&share_idle={share_idle}&{}", dimensions.join(","), between(from, to));
        let bill = |(index, &(gpus, start, end)): (usize, &(f64, i64, i64))| {
            let hours = |from: i64, to: i64| (end.min(to) - start.max(from)).max(0) as f64 / 3600.0;
            let cost = 31.07 * hours(from, to.min(PRICE_CHANGE)) + 7.13 * hours(from.max(PRICE_CHANGE), to);
            (format!("n{index}"), [gpus * hours(from, to), cost])
        };
        assert_same(&sums([&cost_model(&cluster.objects).report(&query)], 1), &cluster.bills.iter().enumerate().map(bill).collect());
    }

    #[test]
    fn a_window_is_the_sum_of_its_parts(cluster in cluster(), dimensions in subsequence(DIMENSIONS.to_vec(), 2), cut in 1..END) {
        let cost_model = cost_model(&cluster.objects);
        let report = |from, to, bin| cost_model.report(&format!("group_by={}&bin={bin}&{}", dimensions.join(","), between(from, to)));
        assert_same(&sums(&[report(0, cut, "day"), report(cut, END, "hour")], 2), &sums([&report(0, END, "")], 2));
    }

    #[test]
    fn a_filter_and_its_opposite_make_the_whole(cluster in cluster(), filter in filter(), share_idle in any::<bool>()) {
        let cost_model = cost_model(&cluster.objects);
        let report = |filter| cost_model.report(&Query { filter, share_idle, group_by: vec![Dimension::Namespace], ..Query::default() }.to_string());
        assert_same(&sums(&[report(filter.clone()), report(Filter::Not(filter.into()))], 1), &sums([&report(Filter::default())], 1));
    }

    /// Naming `mig_profile` makes the engine read row by row, where it would otherwise add up alike
    /// nodes at once.
    #[test]
    fn a_finer_grouping_adds_up_to_the_coarser_at_steady_prices(
        cluster in cluster(),
        filter in filter(),
        dimensions in subsequence(vec!["node", "namespace", "label:team", "idle_reason", "category"], 0..3),
        bin in select(vec!["", "hour", "day"]),
        share_idle in any::<bool>(),
        (from, to) in (0..END / 2, END / 2..=END),
    ) {
        let cost_model = history(&[(&time(0), &time(END), &cluster.objects)]).priced("instance_type,node_hourly\nbox,31.07");
        let common = format!("{}&bin={bin}&tz=Asia/Kathmandu&{}", Query { filter, share_idle, ..Query::default() }, between(from, to));
        let [coarse, fine] = [&[][..], &["mig_profile"]].map(|more| {
            let mut report = cost_model.report(&format!("{common}&group_by={}", [&dimensions, more].concat().join(",")));
            report.rows.iter_mut().for_each(|row| row.group.insert(0, row.start.clone().unwrap_or_default()));
            report
        });
        assert_same(&sums([&coarse], dimensions.len() + 1), &sums([&fine], dimensions.len() + 1));
        prop_assert_eq!(coarse.notes, fine.notes);
    }

    #[test]
    fn a_pattern_finds_the_names_that_begin_so(names in prop::collection::btree_set("[ab]{7,10}", 1..30), start in "[ab]{1,10}") {
        let pods = names.iter().map(|name| pod(&format!("ns/{name}"), "cpu=1").on("n").bound(&time(0)));
        let cost_model = cost_model(&pods.chain([a100_node("n", 1)]).collect::<Vec<_>>());
        let found = sums([&cost_model.report(&format!("group_by=pod&filter=pod like '{start}%25'"))], 1);
        prop_assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(names.iter().filter(|name| name.starts_with(&start))));
    }

    #[test]
    fn order_and_repeats_change_nothing(
        (objects, shuffled) in cluster().prop_flat_map(|cluster| {
            (Just(cluster.objects.clone()), Just([cluster.objects.clone(), cluster.objects].concat()).prop_shuffle())
        }),
    ) {
        let query = "group_by=node,pod,idle_reason&bin=day&share_idle";
        prop_assert_eq!(cost_model(&shuffled).report(query), cost_model(&objects).report(query));
    }

    #[test]
    fn a_query_survives_its_url(filter in filter(), search in "\\PC{0,8}[a-z]") {
        let query = Address { search: Some(search.into()), ..Query { filter, ..Query::default() }.into() };
        prop_assert_eq!(query.to_string().parse::<Address>().unwrap(), query);
    }
}
