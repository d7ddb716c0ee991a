//! Gives an instance the same name from its id in a bill and from its node's provider id.

use slicebook_model::text::Text;

const AZURE_VIRTUAL_MACHINES: &str = "/providers/microsoft.compute/virtualmachine";

fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// From a line's resource id and resource name. `None` if the resource cannot be an instance.
pub(super) fn name_in_bill(id: &str, name: &str) -> Option<Text> {
    let id = id.to_lowercase();
    if id.contains(AZURE_VIRTUAL_MACHINES) {
        return Some(id.into());
    }
    // Google's bills number their instances, and have the name in another column.
    if id.contains("compute.googleapis.com/") && id.contains("/instances/") {
        let zone = id.split('/').skip_while(|&segment| segment != "zones").nth(1)?;
        let name = last_segment(if name.is_empty() { &id } else { name }).to_lowercase();
        return Some(format!("{zone}/{name}").into());
    }
    if id.starts_with("arn:") {
        let (_, instance) = id.split_once(":instance/")?;
        return Some(instance.into());
    }
    if id.is_empty() || id.contains('/') {
        return None;
    }
    Some(id.into())
}

/// The names under which a node may be billed, the most specific first.
pub(super) fn names_of_node(provider_id: &str) -> Vec<Text> {
    let id = provider_id.to_lowercase();
    match id.split_once("://") {
        // Azure bills a scale set as one resource.
        Some(("azure", path)) => match path.rsplit_once("/virtualmachines/") {
            Some((scale_set, _)) => vec![path.into(), scale_set.into()],
            None => vec![path.into()],
        },
        Some(("gce", path)) => match path.split_once('/') {
            Some((_project, zone_and_name)) => vec![zone_and_name.into()],
            None => Vec::new(),
        },
        _ => vec![last_segment(&id).into()],
    }
}
