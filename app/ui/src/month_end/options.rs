//! The form that chooses how an open month is charged: its grouping, time zone and idle sharing.

use leptos::prelude::*;
use slicebook_accounting::display::dimension_title;
use slicebook_accounting::report::Dimension;
use slicebook_accounting::statement::Statements;
use slicebook_render::Address;

use crate::app::{App, app};
use crate::parts::Switch;

/// Navigates to changed copies of the statements' query.
#[derive(Clone, Copy)]
struct QueryEditor {
    app: App,
    query: StoredValue<Address>,
}

impl QueryEditor {
    fn change(self, change: &dyn Fn(&mut Address)) {
        self.app.change_query(|query| {
            *query = self.query.get_value();
            change(query);
        });
    }
}

/// Nothing for a closed month, or for a viewer of a part of the fleet.
pub fn form(statements: &Statements, labels: &[Dimension]) -> Option<AnyView> {
    let app = app();
    let head = &statements.head;
    if head.closed.is_some() || !app.sees_whole_fleet() {
        return None;
    }
    let editor = QueryEditor { app, query: StoredValue::new(statements.query.parse().ok()?) };

    let team_choices: Vec<Vec<Dimension>> = Dimension::fixed()
        .filter(|dimension| *dimension != Dimension::IdleReason)
        .chain(labels.iter().cloned())
        .map(|dimension| vec![dimension])
        .collect();
    let mut row_choices = team_choices.clone();
    row_choices.insert(0, vec![Dimension::Namespace, Dimension::Workload]);
    row_choices.retain(|choice| !choice.contains(&head.group_by[0]));
    let (team_grouping, row_grouping) = head.group_by.split_at(1);

    let zone = head.tz.to_string();
    let shares_idle = head.share_idle;
    let set_zone = move |event| {
        editor.change(&|query| query.costs.tz = Some(event_target_value(&event).trim().into()));
    };
    let form = view! {
        <section class="card month-form" aria-label="Form">
            {grouping_select(editor, "A statement for each", team_choices, team_grouping, 0)}
            {grouping_select(editor, "With a row for each", row_choices, row_grouping, 1)}
            <label class="field">
                "Time zone"<input prop:value=zone spellcheck="false" on:change=set_zone />
            </label>
            <Switch
                label="Share idle"
                hint="Charge idle to the teams that were allocated the same GPU model in the same \
                      cluster"
                is_on=shares_idle
                on_flip=move || editor.change(&|query| query.costs.share_idle = !shares_idle)
            />
        </section>
    };
    Some(form.into_any())
}

/// Choosing replaces the query's grouping from `first_index` on.
fn grouping_select(
    editor: QueryEditor,
    label: &'static str,
    mut choices: Vec<Vec<Dimension>>,
    chosen: &[Dimension],
    first_index: usize,
) -> impl IntoView + use<> {
    // A URL can name a grouping that is not offered.
    if !choices.iter().any(|choice| choice == chosen) {
        choices.insert(0, chosen.to_vec());
    }
    let options = choices.iter().map(|choice| {
        let value = join(choice, Dimension::to_string, ",");
        let title = join(choice, dimension_title, " and ");
        view! { <option value=value prop:selected=choice == chosen>{title}</option> }
    });
    let choose = move |event| {
        editor.change(&|query| {
            query.costs.group_by.truncate(first_index);
            _ = query.set("group_by", &event_target_value(&event));
        });
    };
    view! {
        <label class="field">
            {label}<select on:change=choose>{options.collect_view()}</select>
        </label>
    }
}

fn join(dimensions: &[Dimension], name_of: fn(&Dimension) -> String, separator: &str) -> String {
    dimensions.iter().map(name_of).collect::<Vec<_>>().join(separator)
}
