//! Tests how findings open and resolve, nodes' states, the audit, and a simulated cluster.

use serde_json::{Value, json};
use slicebook_accounting::report::Scope;
use slicebook_accounting::settings::Budget;
use slicebook_analysis::findings::audit::AuditEvent;
use slicebook_analysis::findings::listing::{BudgetList, FindingList, FindingState};
use slicebook_analysis::findings::{Finding, FindingNotification, NodeIntegrity, Rule};
use slicebook_api::{AuditLog, Endpoint, FindingsPage, ProposedEdit};
use slicebook_demo as demo;
use slicebook_model::time::{MINUTE, Span};
use slicebook_model::usage::{ProcessOwner, SourceCoverage};
use slicebook_test_kit::node_sample::NodeSample;
use slicebook_test_kit::*;

use crate::lab::*;
use crate::measured::assert_near;
use crate::scenario::*;

fn mining() -> NodeSample {
    healthy().process("GPU-1", "xmrig", ProcessOwner::Host)
}

/// For ten minutes from noon, and for ten more an hour later.
fn mined_twice() -> Lab {
    Lab::new()
        .seeing(|at| Some(if at >= 0 && at % 60 < 10 && at < 120 { mining() } else { healthy() }))
}

impl Lab {
    fn state(&self) -> (NodeIntegrity, &str) {
        let node = &self.feed.tracker.nodes[0];
        (node.state, &node.reason)
    }

    fn notifications(&mut self, at: i64) -> Vec<FindingNotification> {
        self.until(at);
        self.feed
            .tracker
            .findings
            .iter_mut()
            .filter_map(|finding| {
                finding.take_notification(&self.feed.settings.finding_overrides, minute(at))
            })
            .collect()
    }

    fn post(&mut self, at: i64, endpoint: Endpoint, body: Value) -> Result<(), String> {
        let scenario = self.until(at);
        let ProposedEdit { edit, .. } = ProposedEdit::read(
            endpoint,
            body.to_string().as_bytes(),
            scenario.dataset(),
            "An admin",
            minute(at),
        )
        .map_err(|error| error.to_string())?;
        self.feed.settings = edit.applied_to_settings(scenario.cost_model.settings()).unwrap();
        Ok(())
    }
}

impl Scenario {
    fn rules(&self, query: &str) -> Vec<Rule> {
        self.ask::<FindingList>(&format!("findings?{query}"))
            .findings
            .iter()
            .map(|finding| finding.rule)
            .collect()
    }
}

#[test]
fn a_finding_opens_once_resolves_by_itself_and_a_relapse_is_another() {
    let mut lab = mined_twice();
    let notifications: Vec<_> = (-1..200)
        .flat_map(|at| {
            lab.notifications(at).into_iter().map(move |notifications| (at, notifications))
        })
        .collect();
    assert_eq!(
        notifications,
        [
            (1, FindingNotification::Opened),
            (15, FindingNotification::Resolved),
            (61, FindingNotification::Opened),
            (75, FindingNotification::Resolved)
        ]
    );
    let spans: Vec<Span> = lab.findings().iter().map(|finding| finding.detection.span).collect();
    assert_eq!(spans, [0, 60].map(|start| Span::new(minute(start), minute(start + 10))));
    for index in 0..2 {
        assert_near(lab.at_stake(index).cost, RATE / 6.0);
    }
    assert_eq!(lab.state().0, NodeIntegrity::Agrees);
}

#[test]
fn what_a_late_collector_delivers_is_told_although_it_is_over() {
    let mut lab = Lab::new().seeing(|at| Some(if at == 3 { mining() } else { healthy() }));
    assert_eq!(
        [
            lab.notifications(0),
            lab.notifications(300),
            lab.notifications(301),
            lab.notifications(302)
        ],
        [vec![], vec![FindingNotification::Opened], vec![FindingNotification::Resolved], vec![]]
    );
}

#[test]
fn missing_data_resolves_nothing_and_never_reads_as_healthy() {
    for blind in [|_| None, |sample: NodeSample| Some(sample.without(SourceCoverage::Processes))] {
        let mut lab = Lab::new().seeing(move |at| match at {
            0..5 => Some(mining()),
            5..100 => blind(healthy()),
            _ => Some(healthy()),
        });
        for at in 1..100 {
            drop(lab.until(at));
        }
        assert_eq!(
            (lab.findings()[0].resolved, lab.findings()[0].detection.span.end, lab.state().0),
            (None, minute(5), NodeIntegrity::Degraded)
        );
        lab.until(104);
        assert_eq!(lab.findings()[0].resolved, None);
        lab.until(116);
        assert!(
            lab.findings().iter().all(|finding| finding.resolved.is_some())
                && lab.state().0 == NodeIntegrity::Agrees
        );
    }
    let unready = a100_node("n1", 2)
        .set("status conditions", json!([{"type": "Ready", "status": "Unknown"}]));
    for (mut lab, reason) in [
        (Lab::new().seeing(|at| (at < 0).then(healthy)), "last heard 4 min ago"),
        (Lab::new().watched_until(0), "last observed 4 min ago"),
        (Lab::new().changing(|sample| sample.without(SourceCoverage::Allocations)), "kubelet"),
        (Lab::new().changing(|sample| sample.allocated("GPU-1-3", "lab/train")), "match none"),
        (Lab::new().then(0, unready), "not ready"),
    ] {
        lab.until(4);
        assert!(
            lab.state().0 == NodeIntegrity::NotVerifiable && lab.state().1.contains(reason),
            "{:?}",
            lab.state()
        );
    }
}

#[test]
fn a_break_in_the_evidence_opens_nothing_twice() {
    let idle = || healthy().reads("GPU-0", 9000, 0);
    let unmeasured = move || {
        let mut sample = idle();
        sample.0.readings.pop_first();
        sample
    };
    let lost_gpu = |_| Some(NodeSample::of(1, &[]).works("GPU-0", "lab/train"));
    let repartitioning =
        |state: &str| a100_node("n1", 2).nvidia(&format!("mig.config.state={state}"));
    for (rule, mut lab) in [
        (Rule::IdleHold, Lab::from(-300).seeing(move |at| (!(10..70).contains(&at)).then(idle))),
        (
            Rule::IdleHold,
            Lab::from(-300).seeing(move |at| {
                Some(if (10..100).contains(&at) { unmeasured() } else { idle() })
            }),
        ),
        (
            Rule::InventoryMismatch,
            Lab::new()
                .seeing(lost_gpu)
                .then(10, repartitioning("pending"))
                .then(30, repartitioning("success")),
        ),
        (
            Rule::NeedlessWait,
            Lab::new()
                .has(pod("shop/next", "gpu=1").waiting(&time(-120)))
                .then(10, a100_node("n1", 2).set("spec unschedulable", true))
                .then(12, a100_node("n1", 2)),
        ),
    ] {
        for at in 0..130 {
            drop(lab.until(at));
        }
        let own: Vec<_> = lab
            .findings()
            .iter()
            .filter(|finding| finding.detection.rule == rule)
            .map(|finding| finding.resolved)
            .collect();
        assert_eq!(own, [None], "{rule:?}");
    }
}

#[test]
fn a_finding_resolves_when_its_node_goes() {
    let mut lab = Lab::new()
        .has(a100_node("n2", 1).allocatable("gpu=0"))
        .then(10, a100_node("n2", 1).allocatable("gpu=0").deleted(&time(10)));
    lab.until(0);
    assert!(lab.rules().contains(&Rule::UnhealthyDevices));
    lab.until(26);
    assert!(lab.findings().iter().all(|finding| finding.resolved.is_some()));
}

#[test]
fn an_acknowledgement_is_of_one_finding_and_a_mute_of_its_kind() {
    for (action, days, statuses, notifications) in [
        (
            "acknowledge",
            json!(""),
            [FindingState::Acknowledged, FindingState::Open],
            [vec![], vec![FindingNotification::Resolved, FindingNotification::Opened]],
        ),
        (
            "mute",
            json!(null),
            [FindingState::Muted, FindingState::Muted],
            [vec![FindingNotification::Muted], vec![]],
        ),
        (
            "mute",
            json!("0.02"),
            [FindingState::Muted, FindingState::Open],
            [vec![FindingNotification::Muted], vec![FindingNotification::Opened]],
        ),
    ] {
        let mut lab = mined_twice();
        lab.notifications(1);
        let id = lab.findings()[0].id.clone();
        assert_mentions(
            &lab.post(2, Endpoint::Findings, json!({"id": id, "action": action, "reason": " "}))
                .unwrap_err(),
            &["give a reason"],
        );
        lab.post(
            2,
            Endpoint::Findings,
            json!({"id": id, "action": action, "reason": "A burn-in test", "days": days}),
        )
        .unwrap();
        let status = |lab: &Lab, at| {
            lab.findings().last().unwrap().state(&lab.feed.settings.finding_overrides, minute(at))
        };
        assert_eq!(
            (lab.notifications(3), status(&lab, 3), lab.state().0),
            (notifications[0].clone(), statuses[0], NodeIntegrity::Degraded)
        );
        lab.until(30);
        assert_eq!(
            (lab.notifications(62), status(&lab, 62)),
            (notifications[1].clone(), statuses[1])
        );
    }
}

#[test]
fn the_stored_form_and_what_a_mute_names_stay_as_they_are() {
    let stored = r#"{"id":"a-b","sign":{"rule":"host_use","cluster":"default","node":"n","device":{"card":"GPU-1","name":"GPU 1"},"pod":null,
        "subject":"x","span":{"start":1,"end":2},"summary":"s","gpus":1.0,"hourly":3.5,"amount":null},"gpu_hours":0.1,"cost":0.35,"resolved":null,"told":"opened"}"#;
    let found: Finding = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::from_value::<Finding>(json!(found)).unwrap(), found);
    // It was stored with money and without nodes. Its own node's price of today stands for both.
    let cost_model = crate::scenario::day(&[a100_node("n", 2)]).priced("gpu_hourly\n7").cost_model;
    let at_stake = found.at_stake(&cost_model, &[]);
    assert_near(at_stake.cost, 0.7);
    assert_near(at_stake.hourly, 7.0);
    assert_eq!(mined_twice().finds(Rule::HostUse, 1).id, "e78526bd6eed-789457d74d47");
}

#[test]
fn a_dump_is_judged_by_its_own_time_and_is_never_verified() {
    let beating =
        |time: &str| json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": at(time)}]);
    let at_time = |time: &str| {
        snapshot(&[
            a100_node("n1", 4).allocatable("gpu=3").set("status conditions", beating(time)),
            a100_node("new", 4).offers("gpu=0").created("11:58"),
            pod("lab/big", "gpu=1").bound("11:55").set("status phase", "Pending"),
            pod("lab/next", "gpu=1").waiting("11:59"),
            pod("ci/build", "").privileged(),
        ])
    };
    assert_eq!(at_time("12:00").rules(""), [Rule::UnhealthyDevices, Rule::WideReach]);
    let later = at_time("13:00");
    let mut rules = later.rules("");
    rules.sort();
    assert_eq!(
        rules,
        [
            Rule::WideReach,
            Rule::NeverStarted,
            Rule::CapacityMismatch,
            Rule::UnhealthyDevices,
            Rule::NeedlessWait
        ]
    );
    let found: FindingList =
        snapshot(&[a100_node("n1", 1), pod("lab/train", "gpu=1")]).ask("findings");
    assert_eq!((found.findings, found.nodes[0].state), (vec![], NodeIntegrity::NotVerifiable));
    let unhealthy = later.ask::<FindingList>("findings?search=unhealthy").findings.remove(0);
    assert_eq!(
        (unhealthy.cost, unhealthy.cost_per_hour, unhealthy.control.as_deref()),
        (None, Some(RATE), Some("CM-6"))
    );
}

#[test]
fn findings_are_filtered_by_pod_node_and_time() {
    let mut lab = mined_twice().has(pod("ci/build", "").privileged().labels("tier=low"));
    lab.until(30);
    let cost_model = lab.until(65);
    assert_eq!(cost_model.rules(""), [Rule::HostUse, Rule::WideReach]);
    assert_eq!(cost_model.rules("filter=label:tier = low and category = gpu"), [Rule::WideReach]);
    assert_eq!(
        cost_model.rules("filter=gpu_model = 'a100 80gb' and namespace != ci"),
        [Rule::HostUse]
    );
    assert_eq!(cost_model.rules("state=resolved"), [Rule::HostUse]);
    assert_eq!(cost_model.rules(&format!("from={}&to={}", time(20), time(50))), [Rule::WideReach]);
    assert_mentions(&cost_model.body("findings?finding=none").unwrap_err(), &["`none`"]);
    let confined =
        Scenario { scope: Scope::Confined("namespace = ci".parse().unwrap()), ..cost_model };
    for url in ["findings", "findings.csv", "findings-page", "budgets", "audit?device=n1"] {
        assert!(confined.body(url).is_err());
    }
}

#[test]
fn the_audit_tells_who_was_allocated_and_who_used_a_device() {
    let mut lab = Lab::new()
        .has(pod("lab/train", "gpu=1").labels("team=red"))
        .has(pod("ci/build", ""))
        .seeing(|at| match at {
            0..10 => Some(healthy().used("GPU-0", "ci/build")),
            20..25 => None,
            _ => Some(healthy()),
        });
    let cost_model = lab.until(30);
    let told = |device: &str, at: i64| {
        let audit: AuditLog =
            cost_model.ask(&format!("audit?device={device}&from={}&to={}", time(at), time(at + 1)));
        let about = audit.entries.into_iter().filter(|entry| {
            ![AuditEvent::Advertised, AuditEvent::Present, AuditEvent::Loaded]
                .contains(&entry.event)
        });
        about
            .map(|entry| {
                format!(
                    "{} {} {}",
                    entry.event.name(),
                    entry.pod.unwrap_or_default(),
                    entry.owner.unwrap_or_default()
                )
                .trim()
                .to_owned()
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        told("GPU-0", 5),
        [
            "held train red",
            "placed build",
            "placed train red",
            "used train red",
            "used_without_grant build"
        ]
    );
    assert_eq!(told("n1/0", 15), ["held train red", "placed train red", "used train red"]);
    assert_eq!(told("n1/1", 15), ["idle"]);
    assert_eq!(told("n1/1", 22), ["unobserved", "placed train red", "unobserved"]);
    assert_mentions(&cost_model.body("audit?device=n9").unwrap_err(), &["`n9` is not known"]);
    assert_mentions(&cost_model.body("audit?device=n1&from=2026-01-01").unwrap_err(), &["31 days"]);
}

#[test]
fn names_stay_text_in_pages_and_sheets() {
    let hostile = "=cmd()<script>x</script>";
    let cost_model = Lab::new()
        .changing(move |sample| sample.process("GPU-1", hostile, ProcessOwner::Host))
        .until(5);
    let id = cost_model.ask::<FindingList>("findings").findings.remove(0).id;
    for query in [String::new(), format!("finding={id}"), "part=audit&device=n1".into()] {
        let FindingsPage { html } = cost_model.ask(&format!("findings-page?{query}"));
        assert!(html.contains("&lt;script&gt;") && !html.contains("<script"), "{html}");
    }
    for url in ["findings.csv", "audit.csv?device=n1"] {
        assert_mentions(&cost_model.body(url).unwrap(), &["'=cmd()"]);
    }
}

#[test]
fn a_budget_is_checked_and_what_is_unknown_is_not_zero() {
    let mut lab = Lab::new();
    for (body, part) in [
        (json!({"name": "", "amount": 1}), "name"),
        (json!({"name": "a", "amount": "1,000"}), "without separators"),
        (json!({"name": "a", "amount": -1}), "above 0"),
        (json!({"name": "a", "amount": 1, "filter": "namespce = a"}), "Did you mean"),
        (json!({"name": "a", "action": "remove"}), "no budget"),
    ] {
        assert_mentions(&lab.post(0, Endpoint::Budgets, body).unwrap_err(), &[part]);
    }
    lab.post(
        0,
        Endpoint::Budgets,
        json!({"name": "Lab", "amount": "9000", "filter": "namespace = lab", "idle": "shared"}),
    )
    .unwrap();
    let outlook = lab.until(0).ask::<BudgetList>("budgets").budgets.remove(0);
    assert_near(outlook.spent, 2.0 * 2.0 * RATE);
    assert_mentions(&outlook.remarks.join(" "), &["not observed"]);
    lab.post(0, Endpoint::Budgets, json!({"name": "Lab", "amount": 1})).unwrap();
    lab.until(0);
    lab.feed.settings.budgets =
        [Budget { currency: "EUR".into(), ..lab.feed.settings.budgets[0].clone() }].into();
    lab.until(60);
    assert_eq!((lab.rules(), lab.findings()[0].resolved), (vec![Rule::OverBudget], None));
    lab.post(60, Endpoint::Budgets, json!({"name": "Lab", "amount": 1})).unwrap();
    lab.feed.inspect(minute(40 * 1440));
    assert_eq!(
        (lab.feed.tracker.budgets[0].spent, lab.feed.tracker.budgets[0].forecast),
        (None, None)
    );
}

#[test]
fn the_demo_has_a_finding_of_each_rule() {
    for now in [now(), second("2026-12-01T03:10:00Z"), second("2027-01-30T23:50:00Z")] {
        let cost_model = demo::with_usage(demo::cost_model(now));
        let tracker = slicebook_api::Dataset::from(&cost_model).findings(now);
        let missing = Rule::ALL.into_iter().filter(|&rule| {
            tracker
                .findings
                .iter()
                .all(|finding| finding.detection.rule != rule || finding.resolved.is_some())
        });
        // A silent cluster would leave every report of the demo incomplete.
        assert_eq!(missing.collect::<Vec<_>>(), [Rule::SilentWatch]);
        assert!(
            NodeIntegrity::ALL
                .iter()
                .all(|&state| tracker.nodes.iter().any(|node| node.state == state))
        );
        let stray = tracker.findings.iter().filter(|own| {
            own.detection.rule.spec().nist_control.is_some()
                && own.detection.cluster.as_deref() != Some("demo-edge")
        });
        assert_eq!(
            stray.map(|own| own.detection.rule).collect::<Vec<_>>(),
            [Rule::UnhealthyDevices]
        );
    }
}

/// A collector that is late is rightly reported as missing.
#[track_caller]
fn assert_no_false_findings(outcome: &simulation::Outcome) {
    let mut others: Vec<&Finding> = outcome.others.iter().collect();
    others.retain(|finding| finding.detection.rule != Rule::NoCollector);
    assert_eq!(others, [] as [&Finding; 0]);
}

#[test]
fn a_healthy_cluster_raises_no_integrity_finding() {
    let outcome = simulation::run(1, 2, 0);
    assert!(outcome.events.values().all(|&count| count > 0), "{:?}", outcome.events);
    assert_no_false_findings(&outcome);
}

#[test]
fn each_planted_fault_is_found_once_within_five_minutes() {
    let outcome = simulation::run(2, 2, 1);
    for fault in &outcome.faults {
        assert!(
            fault.found.is_some_and(|found| (0..=5 * MINUTE).contains(&(found - fault.due))),
            "{fault:?}"
        );
    }
    assert_no_false_findings(&outcome);
}
