//! Tests that damaged input is refused or gives a usable result, and never causes a panic.

use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_accounting::report::{Filter, Scope};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::efficiency::usage_csv::UsageCsvImporter;
use slicebook_model::time::Zone;
use slicebook_planner::{self as plan, MigStrategy, SearchEffort, SheetKind, solve};
use slicebook_test_kit::fuzz::fuzz;
use slicebook_test_kit::*;

use crate::bills;
use crate::plan_solver::{planned, sheets};
use crate::scenario::*;
use crate::shares::mixed;

fn objects() -> Vec<Object> {
    vec![
        a100_node("n1", 2).set("spec providerID", "aws:///us-east-2a/i-1"),
        mixed(A100_80, 2, "mig-3g.40gb=1 mig-1g.10gb=3").set("metadata name", "n2").uid("n2"),
        pod("lab/a", "gpu=1 cpu=500m memory=2Gi").labels("team=red").ran("02:00", "20:00"),
        pod("lab/b", "mig-1g.10gb=2").on("n2"),
    ]
}

fn use_cost_model(scenario: &Scenario) {
    for request in [
        "dashboard?group_by=pod&share_idle",
        "fleet",
        "prices",
        "findings",
        "efficiency-page",
        "scenario",
    ] {
        _ = scenario.body(request);
    }
}

fn use_plan(scenario: &plan::Scenario) {
    _ = (scenario.comparison(), scenario.unplaced_workloads(None), scenario.restarts());
    assert!(
        plan::Scenario::from_link(&scenario.to_link().unwrap()).is_ok(),
        "its own link must open"
    );
}

#[test]
fn a_filter_that_is_taken_reads_back_from_its_own_text() {
    let sound = [
        "category = gpu and not (label:team in (a1, 'b ''c') or pod like 'job-7\\_%') and node != n2",
    ];
    fuzz(&sound, 5000, |text| {
        let Ok(filter) = text.parse::<Filter>() else { return false };
        assert_eq!(filter.to_string().parse::<Filter>().unwrap().to_string(), filter.to_string());
        true
    });
}

#[test]
fn addresses() {
    let scenario = day(&objects());
    let sound = [
        "dashboard?from=2026-11-02&to=2026-11-03T10:30:00%2B02:00&tz=Europe/Berlin&bin=hour&group_by=label:team,node&share_idle",
        "efficiency-page?range=7d&rows=10&batching_gain=2&headroom=20&filter=pod+like+a%25",
        "statements?month=2026-11",
        "focus.csv?from=2026-11-02&to=2026-11-03",
        "scenario?percentile=95&from=2026-11-02&measured",
        "findings-page?state=all&rows=5&search=n1&to=2026-11-03",
    ];
    fuzz(&sound, 3000, |url| scenario.body(url).is_ok());
}

#[test]
fn dumps() {
    fuzz(&[&dump(&objects())], 1500, |text| open(text.as_bytes()).inspect(use_cost_model).is_ok());
}

#[test]
fn price_sheets() {
    let cost_model = day(&objects()).cost_model;
    let sound = [
        "node,instance_type,gpu_hourly,node_monthly,discount_percent,gpus,from\n,box,3.5,,,,\nn1,,,1200.5,,2,2026-11-02 10:00\nn2,,,,15,,2026-11-01",
        "Prices;\r\nInstance type;Node hourly;From\r\nbox;$1.234,50;13.10.2026\r\n",
    ];
    fuzz(&sound, 1500, |text| {
        let prices = read_price_file(text.as_bytes())
            .ok()
            .and_then(|rows| PriceSettings::default().edited(&PriceEdit::Add(rows)).ok());
        let priced = prices.and_then(|prices| cost_model.with_prices(prices).ok());
        priced
            .map(|cost_model| {
                use_cost_model(&Scenario { cost_model, findings: None, scope: Scope::Everything })
            })
            .is_some()
    });
}

#[test]
fn bills() {
    let cost_model = day(&objects()).cost_model;
    let lines = [
        ("00:00", "01:00", "i-1,Usage,Hours,10.5,9,"),
        ("01:00", "23:00", "i-1,Usage,Hours,5,4.25,"),
        ("00:00", "24:00", ",Tax,,3,3,"),
    ];
    fuzz(&[&bills::file(bills::FOCUS, &lines)], 1500, |text| {
        let settings = bills::read(text.as_bytes())
            .map(|bills| Settings { bills: bills.into(), ..cost_model.settings().clone() });
        let Some(cost_model) =
            settings.ok().and_then(|settings| cost_model.with_settings(settings).ok())
        else {
            return false;
        };
        let scenario = Scenario { cost_model, findings: None, scope: Scope::Everything };
        ["reconciliation?month=2026-11", "statements?month=2026-11"]
            .iter()
            .all(|url| scenario.body(url).is_ok())
    });
}

#[test]
fn usage_sheets() {
    let cost_model = day(&objects()).cost_model;
    let sound = [
        "time,namespace,pod,gpu,gpu_util_percent,memory_used_mib,memory_total_mib\n2026-11-02T10:00:00Z,lab,a,0,12.5,900,81920\n2026-11-02T10:01:00Z,lab,a,0,,950,81920",
        "unix_seconds,pod,sm_percent\n1793613600,a,12\n1793613660,a,80",
    ];
    fuzz(&sound, 1500, |text| {
        let mut sheets = UsageCsvImporter::default();
        sheets
            .add(text.as_bytes(), &Zone::UTC)
            .and_then(|()| sheets.finish(&cost_model, None))
            .is_ok()
    });
}

#[test]
fn plan_sheets_and_the_scenarios_of_links() {
    let workloads =
        "name,replicas,gpu_memory_gib,compute,whole_gpus\napi,2,30.5,0.25,\nllm,1,70,,2";
    let offers = "name,gpu_model,gpus,node_hourly,max_nodes\ntwo,A100-80GB,2,6.5,9";
    let scenario = planned(&sheets("two,A100-80GB,2,64,512,6,", workloads), MigStrategy::Mixed);
    fuzz(&[&scenario.to_file()], 2000, |text| {
        plan::Scenario::from_file(text.as_bytes()).inspect(use_plan).is_ok()
    });
    fuzz(&[&scenario.to_link().unwrap()], 300, |text| plan::Scenario::from_link(text).is_ok());
    fuzz(&[workloads, offers], 300, |text| {
        let Ok(scenario) = scenario.with_sheet(SheetKind::of(text.as_bytes()), text.as_bytes())
        else {
            return false;
        };
        use_plan(&scenario);
        solve(&scenario, MigStrategy::Mixed, SearchEffort::FULL).is_ok()
    });
}
