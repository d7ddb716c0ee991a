//! The workloads and the node types.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{MILLION, PlanEdit, PlanNodeType, PlanWorkload, SmallerProfileOption};

use super::form::{Subject, form};
use super::planner::planner;
use crate::asking::Panel;
use crate::parts::{Dialog, FileButton, Icon, IconShape, NumberBox, Table};

const ROWS_PER_PAGE: usize = 25;

pub fn type_title(kind: &PlanNodeType) -> String {
    kind.cluster
        .as_ref()
        .map_or(kind.name.to_string(), |cluster| format!("{} ({cluster})", kind.name))
}

/// The buttons that turn pages, and the items on the present one.
pub fn pager(
    found: Memo<Vec<usize>>,
    page: RwSignal<usize>,
    size: usize,
    noun: &'static str,
) -> (AnyView, Memo<Vec<usize>>) {
    let last = move || found.read().len().saturating_sub(1) / size;
    let present = move || page.get().min(last());
    let shown = Memo::new(move |_| {
        found.read().iter().copied().skip(present() * size).take(size).collect::<Vec<_>>()
    });
    let count = move || {
        let first = present() * size;
        let all = counted(found.read().len(), noun);
        if last() == 0 {
            all
        } else {
            format!("{}–{} of {all}", first + 1, first + shown.read().len())
        }
    };
    let turn = move |label: &'static str, shape, by: isize| {
        let target = move || present().checked_add_signed(by).filter(|&target| target <= last());
        view! {
            <button
                aria-label=label
                hidden=move || last() == 0
                aria-disabled=move || target().is_none().to_string()
                on:click=move |_| _ = target().map(|target| page.set(target))
            >
                <Icon shape />
            </button>
        }
    };
    let view = view! {
        <div class="actions">
            <span class="muted">{count}</span>
            {turn("Previous page", IconShape::Left, -1)}
            {turn("Next page", IconShape::Right, 1)}
        </div>
    };
    (view.into_any(), shown)
}

/// A figure to one decimal, or a dash for none.
fn brief(steps: u64, per_unit: u64) -> String {
    if steps == 0 {
        "–".into()
    } else {
        ((steps as f64 / per_unit as f64 * 10.0).round() / 10.0).to_string()
    }
}

fn frame(
    title: &'static str,
    new: Subject,
    editing: RwSignal<Option<Subject>>,
    tools: AnyView,
    table: AnyView,
    remark: &'static str,
) -> AnyView {
    let planner = planner();
    view! {
        <section class="card listing" aria-label=title>
            <header>
                {tools} <div class="actions">
                    <FileButton
                        label="Add from CSV"
                        multiple=true
                        on_files=move |files| planner.open_files(files)
                    />
                    <button on:click=move |_| editing.set(Some(new))>
                        <Icon shape=IconShape::Plus />
                        {title}
                    </button>
                </div>
            </header>
            {table}
            <footer class="muted">{remark}</footer>
        </section>
        {move || editing.get().map(|subject| untrack(|| form(subject, editing)))}
    }
    .into_any()
}

pub fn workloads() -> AnyView {
    let planner = planner();
    let editing = RwSignal::new(None);
    let shrinking = RwSignal::new(None);
    let search = RwSignal::new(String::new());
    let found = Memo::new(move |_| {
        let workloads = planner.scenario().workloads.clone();
        let words = search.read().trim().to_lowercase();
        let matches = |own: &PlanWorkload| {
            [Some(&own.name), own.team.as_ref()]
                .into_iter()
                .flatten()
                .any(|text| text.to_lowercase().contains(&words))
        };
        (0..workloads.len())
            .filter(|&place| !workloads[place].is_removed && matches(&workloads[place]))
            .collect::<Vec<_>>()
    });
    let (pager, shown) = pager(found, RwSignal::new(0), ROWS_PER_PAGE, "workload");
    let row = move |place: usize, own: &PlanWorkload| {
        let home = [
            own.team.as_deref(),
            own.model.map(|geometry| geometry.model.name),
            own.cluster.as_deref(),
            own.avoids_mig.then_some("kept off MIG"),
        ];
        let demand = own.rate.map_or(thousands(own.replicas.into()), |rate| {
            format!("rate {}", brief(rate, MILLION))
        });
        let compute = match (own.whole_gpus, own.compute) {
            (0, 0) => "–".into(),
            (0, part) => brief(part * 100, MILLION) + "%",
            (cards, _) => counted(cards as usize, "card"),
        };
        let figures = [
            demand,
            own.allocation.as_deref().unwrap_or("–").into(),
            brief(own.gpu_mib, 1024),
            compute,
            brief(own.cpu_milli, 1000),
            brief(own.ram_mib, 1024),
        ];
        view! {
            <tr>
                <th scope="row">
                    {own.name.to_string()}" "
                    <span
                        class="tag"
                        hidden=!own.is_unmeasured
                        title="It is taken to need what it holds today"
                    >
                        "not measured"
                    </span>
                    <small>{home.into_iter().flatten().collect::<Vec<_>>().join(" · ")}</small>
                    <small class="evidence">{own.evidence.clone()}</small>
                </th>
                {figures.map(|figure| view! { <td class="number">{figure}</td> })}
                <td class="number">
                    <button
                        hidden={own.rate.is_some() || own.whole_gpus > 1 || own.replicas == 0
                            || own.model.is_some_and(|model| model.profiles.is_empty())}
                        aria-label=format!("If smaller: {}", own.name)
                        on:click=move |_| shrinking.set(Some(place))
                    >
                        "If smaller"
                    </button>
                    " "
                    <button
                        aria-label=format!("Edit: {}", own.name)
                        on:click=move |_| editing.set(Some(Subject::Workload(Some(place))))
                    >
                        "Edit"
                    </button>
                </td>
            </tr>
        }
    };
    let rows = move || {
        let scenario = planner.scenario();
        shown
            .get()
            .into_iter()
            .filter_map(|place| Some(row(place, scenario.workloads.get(place)?)))
            .collect_view()
    };
    let tools = view! {
        <div class="actions">
            <input
                type="search"
                class="find"
                aria-label="Find workloads"
                placeholder="Find a workload or team"
                bind:value=search
            />
            {pager}
        </div>
    };
    let table = view! {
        <Table
            label="Workloads"
            first="Workload"
            figures=&["Replicas", "Holds today", "GPU GiB", "Compute", "CPUs", "RAM GiB"]
        >
            {rows}
        </Table>
        {move || shrinking.get().map(|place| untrack(|| smaller(place, shrinking)))}
    };
    let remark = "Speed on a slice can be far from its share of the card, so benchmark a workload before you shrink it.";
    frame(
        "Add a workload",
        Subject::Workload(None),
        editing,
        tools.into_any(),
        table.into_any(),
        remark,
    )
}

fn smaller(place: usize, shrinking: RwSignal<Option<usize>>) -> AnyView {
    let planner = planner();
    let (latest, progress) =
        planner.follow::<Vec<SmallerProfileOption>>(ScenarioQuestion::Smaller(place));
    let row = move |option: SmallerProfileOption| {
        let assume = move |_| {
            shrinking.set(None);
            planner.edit(PlanEdit::SetWorkload(Some(place), option.cells.clone()));
        };
        view! {
            <tr>
                <th scope="row">{option.profile.clone()}</th>
                <td class="number">{option.gpus_freed}</td>
                <td class="number cost">{option.change.replace('–', "no whole node")}</td>
                <td class="number">
                    <button aria-label=format!("Assume {}", option.profile) on:click=assume>
                        "Assume it"
                    </button>
                </td>
            </tr>
        }
    };
    let table = move || match latest.get()? {
        options if options.is_empty() => {
            Some(view! { <p>"Its GPU has no smaller MIG profile."</p> }.into_any())
        }
        options => Some(
            view! {
                <Table label="Smaller profiles" first="Profile" figures=&["GPUs freed", "A month"]>
                    {options.into_iter().map(row).collect_view()}
                </Table>
            }
            .into_any(),
        ),
    };
    let name = planner.now().workloads[place].name.to_string();
    view! {
        <Dialog title="If it fitted a smaller profile" on_close=move || shrinking.set(None)>
            <p class="muted">
                {format!(
                    "How the cheapest mixed fleet would change, in whole nodes, if {name} needed less.",
                )}
            </p>
            <Panel progress>{table}</Panel>
        </Dialog>
    }
    .into_any()
}

pub fn types() -> AnyView {
    let planner = planner();
    let editing = RwSignal::new(None);
    let rows = move || {
        let scenario = planner.scenario();
        let [today, planned] = [&scenario.today, &scenario.plan]
            .map(|fleet| fleet.node_counts(scenario.plan.types.len()));
        let row = |(kind, own): (usize, &PlanNodeType)| {
            let title = type_title(own);
            let cells = own.cells();
            let cell = |column: &str, otherwise: &str| {
                cells.get(column).map_or(otherwise, String::as_str).to_owned()
            };
            let figures = [
                brief(own.cpu_milli.unwrap_or(0), 1000),
                brief(own.ram_mib.unwrap_or(0), 1024),
                cell("node_hourly", "unpriced"),
                cell("max_nodes", "–"),
                today[kind].to_string(),
            ];
            let set_count = move |typed: String| {
                let count =
                    typed.parse().map_err(|_| "write a whole number of nodes, from 0 up.")?;
                planner.try_edit(PlanEdit::SetNodeCount { type_index: kind, count })
            };
            view! {
                <tr>
                    <th scope="row">
                        {title.clone()}
                        <small>
                            {format!(
                                "{} × {} · {} · {}",
                                own.gpus,
                                own.geometry.model.name,
                                own.capacity_type.name(),
                                own.billing.name(),
                            )}
                        </small>
                    </th>
                    {figures.map(|figure| view! { <td class="number">{figure}</td> })}
                    <td class="number">
                        <NumberBox
                            label=format!("Nodes of {title}")
                            value=planned[kind].to_string()
                            on_change=set_count
                        />
                    </td>
                    <td class="number">
                        <button
                            aria-label=format!("Edit: {title}")
                            on:click=move |_| editing.set(Some(Subject::Type(Some(kind))))
                        >
                            "Edit"
                        </button>
                    </td>
                </tr>
            }
        };
        scenario.plan.types.iter().enumerate().map(row).collect_view()
    };
    let tools =
        view! { <h2>{move || format!("Node types, in {}", planner.scenario().currency)}</h2> };
    let table = view! {
        <Table
            label="Node types"
            first="Type"
            figures=&["CPUs", "RAM GiB", "Node-hour", "Most", "Today", "Planned"]
        >
            {rows}
        </Table>
    };
    let remark = "CPU and RAM are what DaemonSets leave. The solver takes no further nodes of a type without a price.";
    frame(
        "Add a node type",
        Subject::Type(None),
        editing,
        tools.into_any(),
        table.into_any(),
        remark,
    )
}
