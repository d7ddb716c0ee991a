//! The table, whose rows add up to the headline. Each row leads one step deeper.

use leptos::prelude::*;
use slicebook_accounting::dashboard::ChartMetric;
use slicebook_accounting::dashboard::Sort;
use slicebook_accounting::dashboard::SortKey;
use slicebook_accounting::dashboard::{BreakdownLine, LineKind};
use slicebook_accounting::display::{AmountChange, DisplayAmount};
use slicebook_model::text::counted;
use slicebook_render::Address;

use super::Shown;
use super::headline::change;
use crate::app::app;
use crate::parts::{Name, ScrollArea, Swatch, dimension_title, paint_class};
use crate::route::Page;

#[component]
pub fn TableCard(shown: Signal<Shown>) -> impl IntoView {
    let app = app();
    let more = move || {
        let longer = Address {
            rows: Some(shown.read().answer.breakdown.more?),
            ..shown.read().query.clone()
        };
        Some(view! {
            <footer>
                <a class="button" href=app.link(Page::Report, Some(longer))>
                    "Show more rows"
                </a>
            </footer>
        })
    };
    let lines = move || {
        shown.with(|shown| {
            shown.answer.breakdown.lines.iter().map(|line| row(shown, line)).collect_view()
        })
    };
    view! {
        <section class="card breakdown" aria-label="Breakdown">
            <ScrollArea label="Costs by group">
                <table>
                    <thead>{move || head(&shown.read())}</thead>
                    <tbody>
                        {move || (!shown.read().query.costs.group_by.is_empty()).then(lines)}
                    </tbody>
                    <tfoot>{move || total(&shown.read())}</tfoot>
                </table>
            </ScrollArea>
            {more}
        </section>
    }
}

fn head(shown: &Shown) -> impl IntoView + use<> {
    let current = shown.answer.breakdown.sort;
    let billed = &shown.answer.headline.billed;
    let heading = |(title, key, class): (String, Option<SortKey>, &'static str)| {
        let is_current = key == Some(current.key);
        let order =
            is_current.then_some(if current.descending { "descending" } else { "ascending" });
        let link = key.map(|key| {
            let descending = if is_current { !current.descending } else { key != SortKey::Name };
            app().link(
                Page::Report,
                Some(Address { sort: Some(Sort { key, descending }), ..shown.query.clone() }),
            )
        });
        view! {
            <th scope="col" class=class aria-sort=order>
                <a href=link>{title}</a>
            </th>
        }
    };
    let mut names: Vec<_> = shown.query.costs.group_by.iter().map(dimension_title).collect();
    names.resize(names.len().max(1), "Group".into());
    let names = names
        .into_iter()
        .enumerate()
        .map(|(index, title)| (title, (index == 0).then_some(SortKey::Name), ""));
    let is_run_rate = billed.amount.monthly.is_some();
    let is_compared = billed.change.is_some();
    let figures = [
        (true, "Share", None, "share wide-only"),
        (true, if is_run_rate { "GPUs" } else { "GPU-hours" }, Some(SortKey::GpuHours), "number"),
        (true, if is_run_rate { "Per hour" } else { "Cost" }, Some(SortKey::Cost), "number"),
        (is_run_rate, "Per month", None, "number wide-only"),
        (is_compared, "Previous", Some(SortKey::Previous), "number"),
        (is_compared, "Change", Some(SortKey::Change), "number"),
    ];
    let figures = figures
        .into_iter()
        .filter(|figure| figure.0)
        .map(|(_, title, key, class)| (title.into(), key, class));
    view! { <tr>{names.chain(figures).map(heading).collect_view()}</tr> }
}

fn figures(amount: &DisplayAmount, compared: Option<&AmountChange>) -> impl IntoView + use<> {
    let unpriced = amount.unpriced_gpu_hours.as_ref().filter(|_| amount.cost != "unpriced");
    view! {
        <td class="number">
            {amount.gpu_hours.clone()}
            {unpriced
                .map(|hours| {
                    view! { <small class="warning">{format!("{hours} unpriced")}</small> }
                })}
        </td>
        <td class="number cost">{amount.cost.clone()}</td>
        {amount
            .monthly
            .clone()
            .map(|monthly| view! { <td class="number wide-only">{monthly}</td> })}
        {compared
            .map(|to| {
                view! {
                    <td class="number">{to.previous.clone()}</td>
                    <td class="number">{change(to)}</td>
                }
            })}
    }
}

fn row(shown: &Shown, line: &BreakdownLine) -> impl IntoView + use<> {
    let group_by = &shown.query.costs.group_by;
    let paint = line.paint;
    let is_unknown = shown.answer.metric == ChartMetric::Cost && line.amount.cost == "unpriced";
    let percent = if is_unknown { "–".into() } else { line.percent.clone() };
    let names = match &line.kind {
        LineKind::Group(values) => {
            let link =
                shown.query.drilled(values).map(|deeper| app().link(Page::Report, Some(deeper)));
            let mut names = group_by
                .iter()
                .zip(values)
                .map(|(of, value)| view! { <Name dimension=of.clone() value=value.clone() /> });
            let first = names.next();
            let others = names.map(|name| view! { <td>{name}</td> }).collect_view();
            view! {
                <th scope="row">
                    <a tabindex=link.is_none().then_some(-1) href=link.clone()>
                        <Swatch paint />
                        {first}
                    </a>
                </th>
                {others}
            }
            .into_any()
        }
        LineKind::Remainder { groups, is_idle } => {
            let title = counted(*groups, if *is_idle { "further idle row" } else { "further row" });
            view! {
                <th scope="row" colspan=group_by.len()>
                    <a>
                        <Swatch paint />
                        <span class="name ours">{title}</span>
                    </a>
                </th>
            }
            .into_any()
        }
    };
    view! {
        <tr>
            {names} <td class="share wide-only">
                <div>
                    <span class="meter">
                        <span
                            class=paint_class(paint)
                            style:width=format!("{:.2}%", line.fraction * 100.0)
                        ></span>
                    </span>
                    <span class="number">{percent}</span>
                </div>
            </td> {figures(&line.amount, line.change.as_ref())}
        </tr>
    }
}

fn total(shown: &Shown) -> impl IntoView + use<> {
    let billed = &shown.answer.headline.billed;
    view! {
        <tr>
            <th scope="row" colspan=shown.query.costs.group_by.len().max(1)>
                "Total"
            </th>
            <td class="wide-only"></td>
            {figures(&billed.amount, billed.change.as_ref())}
        </tr>
    }
}
