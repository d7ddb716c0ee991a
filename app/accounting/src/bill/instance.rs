//! The one name under which a bill and Kubernetes both know an instance.

use slicebook_model::text::Text;

const AZURE_COMPUTE: &str = "/providers/microsoft.compute/virtualmachine";

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Google's bills number their instances, and give the name apart.
pub fn of_resource(id: &str, name: &str) -> Option<Text> {
    let id = id.to_lowercase();
    let key = match id.as_str() {
        path if path.contains(AZURE_COMPUTE) => path.into(),
        path if path.contains("compute.googleapis.com/") && path.contains("/instances/") => {
            let zone = path.split('/').skip_while(|&part| part != "zones").nth(1)?;
            format!(
                "{zone}/{}",
                last_part(if name.is_empty() { path } else { name }).to_lowercase()
            )
        }
        path if path.starts_with("arn:") => path.split_once(":instance/")?.1.into(),
        plain if !plain.is_empty() && !plain.contains('/') => plain.into(),
        _ => return None,
    };
    Some(key.into())
}

/// The names under which a node may be billed, the closest first. Azure bills a scale set as one.
pub fn of_provider_id(id: &str) -> Vec<Text> {
    let id = id.to_lowercase();
    match id.split_once("://") {
        Some(("azure", path)) => {
            let scale_set = path.rsplit_once("/virtualmachines/").map(|(set, _)| set);
            [path].into_iter().chain(scale_set).map(Into::into).collect()
        }
        Some(("gce", path)) => {
            path.split_once('/').map(|(_project, rest)| rest.into()).into_iter().collect()
        }
        _ => vec![last_part(&id).into()],
    }
}
