//! The node types with their prices, and the rows that the user has set.

use leptos::prelude::*;
use slicebook_accounting::price::{CapacityType, PriceColumn, PriceEdit, PriceSplit};
use slicebook_api::{CustomPrice, NodeTypePrice, PriceList, UncountedResource};
use slicebook_model::text::{Text, counted, thousands};

use super::editor;
use super::row_form::{MATCHING, PriceDraft, title};
use crate::app::app;
use crate::parts::{Listing, single_click};

type Drafting = RwSignal<Option<PriceDraft>>;

fn table(
    title: &'static str,
    headings: &'static [(&'static str, &'static str)],
    rows: AnyView,
    remark: Option<String>,
) -> AnyView {
    let class = if app().may_edit() { "prices" } else { "prices read-only" };
    view! {
        <Listing title headings remark class>
            {rows}
        </Listing>
    }
    .into_any()
}

/// Nothing while every resource is counted or dismissed.
pub fn uncounted(
    prices: &PriceList,
    draft: Drafting,
    cause: RwSignal<Option<String>>,
) -> Option<AnyView> {
    let editor = editor();
    let row = |UncountedResource { resource, nodes }: &UncountedResource| {
        let start = PriceDraft {
            cells: [(PriceColumn::Resource, resource.to_string())].into(),
            ..PriceDraft::default()
        };
        let dismissal = PriceEdit::Set(
            [(PriceColumn::Resource, resource.to_string()), (PriceColumn::Gpus, "0".into())].into(),
        );
        view! {
            <tr>
                <th scope="row">
                    {resource.to_string()}<small>{format!("On {}", counted(*nodes, "node"))}</small>
                </th>
                <td class="number">
                    <div class="actions">
                        <button
                            aria-label=format!("Not an accelerator: {resource}")
                            on:click=single_click(move || editor.save(&dismissal, cause, || ()))
                        >
                            "Not an accelerator"
                        </button>
                        <button
                            class="primary"
                            aria-label=format!("Count it: {resource}")
                            on:click=move |_| draft.set(Some(start.clone()))
                        >
                            "Count it"
                        </button>
                    </div>
                </td>
            </tr>
        }
    };
    let remark = "No figure includes these. If you count one, each of its devices is one GPU, in all of history.";
    let rows = prices.uncounted.iter().map(row).collect_view().into_any();
    (!prices.uncounted.is_empty())
        .then(|| table("Not counted", &[("Resource", ""), ("", "")], rows, Some(remark.into())))
}

pub fn node_types(prices: &PriceList, draft: Drafting) -> AnyView {
    let row = |kind: &NodeTypePrice| {
        let name =
            kind.instance_type.as_deref().map_or_else(|| kind.hardware.clone(), String::from);
        let details = [
            kind.instance_type.as_ref().map(|_| kind.hardware.as_str()),
            kind.region.as_ref().map(Text::as_str),
        ];
        let start = PriceDraft {
            cells: kind.form.clone(),
            borrowed_from: kind.borrowed_from.clone(),
            is_stored: false,
            is_in_force: kind.hourly.is_some(),
        };
        let [node_hourly, gpu_hourly] = kind.hourly.clone().unwrap_or(["–".into(), "–".into()]);
        let (act, class) =
            if kind.hourly.is_some() { ("Change", "") } else { ("Set a price", "primary") };
        let unpriced =
            kind.unpriced_gpu_hours.as_ref().map(|hours| format!("{hours} GPU-hours are unpriced"));
        view! {
            <tr>
                <th scope="row">
                    {name.clone()}
                    {(kind.capacity_type == CapacityType::Spot)
                        .then(|| {
                            view! {
                                " "
                                <span class="tag">"spot"</span>
                            }
                        })}
                    <small>{details.into_iter().flatten().collect::<Vec<_>>().join(" · ")}</small>
                </th>
                <td class="number wide-only">{thousands(kind.nodes as u128)}</td>
                <td class="number cost">{node_hourly}</td>
                <td class="number wide-only">{gpu_hourly}</td>
                <td class="source">
                    {kind.origin.clone()}<small>{kind.source.clone()}</small>
                    <small class="warning">{unpriced}</small>
                </td>
                <td class="number">
                    <button
                        class=class
                        aria-label=format!("{act}: {name}")
                        on:click=move |_| draft.set(Some(start.clone()))
                    >
                        {act}
                    </button>
                </td>
            </tr>
        }
    };
    let headings = &[
        ("Node type", ""),
        ("Nodes", "number wide-only"),
        ("Node-hour", "number"),
        ("GPU-hour", "number wide-only"),
        ("Source", "source"),
        ("", ""),
    ];
    let remark = match prices.more_types {
        _ if prices.types.is_empty() => {
            "No GPU node is known yet. Prices can be set before there are any.".into()
        }
        0 => match prices.split {
            PriceSplit::Percent([gpu, cpu, ram]) => {
                format!(
                    "Of a price for a whole node, {gpu}% counts as GPU, {cpu}% as CPU and {ram}% as RAM."
                )
            }
            PriceSplit::Weights([gpu, cpu, ram]) => format!(
                "A price for a whole node is divided by weight: {gpu} for each GPU, {cpu} for each vCPU and {ram} for each GiB."
            ),
        },
        more => format!("{} are not listed.", counted(more, "cheaper type")),
    };
    table(
        "Node types",
        headings,
        prices.types.iter().map(row).collect_view().into_any(),
        Some(remark),
    )
}

pub fn own_rows(prices: &PriceList, draft: Drafting) -> AnyView {
    let row = |CustomPrice { cells, nodes }: &CustomPrice| {
        let matching = MATCHING
            .iter()
            .filter_map(|column| Some(format!("{} {}", title(*column), cells.get(column)?)));
        let matching =
            matching.reduce(|all, next| format!("{all} · {next}")).unwrap_or("Every node".into());
        let currency = cells.get(&PriceColumn::Currency).map_or("", String::as_str);
        let sets =
            PriceColumn::PRICES.into_iter().chain([PriceColumn::Gpus]).filter_map(|column| {
                let amount = cells.get(&column)?;
                let unit = title(column);
                Some(match column {
                    PriceColumn::DiscountPercent => format!("{amount}{unit}"),
                    PriceColumn::Gpus => format!("{amount} {unit}"),
                    _ => format!("{amount} {currency} {unit}"),
                })
            });
        let is_dismissal =
            cells.get(&PriceColumn::Gpus).is_some_and(|gpus| gpus.parse() == Ok(0.0));
        let sets = match sets.collect::<Vec<_>>().join(", ") {
            _ if is_dismissal => "Not an accelerator".into(),
            sets if sets.is_empty() => "Counted, without a price".into(),
            sets => sets,
        };
        let is_unmatched = *nodes == 0 && !is_dismissal;
        let nodes = match *nodes {
            _ if is_dismissal => "–".into(),
            0 => "Matches none".into(),
            nodes => thousands(nodes as u128),
        };
        let start = PriceDraft {
            cells: cells.clone(),
            borrowed_from: None,
            is_stored: true,
            is_in_force: true,
        };
        view! {
            <tr>
                <th scope="row">{matching.clone()}</th>
                <td>{sets}</td>
                <td>{cells.get(&PriceColumn::From).cloned().unwrap_or("Always".into())}</td>
                <td class="number" class:warning=is_unmatched>
                    {nodes}
                </td>
                <td class="number">
                    <button
                        aria-label=format!("Change: {matching}")
                        on:click=move |_| draft.set(Some(start.clone()))
                    >
                        "Change"
                    </button>
                </td>
            </tr>
        }
    };
    let remark = match prices.more_rows {
        _ if prices.rows.is_empty() => {
            "None yet. Add one, or upload a CSV file with columns such as instance_type and node_hourly.".into()
        }
        0 => "Your prices beat list prices, and the more specific of two wins.".into(),
        more => format!("The download also has {}.", counted(more, "further row")),
    };
    let headings = &[("For", ""), ("Price", ""), ("From", ""), ("Nodes", "number"), ("", "")];
    table(
        "Your prices",
        headings,
        prices.rows.iter().map(row).collect_view().into_any(),
        Some(remark),
    )
}
