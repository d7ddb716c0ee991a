//! Tests ownership rules, statements, closed months and their exports.

use serde_json::{Value, json};
use slicebook_accounting::price::PriceEdit;
use slicebook_accounting::report::Scope;
use slicebook_accounting::settings::Settings;
use slicebook_accounting::statement::{self, Statement, Statements};
use slicebook_api::{Endpoint, ProposedEdit};
use slicebook_test_kit::*;

use crate::scenario::*;

const SEPTEMBER: &str = "2026-09-01T00:00:00Z";
const OCTOBER: &str = "2026-10-01T00:00:00Z";

impl Scenario {
    fn ruled(self, rules: Value) -> Scenario {
        let edit = ProposedEdit::read(
            Endpoint::Ownership,
            json!({"rules": rules}).to_string().as_bytes(),
            &self.cost_model,
            "",
            now(),
        )
        .unwrap()
        .edit;
        Scenario {
            cost_model: self
                .cost_model
                .with_settings(edit.applied_to_settings(self.cost_model.settings()).unwrap())
                .unwrap(),
            ..self
        }
    }

    pub fn closing(self, query: &str) -> Scenario {
        let month =
            statement::close(&self.cost_model, &query.parse().unwrap(), now(), "a test").unwrap();
        let stored = serde_json::from_str(&serde_json::to_string(&month).unwrap()).unwrap();
        let closed =
            self.cost_model.settings().closed_months.iter().cloned().chain([stored]).collect();
        Scenario {
            cost_model: self
                .cost_model
                .with_settings(Settings {
                    closed_months: closed,
                    ..self.cost_model.settings().clone()
                })
                .unwrap(),
            ..self
        }
    }

    pub fn statements(&self, query: &str) -> Statements {
        self.ask(&format!("statements?{query}"))
    }

    pub fn statement(&self, query: &str) -> Statement {
        self.statements(query).total
    }
}

/// `search` is allocated one GPU in September and two in October, of four.
fn autumn() -> Scenario {
    let objects = [
        a100_node("n1", 4).created(SEPTEMBER),
        pod("shop/rank", "gpu=1").labels("team=search"),
        pod("shop/index", "gpu=1").labels("team=search").bound(OCTOBER),
        pod("lab/train", "gpu=1").labels("team=research"),
    ];
    history(&[(SEPTEMBER, "2026-11-11T00:00:00Z", &objects)])
        .priced("instance_type,gpu_hourly\nbox,1")
}

fn cents(value: f64) -> i64 {
    (value * 100.0).round() as i64
}

#[test]
fn the_first_rule_that_names_a_team_counts_within_its_dates() {
    let scenario = day(&[
        a100_node("n1", 5),
        pod("shop/rank", "gpu=1").labels("team=search owner=ignored"),
        pod("shop/index", "gpu=1").labels("owner=ads"),
        pod("lab/train", "gpu=1"),
        pod("stray/job", "gpu=1"),
    ]);
    scenario.hours("owner", &[("search", 24.0), ("__none__", 72.0), ("__idle__", 24.0)]);
    scenario
        .ruled(json!([
            {"first_of": ["label:team", "label:owner"]},
            {"filter": "namespace = lab and gpu_model = A100-80GB", "team": "research", "to": at("06:00")},
            {"filter": "namespace in (lab, shop)", "team": "platform"},
        ]))
        .hours(
            "owner",
            &[
                ("search", 24.0),
                ("ads", 24.0),
                ("research", 6.0),
                ("platform", 18.0),
                ("__none__", 24.0),
                ("__idle__", 24.0),
            ],
        )
        .hours("pod&filter=owner = platform&range=now", &[("train", 1.0)])
        .hours("owner&share_idle&filter=owner = research", &[("research", 7.5)]);
}

#[test]
fn rules_beyond_one_pass_keep_their_order_and_bad_ones_are_refused() {
    let rules = (0..300)
        .map(|number| json!({"filter": format!("namespace = n{}", number % 200), "team": format!("t{number}")}));
    day(&[a100_node("n1", 2), pod("n7/a", "gpu=1"), pod("n170/b", "gpu=1")])
        .ruled(rules.collect())
        .hours("owner", &[("t7", 24.0), ("t170", 24.0)]);
    for (rule, part) in [
        (json!({"filter": "namespace = a"}), "name a team"),
        (json!({"team": "__idle__"}), "does not begin"),
        (json!({"team": "a", "filter": "owner = b"}), "cannot test owner"),
        (json!({"first_of": ["node"]}), "only label:KEY"),
        (json!({"team": "a", "from": "soon"}), "not a time"),
        (json!({"teem": "a"}), "teem"),
    ] {
        let body = json!({"rules": [{"team": "fine"}, rule]}).to_string();
        assert_mentions(
            &ProposedEdit::read(
                Endpoint::Ownership,
                body.as_bytes(),
                &snapshot(&[node("n1")]).cost_model,
                "",
                now(),
            )
            .err()
            .unwrap()
            .to_string(),
            &[part],
        );
    }
}

#[test]
fn the_split_is_a_setting() {
    let split = |text: &str| {
        let node = a100_node("n1", 8).offers("memory=488Gi");
        snapshot(&[node, pod("lab/a", "gpu=1")])
            .priced("node,node_hourly\nn1,10")
            .edited(PriceEdit::Split(text.parse().unwrap()))
    };
    split("aws")
        .costs("category&filter=namespace=lab", &[("gpu", 90.0 / 178.4)])
        .costs("node", &[("n1", 10.0)]);
    split("80/15/5").costs("category", &[("gpu", 8.0), ("cpu", 1.5), ("ram", 0.5)]);
    for text in ["95/3/3", "0/50/50", "95/5", "weights:1/-1/1"] {
        assert!(text.parse::<slicebook_accounting::price::PriceSplit>().is_err(), "{text}");
    }
}

#[test]
fn the_change_is_split_into_hours_price_and_idle() {
    let scenario = autumn().priced("instance_type,gpu_hourly,from\nbox,1,\nbox,1.5,2026-10-01");
    let parts = |query: &str| {
        let change = scenario.statement(query).change.unwrap();
        [change.previous, change.hours, change.price, change.idle, change.total]
            .map(|figure| figure.value)
    };
    assert_eq!(parts("team=search"), [720.0, 768.0, 744.0, 0.0, 1512.0]);
    assert_eq!(parts("team=search&share_idle"), [1440.0, 768.0, 744.0, 24.0, 1536.0]);
    assert_eq!(parts("team=__idle__"), [1440.0, 0.0, 0.0, -324.0, -324.0]);
    let change = autumn()
        .priced("instance_type,gpu_hourly,from\nbox,1,2026-10-01")
        .statement("team=research")
        .change
        .unwrap();
    assert_eq!(
        (change.previous.shown.as_str(), change.hours.value, change.price.value),
        ("unpriced", 24.0, 720.0)
    );
    assert_eq!(scenario.statement("month=2026-09").change, None);
    assert_eq!(scenario.statements("month=2026-11").head.compared_with.unwrap(), "1 – 10 Oct 2026");
    assert_mentions(
        &scenario.body("statements?from=2026-10-01&to=2026-10-15").unwrap_err(),
        &["one calendar month"],
    );
}

#[test]
fn rows_add_up_to_each_team_and_teams_to_the_bill() {
    let cost_model = slicebook_demo::cost_model(now());
    let scenario = Scenario { cost_model, findings: None, scope: Scope::Everything };
    for form in [
        "month=2026-10",
        "month=2026-10&share_idle&tz=Asia/Tokyo",
        "month=2026-10&group_by=cluster,pod",
    ] {
        let all = scenario.statements(form);
        assert_eq!(cents(all.total.charged.cost.value), cents(scenario.report(form).total.cost));
        assert_eq!(
            all.teams.iter().map(|own| cents(own.due.as_ref().unwrap().value)).sum::<i64>(),
            cents(all.total.due.as_ref().unwrap().value)
        );
        for listed in &all.teams {
            let own = scenario.statement(&format!("{form}&team={}", listed.team));
            assert_eq!(
                own.rows.iter().map(|row| cents(row.amount.cost.value)).sum::<i64>(),
                cents(listed.charged.cost.value)
            );
            assert_eq!(
                own.rows.iter().map(|row| cents(row.amount.gpu_hours.value)).sum::<i64>(),
                cents(listed.charged.gpu_hours.value)
            );
            let change = own.change.unwrap();
            assert_eq!(
                [change.previous, change.hours, change.price, change.idle]
                    .map(|figure| cents(figure.value))
                    .iter()
                    .sum::<i64>(),
                cents(own.charged.cost.value)
            );
        }
    }
}

#[test]
fn a_closed_month_stays_and_a_later_change_is_settled_once() {
    let reprice = |scenario: Scenario, rate: &str| {
        scenario.priced(&format!("instance_type,gpu_hourly,from\nbox,{rate},\nbox,1,2026-10-01"))
    };
    let figures = |scenario: &Scenario, month: &str| {
        let own = scenario.statement(&format!("month={month}&team=research"));
        (
            own.charged.cost.value,
            own.since_closing.map(|figure| figure.value),
            own.adjusted.value,
            own.due.as_ref().unwrap().value,
        )
    };
    let scenario = reprice(autumn().closing("month=2026-09"), "1.1");
    assert_eq!(figures(&scenario, "2026-09"), (720.0, Some(72.0), 0.0, 720.0));
    assert_eq!(figures(&scenario, "2026-10"), (744.0, None, 72.0, 816.0));
    assert_eq!(figures(&scenario, "2026-11").2, 0.0);
    assert_eq!(
        scenario.statement("month=2026-10&team=research").change.unwrap().previous.value,
        720.0
    );

    let scenario = scenario.closing("month=2026-10");
    assert_eq!((figures(&scenario, "2026-10").3, figures(&scenario, "2026-11").2), (816.0, 0.0));
    let scenario = reprice(scenario, "1.05");
    assert_eq!((figures(&scenario, "2026-10").3, figures(&scenario, "2026-11").2), (816.0, -36.0));

    // A team that a new rule makes takes over what the old one gives back.
    let scenario = reprice(scenario, "1.1")
        .ruled(json!([{"filter": "namespace = lab", "team": "new"}, {"first_of": ["label:team"]}]));
    assert_eq!(figures(&scenario, "2026-11").3, -1536.0);
    assert_eq!(scenario.statement("month=2026-11&team=new").adjusted.value, 1536.0);
    assert_eq!(scenario.statement("month=2026-11").adjusted.value, 0.0);

    assert_mentions(
        &scenario.body("statements?month=2026-09&share_idle").unwrap_err(),
        &["closed, and so is its form"],
    );
    for (month, part) in
        [("2026-10", "closed already"), ("2026-11", "not ended"), ("2026-01", "nothing was billed")]
    {
        let refusal = statement::close(
            &scenario.cost_model,
            &format!("month={month}").parse().unwrap(),
            now(),
            "",
        )
        .unwrap_err();
        assert_mentions(&refusal.to_string(), &[part]);
    }
}

#[test]
fn a_confined_viewer_has_their_own_statement_alone() {
    let mut scenario = autumn().closing("month=2026-10&share_idle&filter=namespace in (shop, lab)");
    let charged = scenario.statement("team=search");
    scenario.scope = Scope::Confined("owner = search".parse().unwrap());
    assert_eq!(scenario.statement("team=search"), charged);
    assert!(scenario.body("statement.html?team=research").is_err());
    for scope in ["owner = search", "namespace = shop"] {
        scenario.scope = Scope::Confined(scope.parse().unwrap());
        for request in [
            "statements",
            "statements.csv",
            "statements?month=2026-11",
            "statement.html?team=search",
            "focus.csv",
        ] {
            let body = scenario.body(request).unwrap();
            assert!(
                body.contains("search")
                    && !["research", "lab)", "lab/", "__idle__"]
                        .iter()
                        .any(|name| body.contains(name)),
                "{body}"
            );
        }
    }
}

#[test]
fn focus_rows_add_up_to_their_charge_and_their_ratios_to_one() {
    let uid = "0a1b2c3d-0000-4000-8000-00000000000f";
    let node = node("n1")
        .nvidia(&format!(
            "gpu.product={A100_80} gpu.count=1 mig.strategy=mixed mig-1g.10gb.count=7"
        ))
        .offers("mig-1g.10gb=7");
    let objects = [
        node.set("spec providerID", "aws:///us-east-1a/i-1"),
        pod("lab/a", "mig-1g.10gb=3").uid(uid).labels("team=red"),
        pod("=lab/b", "mig-1g.10gb=1"),
    ];
    let scenario = day(&objects).priced("node,gpu_hourly\nn1,2.80");
    let body = scenario.body("focus.csv?bin=hour&to=2026-11-02T01:00:00Z").unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(body.as_bytes()).deserialize().map(Result::unwrap).collect();
    let own = rows.iter().find(|row| row["AllocatedResourceId"] == uid).unwrap();
    let cells = [
        "EffectiveCost",
        "AllocatedResourceName",
        "AllocatedTags",
        "x_Owner",
        "ResourceId",
        "HostProviderName",
        "BillingPeriodEnd",
    ]
    .map(|name| own[name].as_str());
    assert_eq!(
        cells,
        [
            "1.200000000",
            "lab/a",
            r#"{"team":"red"}"#,
            "red",
            "aws:///us-east-1a/i-1",
            "AWS",
            "2026-12-01T00:00:00Z"
        ]
    );
    assert_eq!(
        (rows.len(), rows[2]["AllocatedResourceId"].as_str(), rows[2]["x_IdleReason"].as_str()),
        (3, "", "free")
    );
    assert!(body.contains("'=lab/b"));
    let billionths = |number: f64| (number * 1e9).round() as u64;
    let ratio = |details: &str| {
        serde_json::from_str::<Value>(details).unwrap()["Elements"][0]["AllocatedRatio"]
            .as_f64()
            .unwrap()
    };
    assert_eq!(
        rows.iter().map(|row| billionths(ratio(&row["AllocatedMethodDetails"]))).sum::<u64>(),
        1_000_000_000
    );
    assert_eq!(
        rows.iter().map(|row| billionths(row["BilledCost"].parse().unwrap())).sum::<u64>(),
        2_800_000_000
    );
    assert_mentions(
        &scenario.priced("node,gpu_hourly\nother,1").body("focus.csv").unwrap_err(),
        &["has no price"],
    );
}

#[test]
fn nothing_is_refunded_or_charged_twice_for_a_lost_price_another_zone_or_other_teams() {
    let refusal = |scenario: &Scenario, query: &str| {
        statement::close(&scenario.cost_model, &query.parse().unwrap(), now(), "")
            .unwrap_err()
            .to_string()
    };
    let scenario = autumn()
        .closing("month=2026-09&tz=Asia/Tokyo")
        .priced("instance_type,gpu_hourly,from\nbox,1,2026-10-01");
    let october = scenario.statements("month=2026-10&share_idle");
    assert_eq!((october.total.adjusted.value, october.head.tz.as_str()), (0.0, "Asia/Tokyo"));
    assert_mentions(&october.head.remarks.concat(), &["2026-09 are not carried"]);

    let scenario = scenario.priced("instance_type,gpu_hourly\nbox,2");
    assert_mentions(&refusal(&scenario, "month=2026-10&tz=UTC"), &["another time zone"]);
    assert_mentions(
        &refusal(&scenario, "month=2026-10&group_by=namespace"),
        &["would never be settled"],
    );
    assert!(
        scenario
            .statements("month=2026-09&team=search&group_by=owner,pod&share_idle")
            .head
            .closed
            .is_some()
    );
}

#[test]
fn one_pods_label_changes_no_other_pods_owner() {
    let plain = [a100_node("n1", 3), pod("shop/rank", "gpu=1")];
    day(&plain).hours("owner&filter=namespace=shop", &[("__none__", 24.0)]);
    assert_eq!(day(&plain).statements("").teams[0].team, "shop");
    day(&[
        &plain[..],
        &[
            pod("a/a", "gpu=1").labels("team=red"),
            pod("b/b", "gpu=1").labels("example.com/team=blue"),
        ],
    ]
    .concat())
    .hours("owner", &[("__none__", 24.0), ("red", 24.0), ("blue", 24.0)]);
}
