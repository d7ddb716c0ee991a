//! The tables of the Prices page: uncounted resources, node types, and the user's own prices.

use leptos::prelude::*;
use slicebook_accounting::price::{CapacityType, PriceColumn, PriceEdit, PriceSplit};
use slicebook_api::{CustomPrice, NodeTypePrice, PriceList, UncountedResource};
use slicebook_model::text::{counted, thousands};

use super::editor::editor;
use super::row_form::{PriceCells, PriceDraft, SELECTOR_COLUMNS, column_title};
use crate::app::app;
use crate::parts::{Listing, single_click};

/// Setting it opens the dialog for a price.
type DraftSignal = RwSignal<Option<PriceDraft>>;
type ErrorSignal = RwSignal<Option<String>>;
/// Each column's title and class.
type Headings = &'static [(&'static str, &'static str)];

pub fn price_tables(
    prices: &PriceList,
    draft: DraftSignal,
    error: ErrorSignal,
) -> impl IntoView + use<> {
    view! {
        {uncounted_resources(prices, draft, error)}
        {node_types(prices, draft)}
        {custom_prices(prices, draft)}
    }
}

fn table(title: &'static str, headings: Headings, rows: AnyView, footer: String) -> AnyView {
    let class = if app().may_edit() { "prices" } else { "prices read-only" };
    view! { <Listing title headings remark=Some(footer) class>{rows}</Listing> }.into_any()
}

/// Nothing once every resource is counted or dismissed.
fn uncounted_resources(
    prices: &PriceList,
    draft: DraftSignal,
    error: ErrorSignal,
) -> Option<AnyView> {
    if prices.uncounted.is_empty() {
        return None;
    }
    let rows = prices.uncounted.iter().map(|resource| uncounted_row(resource, draft, error));
    let footer = "No figure includes these. If you count one, each of its devices is one GPU, in \
                  all of history.";
    let headings = &[("Resource", ""), ("", "")];
    Some(table("Not counted", headings, rows.collect_view().into_any(), footer.into()))
}

fn uncounted_row(
    uncounted: &UncountedResource,
    draft: DraftSignal,
    error: ErrorSignal,
) -> impl IntoView + use<> {
    let editor = editor();
    let resource = uncounted.resource.to_string();
    let mut cells = PriceCells::new();
    cells.insert(PriceColumn::Resource, resource.clone());
    let start = PriceDraft { cells: cells.clone(), ..PriceDraft::default() };
    // A row that gives a resource no GPUs dismisses it.
    cells.insert(PriceColumn::Gpus, "0".into());
    let dismissal = PriceEdit::Set(cells);
    let on_saved = Callback::new(|()| {});
    view! {
        <tr>
            <th scope="row">
                {resource.clone()}
                <small>{format!("On {}", counted(uncounted.nodes, "node"))}</small>
            </th>
            <td class="number">
                <div class="actions">
                    <button
                        aria-label=format!("Not an accelerator: {resource}")
                        on:click=single_click(move || editor.save(&dismissal, error, on_saved))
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
}

fn node_types(prices: &PriceList, draft: DraftSignal) -> AnyView {
    let headings = &[
        ("Node type", ""),
        ("Nodes", "number wide-only"),
        ("Node-hour", "number"),
        ("GPU-hour", "number wide-only"),
        ("Source", "source"),
        ("", ""),
    ];
    let rows = prices.types.iter().map(|node_type| node_type_row(node_type, draft));
    let footer = if prices.types.is_empty() {
        "No node is known yet. Prices can be set before there are any.".into()
    } else if prices.more_types > 0 {
        format!("{} are not listed.", counted(prices.more_types, "further type"))
    } else if prices.types.iter().all(|node_type| node_type.has_gpus) {
        describe_split(prices.split)
    } else {
        format!("{} Without GPUs, 60% is CPU and 40% RAM.", describe_split(prices.split))
    };
    let footer = format!("{footer} Storage and network are not counted.");
    table("Node types", headings, rows.collect_view().into_any(), footer)
}

fn describe_split(split: PriceSplit) -> String {
    match split {
        PriceSplit::Percent([gpu, cpu, ram]) => format!(
            "Of a price for a whole node, {gpu}% counts as GPU, {cpu}% as CPU and {ram}% as RAM."
        ),
        PriceSplit::Weights([gpu, cpu, ram]) => format!(
            "A price for a whole node is divided by weight: {gpu} for each GPU, {cpu} for each \
             vCPU and {ram} for each GiB."
        ),
    }
}

fn node_type_row(node_type: &NodeTypePrice, draft: DraftSignal) -> impl IntoView + use<> {
    let name = node_type.instance_type.as_deref().unwrap_or(&node_type.hardware).to_owned();
    let mut details = Vec::new();
    if node_type.instance_type.is_some() {
        details.push(node_type.hardware.as_str());
    }
    details.extend(node_type.region.as_deref());
    let is_spot = node_type.capacity_type == CapacityType::Spot;
    let is_priced = node_type.hourly.is_some();
    let [node_hourly, gpu_hourly] = node_type.hourly.clone().unwrap_or(["–".into(), "–".into()]);
    let warning = node_type
        .unpriced_gpu_hours
        .as_ref()
        .map(|hours| format!("{hours} GPU-hours are unpriced"));
    let action = if is_priced { "Change" } else { "Set a price" };
    let start = PriceDraft {
        cells: node_type.form.clone(),
        borrowed_from: node_type.borrowed_from.clone(),
        is_stored: false,
        is_in_force: is_priced,
    };
    view! {
        <tr>
            <th scope="row">
                {name.clone()}
                {is_spot.then(|| view! { " "<span class="tag">"spot"</span> })}
                <small>{details.join(" · ")}</small>
            </th>
            <td class="number wide-only">{thousands(node_type.nodes as u128)}</td>
            <td class="number cost">{node_hourly}</td>
            <td class="number wide-only">{gpu_hourly}</td>
            <td class="source">
                {node_type.origin.clone()}
                <small>{node_type.source.clone()}</small>
                <small class="warning">{warning}</small>
            </td>
            <td class="number">
                <button
                    class=if is_priced || !node_type.has_gpus { "" } else { "primary" }
                    aria-label=format!("{action}: {name}")
                    on:click=move |_| draft.set(Some(start.clone()))
                >
                    {action}
                </button>
            </td>
        </tr>
    }
}

fn custom_prices(prices: &PriceList, draft: DraftSignal) -> AnyView {
    let headings = &[("For", ""), ("Price", ""), ("From", ""), ("Nodes", "number"), ("", "")];
    let rows = prices.rows.iter().map(|price| custom_price_row(price, draft));
    let footer = if prices.rows.is_empty() {
        "None yet. Add one, or upload a CSV file with columns such as instance_type and \
         node_hourly."
            .into()
    } else if prices.more_rows > 0 {
        format!("The download also has {}.", counted(prices.more_rows, "further row"))
    } else {
        "Your prices override list prices, and the more specific of two wins.".into()
    };
    table("Your prices", headings, rows.collect_view().into_any(), footer)
}

fn custom_price_row(price: &CustomPrice, draft: DraftSignal) -> impl IntoView + use<> {
    let cells = &price.cells;
    let selector = describe_selector(cells);
    let is_dismissal = cells.get(&PriceColumn::Gpus).is_some_and(|gpus| gpus.parse() == Ok(0.0));
    let description =
        if is_dismissal { "Not an accelerator".into() } else { describe_price(cells) };
    let is_unmatched = price.nodes == 0 && !is_dismissal;
    let nodes = if is_dismissal {
        "–".into()
    } else if is_unmatched {
        "Matches none".into()
    } else {
        thousands(price.nodes as u128)
    };
    let end = cells.get(&PriceColumn::To).map(|to| format!("Ends {to}"));
    let start = PriceDraft {
        cells: cells.clone(),
        borrowed_from: None,
        is_stored: true,
        is_in_force: true,
    };
    view! {
        <tr>
            <th scope="row">{selector.clone()}</th>
            <td>{description}</td>
            <td>
                {cells.get(&PriceColumn::From).cloned().unwrap_or("Always".into())}
                {end.map(|end| view! { <small>{end}</small> })}
            </td>
            <td class="number" class:warning=is_unmatched>{nodes}</td>
            <td class="number">
                <button
                    aria-label=format!("Change: {selector}")
                    on:click=move |_| draft.set(Some(start.clone()))
                >
                    "Change"
                </button>
            </td>
        </tr>
    }
}

/// Such as "Instance type p5.48xlarge · Region us-east-1".
fn describe_selector(cells: &PriceCells) -> String {
    let mut conditions = Vec::new();
    for column in SELECTOR_COLUMNS {
        if let Some(value) = cells.get(&column) {
            conditions.push(format!("{} {value}", column_title(column)));
        }
    }
    if conditions.is_empty() { "Every node".into() } else { conditions.join(" · ") }
}

/// Such as "2.50 USD per GPU-hour, 8 GPUs in a node".
fn describe_price(cells: &PriceCells) -> String {
    let currency = cells.get(&PriceColumn::Currency).map_or("", String::as_str);
    let mut parts = Vec::new();
    let amounts = PriceColumn::PRICES.into_iter().chain(PriceColumn::UNIT_RATES);
    for column in amounts.chain([PriceColumn::Gpus]) {
        let Some(amount) = cells.get(&column) else { continue };
        let unit = column_title(column);
        parts.push(match column {
            PriceColumn::DiscountPercent => format!("{amount}{unit}"),
            PriceColumn::Gpus => format!("{amount} {unit}"),
            PriceColumn::VcpuHourly => format!("{amount} {currency} per vCPU-hour"),
            PriceColumn::GibHourly => format!("{amount} {currency} per GiB-hour"),
            _ => format!("{amount} {currency} {unit}"),
        });
    }
    if parts.is_empty() { "Counted, without a price".into() } else { parts.join(", ") }
}
