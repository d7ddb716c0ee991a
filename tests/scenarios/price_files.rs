//! Tests reading price files as spreadsheets save them.

use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file, write_price_file};

use crate::scenario::assert_mentions;

const CLEAN: &str =
    "instance_type,region,node_monthly,from\nbox,zürich,1234.5,2026-11-20\nrig,,80,\n";

#[test]
fn a_spreadsheets_formats_change_nothing() {
    let european = "GPU prices 2026;;;\r\n;;;\r\nInstance Type;REGION;Node monthly;From\r\nbox;zürich;1.234,50;20.11.2026\r\n;;;\r\nrig;;80;\r\n";
    let files = [
        format!("\u{feff}{CLEAN}").into_bytes(),
        european.into(),
        european.chars().map(|character| character as u8).collect(),
        format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "sep=,\ninstance_type,region,node_monthly,from,notes\nbox,zürich,\"1,234.50\",11/20/2026,renewed\nrig,,80,,\n"
            .into(),
        "from,instance_type,region,node_monthly\n20 Nov 2026, box ,zürich,1234.50\n,rig,,80\n,rig,,80.0".into(),
    ];
    for file in files {
        assert_eq!(
            read_price_file(&file),
            read_price_file(CLEAN.as_bytes()),
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line_and_cause() {
    for (file, parts) in [
        ("node,gpu_hourly\n\nn1,cheap", ["line 3", "not a number"]),
        ("node,gpu_hourly\nn1,-1", ["line 2", "from 0"]),
        ("node,gpu_hourly\nn1,2,80", ["line 2", "decimal comma"]),
        ("node;gpu_hourly\nn1;1.250", ["line 2", "decimal or thousands"]),
        ("node,gpu_hourly,from\nn1,2,03/04/2026", ["line 2", "day first or month first"]),
        ("node,gpu_hourly,node_hourly\nn1,2,16", ["line 2", "Keep one"]),
        ("node,gpu_hourly\nn1,2\nn1,3", ["line 3", "contradicts line 2"]),
        ("node,gpu_hourly\nn1,2\nn2,3\n,5", ["line 4", "total"]),
        ("node,node_monthly\nn1,7.300", ["line 2", "decimal or thousands"]),
        ("node,node_hourly\nn1,1.250 €", ["line 2", "decimal or thousands"]),
        ("regoin,gpu_hourly\nnorth,2", ["regoin", "`region`"]),
        ("gpu_model,gpu_hourly\na100,2", ["A100-40GB", "A100-80GB"]),
        ("region,gpus\nnorth,8", ["line 2", "instance_type"]),
        ("node,discount_percent\nn1,120", ["line 2", "0 to 100"]),
        ("just,some\nother,table", ["no header", "node_hourly"]),
    ] {
        assert_mentions(&read_price_file(file.as_bytes()).unwrap_err().to_string(), &parts);
    }
}

#[test]
fn a_download_reads_back_the_same_and_holds_no_formula() {
    let rows =
        read_price_file(format!("{CLEAN}=cmd(),,1.2340,2026-11-02T09:30:00Z").as_bytes()).unwrap();
    let written =
        write_price_file(&PriceSettings::default().edited(&PriceEdit::Add(rows.clone())).unwrap());
    assert!(written.contains(",'=cmd(),"), "{written}");
    let priced = |file| PriceSettings::default().edited(&PriceEdit::Add(file)).unwrap();
    assert_eq!(priced(read_price_file(written.as_bytes()).unwrap()), priced(rows));
}
