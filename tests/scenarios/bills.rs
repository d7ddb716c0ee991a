//! Tests how synthetic cloud bills are read, and what they make nodes cost.

use slicebook_accounting::bill::{BillReader, CloudBill};
use slicebook_accounting::price::PriceEdit;
use slicebook_accounting::settings::Settings;
use slicebook_accounting::statement::Reconciliation;
use slicebook_model::time::{HOUR, rfc3339};
use slicebook_test_kit::*;

use crate::scenario::*;

pub const FOCUS: &str = "BillingAccountId,BillingPeriodStart,BillingCurrency,ChargePeriodStart,ChargePeriodEnd,ResourceId,ChargeCategory,PricingUnit,BilledCost,EffectiveCost,ResourceName";
const USAGE_REPORT: &str = "bill_payer_account_id,bill_billing_period_start_date,line_item_currency_code,line_item_usage_start_date,line_item_usage_end_date,\
    line_item_resource_id,line_item_line_item_type,line_item_usage_type,line_item_unblended_cost,line_item_net_unblended_cost,\
    savings_plan_savings_plan_effective_cost,reservation_effective_cost";

/// Each line has its period, and its cells from the resource on.
pub fn file(header: &str, lines: &[(&str, &str, &str)]) -> String {
    let line = |(from, to, rest): &(&str, &str, &str)| {
        format!("1,2026-11-01T00:00:00Z,USD,{},{},{rest}\n", at(from), at(to))
    };
    format!("{header}\n{}", lines.iter().map(line).collect::<String>())
}

pub fn read(bytes: &[u8]) -> Result<Vec<CloudBill>, String> {
    let mut reader = BillReader::default();
    reader.read_csv(|| Ok(bytes)).and_then(|()| reader.finish()).map_err(|error| error.to_string())
}

fn instance(name: &str, id: &str) -> Object {
    a100_node(name, 2).created("00:00").set("spec providerID", id)
}

impl Scenario {
    pub fn billed(self, text: &str) -> Scenario {
        let settings = Settings {
            bills: read(text.as_bytes()).unwrap().into(),
            ..self.cost_model.settings().clone()
        };
        Scenario { cost_model: self.cost_model.with_settings(settings).unwrap(), ..self }
    }

    /// Matched, workloads, idle, and what is left of the lines and of the nodes.
    pub fn reconciled(&self) -> [f64; 5] {
        let all: Reconciliation = self.ask("reconciliation?month=2026-11");
        assert_eq!(all.difference.value, 0.0);
        [all.matched, all.workloads, all.idle, all.unmatched_lines.total, all.unmatched_nodes.total]
            .map(|figure| figure.value)
    }
}

#[test]
fn a_commitment_or_a_discount_gives_its_real_cost_and_never_none() {
    let lines = [
        ("00:00", "01:00", "i-1,Usage,USE2-BoxUsage:box,10,9,,"),
        ("01:00", "02:00", "i-1,SavingsPlanCoveredUsage,BoxUsage:box,5,,3,"),
        ("01:00", "02:00", "i-1,SavingsPlanNegation,BoxUsage:box,-5,,,"),
        ("01:00", "02:00", "i-1,Usage,BoxUsage:box,5,,,"),
        (
            "02:00",
            "03:00",
            "arn:aws:ec2:us-east-2:1:instance/i-1,DiscountedUsage,BoxUsage:box,0,,,6",
        ),
        ("03:00", "04:00", "i-1,Usage,SpotUsage:box,2.5,,,"),
        ("03:00", "04:00", "i-1,Usage,DataTransfer-Out-Bytes,100,,,"),
        ("04:00", "05:00", "i-1,Usage,BoxUsage:box,0,,,"),
        ("00:00", "01:00", "i-2,Usage,BoxUsage:small,0.25,,,"),
    ];
    let scenario = history(&[(
        "00:00",
        "05:00",
        &[instance("n1", "aws:///us-east-2a/i-1"), pod("lab/a", "gpu=1 cpu=32 memory=128Gi")],
    )])
    .billed(&file(USAGE_REPORT, &lines));
    let costs: Vec<f64> =
        scenario.report("bin=hour").rows.iter().map(|row| row.totals.cost).collect();
    assert_eq!(costs, [9.0, 8.0, 6.0, 2.5, 2.0 * RATE]);
    assert_eq!(scenario.reconciled(), [25.5, 12.75, 12.75, 0.25, 2.0 * RATE]);
    assert_mentions(&scenario.body("charges?filter=pod=a").unwrap(), &["in your bill"]);

    let in_euros = scenario
        .edited(PriceEdit::Currency { code: "EUR".into(), exchange_rates: vec!["0.8".into()] });
    assert_eq!(in_euros.reconciled()[0], 20.4);
    let without_cost =
        file(USAGE_REPORT, &[("00:00", "01:00", "i-1,DiscountedUsage,BoxUsage:box,0,,,")]);
    assert_mentions(
        &read(without_cost.as_bytes()).unwrap_err(),
        &["row 2", "reservation_effective_cost"],
    );
}

#[test]
fn each_cloud_is_matched_and_a_line_goes_whole_to_the_time_that_its_nodes_existed() {
    let set =
        "/subscriptions/s/resourceGroups/G/providers/Microsoft.Compute/virtualMachineScaleSets/gpu";
    let objects = [
        instance("late", "aws:///us-east-1a/i-1").created("00:20").deleted("01:00"),
        instance("vm0", &format!("azure://{set}/virtualMachines/0")),
        instance("vm1", &format!("azure://{set}/virtualMachines/1")).created("12:00"),
        instance("gke", "gce://project/us-central1-a/gke").deleted("01:00"),
    ];
    let of_set = format!("{},Usage,1 Hour,0,36,", set.to_lowercase());
    let lines = [
        ("00:00", "01:00", "i-1,Usage,Hours,1.624,2.000,"),
        ("05:00", "06:00", "i-1,Usage,Hours,7,7,"),
        ("00:00", "24:00", &of_set),
        (
            "00:00",
            "01:00",
            "//compute.googleapis.com/projects/7/zones/us-central1-a/instances/99,Usage,hour,3,2.25,projects/7/instances/gke",
        ),
        (
            "00:00",
            "01:00",
            "//compute.googleapis.com/projects/7/zones/us-central1-a/instances/99,Usage,gibibyte hour,1,0.75,gke",
        ),
    ];
    let scenario = day(&objects).billed(&file(FOCUS, &lines));
    scenario.costs("node", &[("late", 1.624), ("vm0", 24.0), ("vm1", 12.0), ("gke", 3.0)]);
    assert_eq!(scenario.reconciled(), [40.62, 0.0, 40.62, 7.0, 0.0]);

    // Where the data ends at noon, the morning does not take the whole day's line.
    let morning = history(&[("00:00", "12:00", &objects[1..2])]).billed(&file(FOCUS, &lines[2..3]));
    assert_eq!(morning.reconciled(), [18.0, 0.0, 18.0, 18.0, 0.0]);
}

#[test]
fn workloads_and_idle_equal_the_matched_lines() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut objects = Vec::new();
        let mut lines = String::new();
        let mut expected = 0;
        let time = |offset| rfc3339(second("00:00") + offset);
        for number in 0..5 {
            let name = format!("n{number}");
            let start = random.i64(0..10 * HOUR);
            let end = random.i64(11 * HOUR..24 * HOUR);
            objects.push(
                instance(&name, &format!("aws:///z/i-{number}"))
                    .offers("gpu=14")
                    .created(&time(start))
                    .deleted(&time(end)),
            );
            objects.extend((0..6).map(|each| {
                pod(&format!("t{each}/{name}"), "gpu=1 cpu=3")
                    .on(&name)
                    .ran(&time(random.i64(start..end)), &time(end))
            }));
            for hour in (0..24).map(|hour| hour * HOUR) {
                let millionths = random.u64(1..40_000_000);
                expected += if hour < end && hour + HOUR > start { millionths } else { 0 };
                lines += &format!(
                    "1,2026-11-01,USD,{},{},i-{number},Usage,Hrs,0,{millionths}e-6,\n",
                    time(hour),
                    time(hour + HOUR)
                );
            }
        }
        let scenario = day(&objects).billed(&format!("{FOCUS}\n{lines}"));
        assert!(
            (scenario.report("group_by=namespace").total.cost - expected as f64 / 1e6).abs() < 1e-6
        );
        assert_eq!(scenario.reconciled()[0], (expected as f64 / 1e4).round() / 100.0);
    }
}

#[test]
fn a_bill_as_people_save_it_gives_the_same_and_a_bad_one_its_cause() {
    let clean = file(
        FOCUS,
        &[
            ("00:00", "01:00", "i-1,Usage,Hours,1.5,1.25,"),
            ("01:00", "02:00", "i-1,Usage,Hours,1.5,1.25,"),
        ],
    );
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into_bytes(),
        format!("November's bill\n\n{}", clean.replace(',', ";").replace('.', ",")).into_bytes(),
        clean.to_uppercase().replace("T0", " 0").replace(":00Z", "").into_bytes(),
        format!("{clean}{FOCUS}\n").into_bytes(),
        utf16,
    ];
    for bytes in variants.iter() {
        assert_eq!(read(bytes), read(clean.as_bytes()));
    }
    for (text, part) in [
        (clean[..clean.len() - 9].into(), "cut short"),
        (clean.replace("1.25", "lots"), "EffectiveCost: `lots`"),
        (clean.replace("ResourceId", "Other"), "lacks the columns ResourceId"),
        (clean.replacen("USD", "EUR", 1), "earlier lines"),
        (clean.replace("Hours", "GB"), "no line for an instance"),
        (format!("{clean}\"{}", "x".repeat(2 << 20)), "longer than 1 MiB"),
        ("node,gpu_hourly\nn1,2".into(), "not a FOCUS export"),
    ] {
        assert_mentions(&read(text.as_bytes()).unwrap_err(), &[part]);
    }
}

#[test]
fn hours_that_are_paid_for_elsewhere_keep_their_price_and_unused_commitments_are_shown() {
    let lines = [
        ("00:00", "01:00", "i-1,Usage,hour,0,0,,80,"),
        ("00:00", "01:00", "i-1,Usage,hour,1,1,,1,"),
        ("01:00", "02:00", "i-1,Usage,hour,0,0,,1,"),
        ("01:00", "02:00", "i-1,Usage,hour,9,9,,9,"),
        ("01:00", "02:00", "i-1,Credit,,-0.5,-0.5,,0,"),
        ("00:00", "01:00", "plan,Usage,hour,0,700,,0,Unused"),
    ];
    let scenario = history(&[("00:00", "02:00", &[instance("n1", "aws:///z/i-1")])])
        .billed(&file(&format!("{FOCUS},ListCost,CommitmentDiscountStatus"), &lines));
    assert_eq!(scenario.reconciled(), [9.0, 0.0, 9.0, 700.5, 2.0 * RATE]);
    let in_euros = scenario
        .cost_model
        .prices()
        .edited(&PriceEdit::Currency { code: "EUR".into(), exchange_rates: Vec::new() });
    assert_mentions(
        &scenario.cost_model.with_prices(in_euros.unwrap()).err().unwrap().to_string(),
        &["no exchange rate to EUR"],
    );
}

#[test]
fn a_later_bill_corrects_an_earlier_hour_and_a_young_node_takes_its_part_of_a_day() {
    let first = file(
        FOCUS,
        &[
            ("00:00", "01:00", "i-1,Usage,Hours,40,40,"),
            ("00:00", "24:00", "i-2,Usage,Hours,125,125,"),
        ],
    );
    let reversal = format!(
        "{first}1,2026-12-01,USD,2026-11-02 00:00:00.000000 UTC,{},i-1,Usage,Hours,-40,-40,\n",
        at("01:00")
    );
    let objects = [
        instance("n1", "aws:///z/i-1").deleted("01:00"),
        instance("n2", "aws:///z/i-2").created("11:30"),
    ];
    history(&[("00:00", "12:00", &objects)])
        .billed(&reversal)
        .costs("node", &[("n1", 0.0), ("n2", 5.0)]);
}
