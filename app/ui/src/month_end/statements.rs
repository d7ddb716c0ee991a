//! A month's statements: all teams, or one with its rows.

use slicebook_render::Address;
use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::report::{Dimension, Filter, NONE, Query, RangePreset};
use slicebook_accounting::statement::Statements;
use slicebook_api::office::LinkSubject;
use slicebook_api::{Endpoint, Overview, RequestUrl};
use slicebook_model::text::Text;
use slicebook_render::statement_body;

use super::{Parts, links, of_month, teams};
use crate::app::app;
use crate::asking::{Loaded, Panel, ask};
use crate::parts::{
    ConfirmDialog, Confirmation, Download, EmptyState, Icon, IconShape, Switch, dimension_title,
};
use crate::route::Page;
use crate::share::{Share, ShareOption};

type Shown = Arc<Loaded<Statements>>;

#[component]
pub fn StatementsPage() -> impl IntoView {
    let app = app();
    let overview = expect_context::<Arc<Overview>>();
    if overview.is_snapshot {
        return view! {
            <Parts />
            <EmptyState title="A snapshot has no months">
                <p>
                    "Statements need history: from "<code>"slicebook serve --watch"</code>
                    ", the collector, Prometheus, or files that also hold the pods that have ended."
                </p>
            </EmptyState>
        }
        .into_any();
    }
    let (latest, progress) = ask::<Statements>(Endpoint::Statements, move || app.query());
    let step = RwSignal::new(None);
    let ways = RwSignal::new(Vec::new());
    let is_linking = RwSignal::new(None);
    let content = move |shown: Shown| match shown.query.team {
        Some(_) => one(&shown, ways),
        None => view! {
            {heading(&shown, step, is_linking)}
            {form(&shown.answer, &overview.labels)}
            {teams::table(&shown.answer)}
        }
        .into_any(),
    };
    view! {
        <Parts />
        <Panel progress>{move || latest.get().map(&content)}</Panel>
        <Show when=move || progress.failure.read().is_some()>
            <a href=app.link(Page::Statements, None)>"Go back to the latest month"</a>
        </Show>
        <ConfirmDialog step />
        {move || {
            is_linking
                .get()
                .map(|all| untrack(|| links::dialog(all, move || _ = is_linking.try_set(None))))
        }}
    }
    .into_any()
}

fn state(all: &Statements) -> String {
    format!("{} · {} · In {}", all.head.state, all.head.tz, all.head.currency)
}

fn file_name(all: &Statements, rest: &str) -> String {
    format!(
        "{}gpu-statement-{}{rest}",
        if all.head.synthetic { "synthetic-" } else { "" },
        all.head.month
    )
}

fn heading(
    shown: &Shown,
    step: RwSignal<Option<Confirmation>>,
    is_linking: RwSignal<Option<Statements>>,
) -> AnyView {
    let app = app();
    let all = &shown.answer;
    let head = &shown.answer.head;
    let beside = |month: &Option<Text>, label, shape| {
        let place = month.as_ref().map(|month| {
            app.route.read_untracked().with_view(Page::Statements, Some(of_month(month)))
        });
        view! {
            <button
                aria-label=label
                disabled=place.is_none()
                on:click=move |_| place.clone().into_iter().for_each(|place| app.navigate(place))
            >
                <Icon shape />
            </button>
        }
    };
    let has_unpriced = all.total.charged.unpriced_gpu_hours.value > 0.0;
    let unowned = all
        .teams
        .iter()
        .find(|own| own.team == NONE)
        .map(|own| format!(" {} of that has no owner.", teams::due(own)));
    let unowned = unowned.unwrap_or_default();
    let (label, turn) = match head.closed {
        Some(_) => (
            "Reopen",
            Confirmation {
                title: "Reopen this month?",
                text: format!(
                    "The frozen statements of {} are discarded, and its figures follow the data again. Frozen links keep theirs.",
                    head.title
                ),
                button_label: "Reopen it",
                path: format!("closings/{}", head.month),
                is_deletion: true,
                revision: all.revision.clone(),
            },
        ),
        None => (
            "Close the month",
            Confirmation {
                title: "Close this month?",
                text: format!(
                    "The statements of {} are frozen at {}{}.{unowned} Any later change to them becomes an adjustment in the next open month.",
                    head.title,
                    teams::due(&all.total),
                    if has_unpriced {
                        ", which leaves out some hours that have no price"
                    } else {
                        ""
                    }
                ),
                button_label: "Close it",
                path: format!("closings?{}", all.query),
                is_deletion: false,
                revision: all.revision.clone(),
            },
        ),
    };
    let csv = (
        file_name(all, ".csv"),
        RequestUrl { endpoint: Endpoint::StatementsCsv, address: shown.query.clone() },
    );
    let may_act = app.may_share() && !all.teams.is_empty();
    let has_ended = head.has_ended;
    let is_closed = head.closed.is_some();
    let linked = all.clone();
    view! {
        <div class="heading">
            <div>
                <h1>{head.title.clone()}</h1>
                <p class="muted">{state(all)}</p>
            </div>
            <div class="actions">
                {beside(&all.earlier, "The month before", IconShape::Left)}
                {beside(&all.later, "The month after", IconShape::Right)}
                <Download label="CSV" file=move || csv.clone() />
                {(may_act && has_ended)
                    .then(|| {
                        view! {
                            <button
                                class:primary=!is_closed
                                on:click=move |_| step.set(Some(turn.clone()))
                            >
                                {label}
                            </button>
                        }
                    })}
                {may_act
                    .then(|| {
                        view! {
                            <button
                                class:primary=is_closed
                                on:click=move |_| is_linking.set(Some(linked.clone()))
                            >
                                <Icon shape=IconShape::Link />
                                "Link every team"
                            </button>
                        }
                    })}
            </div>
        </div>
    }
    .into_any()
}

/// What can be chosen until the month is closed.
fn form(all: &Statements, labels: &[Dimension]) -> Option<AnyView> {
    let app = app();
    let head = &all.head;
    let query = StoredValue::new(
        all.query
            .parse::<Address>()
            .ok()
            .filter(|_| head.closed.is_none() && app.sees_whole_fleet())?,
    );
    let change = move |change: &dyn Fn(&mut Address)| {
        app.change_query(|own| {
            *own = query.get_value();
            change(own);
        })
    };
    let dimensions = || {
        Dimension::fixed()
            .filter(|each| *each != Dimension::IdleReason)
            .chain(labels.iter().cloned())
    };
    let select = |label: &'static str,
                  options: Vec<Vec<Dimension>>,
                  chosen: &[Dimension],
                  kept: usize| {
        let all = options
            .contains(&chosen.to_vec())
            .then(Vec::new)
            .unwrap_or(vec![chosen.to_vec()])
            .into_iter()
            .chain(options);
        let option = |each: Vec<Dimension>| {
            let words = |of: fn(&Dimension) -> String| each.iter().map(of).collect::<Vec<_>>();
            view! {
                <option value=words(Dimension::to_string).join(",") prop:selected=each == chosen>
                    {words(dimension_title).join(" and ")}
                </option>
            }
        };
        let choose = move |event| {
            change(&|query| {
                query.costs.group_by.truncate(kept);
                _ = query.set("group_by", &event_target_value(&event));
            })
        };
        view! {
            <label class="field">
                {label}<select on:change=choose>{all.map(option).collect_view()}</select>
            </label>
        }
    };
    let rows = [vec![Dimension::Namespace, Dimension::Workload]]
        .into_iter()
        .chain(dimensions().map(|each| vec![each]));
    let shares_idle = head.share_idle;
    let tz = head.tz.to_string();
    let view = view! {
        <section class="card month-form" aria-label="Form">
            {select(
                "A statement for each",
                dimensions().map(|each| vec![each]).collect(),
                &head.group_by[..1],
                0,
            )}
            {select(
                "With a row for each",
                rows.filter(|each| !each.contains(&head.group_by[0])).collect(),
                &head.group_by[1..],
                1,
            )}
            <label class="field">
                "Time zone"
                <input
                    prop:value=tz
                    spellcheck="false"
                    on:change=move |event| change(
                        &|query| query.costs.tz = Some(event_target_value(&event).trim().into()),
                    )
                />
            </label>
            <Switch
                label="Share idle"
                hint="Charge idle to the teams that held the same GPU model in the same cluster"
                is_on=shares_idle
                on_flip=move || change(&|query| query.costs.share_idle ^= true)
            />
        </section>
    };
    Some(view.into_any())
}

fn one(shown: &Shown, ways: RwSignal<Vec<ShareOption>>) -> AnyView {
    let app = app();
    let all = &shown.answer;
    let own = &shown.answer.total;
    let html = (
        file_name(all, &format!("-{}.html", own.title)),
        RequestUrl { endpoint: Endpoint::StatementHtml, address: shown.query.clone() },
    );
    let query = Address { team: shown.query.team.clone(), ..all.query.parse().unwrap_or_default() };
    let form = Address::from(Query {
        tz: Some(all.head.tz.clone()),
        share_idle: false,
        ..all.query.parse().unwrap_or_default()
    });
    let pods = move |filter| {
        let filter = Filter::all([form.costs.filter.clone(), filter]);
        let query = Address {
            costs: Query { filter, group_by: vec![Dimension::Pod], ..form.costs.clone() },
            ..form.clone()
        };
        all.is_query_whole.then(|| app.link(Page::Report, Some(query)))
    };
    let share = move || {
        let live = |title, query: Address| ShareOption {
            title,
            subject: LinkSubject::Statement(query.to_string()),
            is_live: true,
        };
        let others = [
            live("Live, for this month", query.clone()),
            live("Live, always last month", query.over(RangePreset::LastMonth)),
        ];
        ways.set(
            [ShareOption::frozen(others[0].subject.clone())].into_iter().chain(others).collect(),
        );
    };
    view! {
        <div class="heading">
            <div>
                <h1>{format!("{}: {}", own.title, all.head.title)}</h1>
                <p class="muted">{state(all)}</p>
            </div>
            <div class="actions">
                <a
                    class="button"
                    href=app
                        .link(
                            Page::Statements,
                            Some(Address {
                                team: None,
                                ..shown.query.clone()
                            }),
                        )
                >
                    <Icon shape=IconShape::Left />
                    "All teams"
                </a>
                <Download label="HTML" file=move || html.clone() />
                <button class="wide-only" on:click=|_| _ = window().print()>
                    <Icon shape=IconShape::Print />
                    "Print"
                </button>
                <Share ways on_click=share />
            </div>
        </div>
        // The engine escapes all that it writes.
        <div class="answer" inner_html=statement_body(&all.head, own, pods)></div>
    }
    .into_any()
}
