//! Tests the responses that the pages get: their figures must add up as they are shown.

use slicebook_accounting::dashboard::{Dashboard, LineKind};
use slicebook_accounting::display::{Completeness, Paint};
use slicebook_accounting::report::{Query, Scope};
use slicebook_api::{Charges, FleetView, Overview, Suggestions};
use slicebook_demo as demo;
use slicebook_model::units::IdleReason;
use slicebook_test_kit::*;

use crate::scenario::*;
use crate::shares::mixed;

fn demo() -> Scenario {
    Scenario { cost_model: demo::cost_model(now()), findings: None, scope: Scope::Everything }
}

/// Hundredths, of a figure as it is shown.
fn shown(figure: &str) -> u64 {
    if figure.starts_with('<') {
        0
    } else {
        figure.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap_or(0)
    }
}

#[test]
fn the_page_opens_on_gpus_by_team_else_by_namespace() {
    let opening = |pod| snapshot(&[a100_node("n1", 1), pod]).ask::<Overview>("overview").opening;
    assert_eq!(
        opening(pod("a/one", "gpu=1").labels("example.com/team=x")),
        "filter=category+%3D+gpu&group_by=label:example.com/team"
    );
    assert_eq!(
        opening(pod("a/one", "gpu=1").labels("app=x")),
        "filter=category+%3D+gpu&group_by=namespace"
    );
    assert!(demo().ask::<Overview>("overview").opening.starts_with("range=mtd&"));
}

#[test]
fn table_chart_and_headline_add_up_to_the_cent() {
    let demo = demo();
    for query in [
        "range=mtd&group_by=label:team",
        "range=all&group_by=pod,node",
        "range=7d&group_by=gpu_model&share_idle&compare",
    ] {
        let Dashboard { headline, breakdown, chart, .. } =
            demo.ask(&format!("dashboard?{query}&cumulative"));
        let billed = &headline.billed.amount;
        assert_eq!(
            shown(&headline.held.amount.cost) + shown(&headline.idle.amount.cost),
            shown(&billed.cost)
        );
        assert_eq!(
            headline.reasons.iter().map(|(_, part)| shown(&part.amount.cost)).sum::<u64>(),
            shown(&headline.idle.amount.cost)
        );
        assert_eq!(
            breakdown.lines.iter().map(|line| shown(&line.amount.cost)).sum::<u64>(),
            shown(&billed.cost)
        );
        assert_eq!(
            breakdown.lines.iter().map(|line| shown(&line.amount.gpu_hours)).sum::<u64>(),
            shown(&billed.gpu_hours)
        );
        assert_eq!(
            chart.series.iter().map(|series| shown(&series.points.last().unwrap().1)).sum::<u64>(),
            shown(&billed.cost)
        );
        assert_eq!((demo.report(query).total.cost * 100.0).round() as u64, shown(&billed.cost));
    }
}

#[test]
fn a_drill_down_keeps_its_rows_figure_and_ends_at_one_pods_arithmetic() {
    let demo = demo();
    let mut query: Query = demo.ask::<Overview>("overview").opening.parse().unwrap();
    let mut steps = Vec::new();
    loop {
        let lines = demo.ask::<Dashboard>(&format!("dashboard?{query}")).breakdown.lines;
        let line = lines.iter().find(|line| matches!(line.paint, Paint::Colour(_))).unwrap();
        let LineKind::Group(values) = &line.kind else { panic!("{line:?} is no group") };
        let Some(deeper) = query.drilled(values) else { break };
        let billed = demo.ask::<Dashboard>(&format!("dashboard?{deeper}")).headline.billed.amount;
        assert!(shown(&billed.cost).abs_diff(shown(&line.amount.cost)) <= 1);
        steps.push(deeper.group_by[0].to_string());
        query = deeper;
    }
    assert_eq!(steps, ["workload", "pod", "pod"]);
    let line = demo.ask::<Charges>(&format!("charges?{query}")).lines.remove(0);
    let factors = [&line.share, &line.hours, &line.rate.unwrap()[1..]]
        .map(|factor| factor.parse::<f64>().unwrap());
    assert!(
        (factors.iter().product::<f64>() * 100.0 - shown(&line.amount.cost) as f64).abs() < 1.0
    );
}

#[test]
fn a_charge_says_why_its_share_and_its_rate_are_what_they_are() {
    let cost_model = day(&[
        mixed(A100_80, 1, "mig-3g.40gb=1 mig-4g.40gb=1"),
        pod("a/one", "mig-3g.40gb=1").ran("01:00", "03:30"),
    ]);
    let line = cost_model.ask::<Charges>("charges?filter=pod = one").lines.remove(0);
    assert_eq!(
        [&line.share, &line.hours, &line.rate.unwrap(), &line.amount.cost],
        ["3/7", "2.5", "$3.50", "$3.75"]
    );
    assert_mentions(
        &(line.share_why + &line.rate_source),
        &["3 of the GPU's 7 compute slices", "Your row for box"],
    );
}

#[test]
fn a_comparison_is_of_equal_time_and_never_with_a_period_without_data() {
    let objects = [
        a100_node("n1", 2),
        pod("old/one", "gpu=1"),
        pod("new/one", "gpu=1").bound("2026-11-01T00:00:00Z"),
    ];
    let cost_model = history(&[("2026-10-01", "2026-11-20T12:00:00Z", &objects)]);
    let lines = cost_model
        .ask::<Dashboard>("dashboard?range=mtd&compare&group_by=namespace&sort=name")
        .breakdown
        .lines;
    assert_eq!(
        lines.iter().map(|line| line.change.as_ref().unwrap().percent.as_str()).collect::<Vec<_>>(),
        ["−100.0%", "new", "0.0%"]
    );
    let october: Dashboard = cost_model.ask("dashboard?range=last-month&compare");
    assert_eq!(october.headline.billed.change, None);
    assert_mentions(&october.dates.unwrap().comparison.unwrap(), &["does not cover"]);
}

#[test]
fn fixing_a_views_dates_keeps_its_figures_and_its_comparison() {
    let demo = demo();
    for range in ["mtd", "last-month", "7d", "30d&tz=Asia/Kolkata", "all"] {
        let rolling: Dashboard =
            demo.ask(&format!("dashboard?range={range}&compare&group_by=gpu_model"));
        let fixed: Dashboard = demo.ask(&format!("dashboard?{}", rolling.dates.unwrap().fixed));
        assert_eq!(
            (fixed.headline, fixed.breakdown),
            (rolling.headline, rolling.breakdown),
            "{range}"
        );
    }
}

#[test]
fn an_unpriced_cost_is_not_compared_as_zero() {
    let cost_model = history(&[("2026-11-01", "2026-11-03", &[a100_node("n1", 1)])])
        .priced("node,gpu_hourly,from\nn1,2,2026-11-02");
    let change = cost_model
        .ask::<Dashboard>("dashboard?from=2026-11-02&compare")
        .headline
        .billed
        .change
        .unwrap();
    assert_eq!([change.previous, change.percent], ["unpriced", "unpriced"]);
}

#[test]
fn the_chart_marks_unfinished_and_unknown_days() {
    let cost_model = history(&[("2026-11-02", "2026-11-03T12:00:00Z", &[a100_node("n1", 1)])]);
    let columns =
        cost_model.ask::<Dashboard>("dashboard?from=2026-11-02&to=2026-11-05").chart.columns;
    assert_eq!(
        columns
            .iter()
            .map(|column| (column.completeness, column.total.as_str()))
            .collect::<Vec<_>>(),
        [
            (Completeness::Complete, "$84.00"),
            (Completeness::Partial, "$42.00"),
            (Completeness::Unknown, "no data")
        ]
    );
}

#[test]
fn the_fleet_draws_alike_gpus_alike_with_what_is_allocated_free_and_unpartitioned() {
    let fleet: FleetView =
        snapshot(&[mixed(A100_80, 4, "mig-2g.20gb=8"), pod("a/one", "mig-2g.20gb=3")]).ask("fleet");
    let gpus = &fleet.nodes[0].cards;
    assert_eq!(gpus.iter().map(|gpu| gpu.devices.len()).collect::<Vec<_>>(), [3; 4]);
    let parts = || gpus.iter().flat_map(|gpu| &gpu.devices).flat_map(|device| &device.parts);
    for (paint, sevenths) in [
        (Paint::Colour(0), 6.0),
        (Paint::Idle(IdleReason::Free), 10.0),
        (Paint::Idle(IdleReason::Unpartitioned), 12.0),
    ] {
        assert_close(
            parts().filter(|part| part.paint == paint).map(|part| part.size * 7.0).sum(),
            sevenths,
        );
    }
}

#[test]
fn a_scope_hides_other_teams_from_every_answer() {
    let mut cost_model = snapshot(&[
        a100_node("n1", 4),
        pod("ours/one", "gpu=1"),
        pod("hidden/hidden-pod", "gpu=1").labels("hidden-key=x"),
        pod("hidden/hidden-fraction", "cpu=1").annotation("gpu-fraction", "bad"),
    ]);
    cost_model.scope = Scope::Confined("namespace = ours".parse().unwrap());
    for endpoint in ["overview", "report", "report.csv", "dashboard", "suggestions", "charges"] {
        let body = cost_model
            .body(&format!("{endpoint}?group_by=namespace,pod,label:hiden-key&share_idle"))
            .unwrap();
        assert!(!body.contains("hidden"), "{body}");
    }
    assert!(cost_model.body("fleet").is_err() && cost_model.body("prices").is_err());
    assert_eq!(
        cost_model.ask::<Suggestions>("suggestions?group_by=namespace&share_idle").values[0]
            .amount
            .cost,
        "$7.00"
    );
}

#[test]
fn the_demo_is_synthetic_and_has_every_way_of_sharing_and_every_kind_of_idle() {
    let demo = demo();
    let fleet: FleetView = demo.ask("fleet");
    let modes: Vec<&str> = fleet.nodes.iter().map(|node| node.mode.as_str()).collect();
    assert_mentions(
        &modes.join("\n"),
        &["Whole GPUs", "MIG single", "MIG mixed", "time-slicing", "MPS", "GKE", "HAMi", "DRA"],
    );
    assert!((200..350).contains(&fleet.gpus.parse::<u32>().unwrap()));
    let vendors: Vec<String> =
        demo.report("group_by=vendor").rows.iter().map(|row| row.group[0].to_string()).collect();
    assert_mentions(&vendors.join(" "), &["nvidia", "amd", "aws", "google"]);
    let report = demo.report("group_by=idle_reason");
    assert!(report.synthetic && report.rows.len() == 5);
    assert_eq!(report, self::demo().report("group_by=idle_reason"));
}
