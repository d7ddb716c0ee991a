//! `slicebook-collector probe`: what this host can see, and what it lacks.

use std::fmt::Write;

use anyhow::{Result, ensure};
use slicebook_collector::clock::SyncedClock;
use slicebook_collector::cluster::KubernetesApi;
use slicebook_collector::node::{NodeReader, NodeReading, NodeSourceOptions};
use slicebook_collector::outbox::{IngestResponse, ServerOptions};
use slicebook_model::text::{Text, counted, printable};
use slicebook_model::usage::{CollectorError, DeviceId, GpuMetric, NodeSnapshot, ProcessOwner};

#[derive(Default)]
struct Findings {
    seen: Vec<String>,
    lacking: Vec<CollectorError>,
}

impl Findings {
    fn lacks(&mut self, part: &str, cause: impl Into<String>, remedy: &str) {
        self.lacking.push(CollectorError {
            part: part.into(),
            cause: cause.into(),
            remedy: remedy.into(),
        });
    }
}

pub async fn run(
    sources: &NodeSourceOptions,
    destination: &ServerOptions,
    context: Option<String>,
) -> Result<()> {
    let NodeReading { moment, has_nvml, has_kubelet, has_exporter } =
        NodeReader::new(sources).read().await;
    let mut findings = Findings { lacking: moment.errors.clone(), ..Findings::default() };
    findings.seen.extend(has_nvml.then(|| format!("NVML: {}", counted(moment.gpus.len(), "card"))));
    findings.seen.extend(
        has_kubelet.then(|| {
            format!("The kubelet: {}", counted(moment.allocations.len(), "granted device"))
        }),
    );
    findings.seen.extend(has_exporter.then(|| "dcgm-exporter".into()));
    if !has_kubelet && !sources.kubelet_socket.parent().is_some_and(|folder| folder.exists()) {
        let cause = format!("there is no {}.", sources.kubelet_socket.display());
        findings.lacks(
            "The kubelet",
            cause,
            "On a Kubernetes node, mount that folder. Elsewhere cards are reported without pods.",
        );
    }
    let has_cluster = try_cluster(context, &mut findings).await;
    try_server(destination, &mut findings);

    let mut text = devices(&moment);
    findings.seen.iter().try_for_each(|line| writeln!(text, "ok       {line}"))?;
    for CollectorError { part, cause, remedy } in &findings.lacking {
        writeln!(text, "lacking  {part}: {cause}")?;
        if !remedy.is_empty() {
            writeln!(text, "         {remedy}")?;
        }
    }
    // A process chooses its own name, which must not steer the terminal.
    print!("{}", printable(&text));
    ensure!(
        has_cluster || !moment.gpus.is_empty(),
        "there is neither a GPU nor a cluster to collect from"
    );
    Ok(())
}

async fn try_cluster(context: Option<String>, findings: &mut Findings) -> bool {
    let Ok(api) = KubernetesApi::connect(context).await.map_err(|error| {
        findings.lacks(
            "The Kubernetes API",
            format!("{error:#}."),
            "Only `slicebook-collector cluster` needs it.",
        );
    }) else {
        return false;
    };
    let Ok(troubles) =
        api.check_permissions().await.map_err(|trouble| findings.lacking.push(trouble))
    else {
        return false;
    };
    let clock = SyncedClock::default();
    _ = api.sync_clock(&clock).await;
    findings.seen.push(format!("The Kubernetes API at {}", api.url));
    findings.lacking.extend(troubles.into_iter().chain(clock.skew_error("the API server's")));
    true
}

fn try_server(destination: &ServerOptions, findings: &mut Findings) {
    match destination.client().map(|courier| courier.check_token()) {
        Ok((IngestResponse::Accepted(receipt), headers)) => {
            let clock = SyncedClock::default();
            clock.sync_from_headers(&headers);
            findings.seen.push(format!(
                "The Slicebook server takes this token for the cluster {}",
                receipt.cluster
            ));
            findings.lacking.extend(clock.skew_error("the Slicebook server's"));
        }
        Ok((IngestResponse::Failed(cause) | IngestResponse::Refused(cause), _)) => {
            findings.lacks("The Slicebook server", cause, "")
        }
        Err(error) => findings.lacks("The Slicebook server", format!("{error:#}."), ""),
    }
}

fn devices(moment: &NodeSnapshot) -> String {
    let mut lines = Vec::new();
    for (index, card) in moment.gpus.iter().enumerate() {
        let id = |instance| DeviceId { card: card.uuid.clone(), instance };
        lines.push(format!(
            "Card {index}: {} ({})",
            card.product.as_deref().unwrap_or("unknown model"),
            card.uuid
        ));
        lines.extend(
            device(moment, &id(None), card.memory_mib, card.has_mig_on)
                .iter()
                .map(|line| format!("  {line}")),
        );
        for instance in &card.instances {
            let place = instance
                .placement
                .map(|place| format!(", from memory slice {}", place.start))
                .unwrap_or_default();
            lines.push(format!(
                "  Instance {}: {}{place}",
                instance.id,
                instance.profile.as_deref().unwrap_or("no compute instance")
            ));
            lines.extend(
                device(moment, &id(Some(instance.id)), instance.memory_mib, false)
                    .iter()
                    .map(|line| format!("    {line}")),
            );
        }
    }
    lines
        .iter()
        .map(|line| format!("{line}\n"))
        .chain((!lines.is_empty()).then(|| "\n".into()))
        .collect()
}

fn device(
    moment: &NodeSnapshot,
    id: &DeviceId,
    memory_mib: Option<u32>,
    is_cut: bool,
) -> Vec<String> {
    let reading = moment.readings.get(id).copied().unwrap_or_default();
    let known = |value: Option<u32>| value.map_or("unknown".into(), |value| value.to_string());
    let activity = [
        (GpuMetric::Utilization, "kernel"),
        (GpuMetric::Sm, "SM"),
        (GpuMetric::Tensor, "tensor"),
        (GpuMetric::Bandwidth, "bandwidth"),
    ]
    .map(|(gauge, name)| {
        reading[gauge].map_or(format!("{name} unknown"), |permille| {
            format!("{name} {}%", f64::from(permille) / 10.0)
        })
    });
    let memory =
        format!("memory {} of {} MiB", known(reading[GpuMetric::MemoryUsed]), known(memory_mib));
    let own = [memory].into_iter().chain(activity).filter(|_| !is_cut);
    let figures: Vec<String> =
        own.chain(reading[GpuMetric::Power].map(|watts| format!("{watts} W"))).collect();
    let holders = moment.allocations.iter().filter(|holder| holder.device.as_ref() == Some(id));
    let processes = moment.processes.iter().filter(|(process, _)| process.device == *id).map(
        |(process, used)| {
            let owner = match &process.owner {
                ProcessOwner::Pod { uid, .. } => format!("in pod {uid}"),
                ProcessOwner::Host => "on the host".into(),
                ProcessOwner::Unknown => "of unknown owner".into(),
            };
            format!(
                "process {} ({}) {owner}, {} MiB",
                process.pid,
                process.name.as_ref().map_or("no name", Text::as_str),
                known(used[GpuMetric::MemoryUsed])
            )
        },
    );
    let lines = [figures.join(", ")].into_iter().filter(|line| !line.is_empty());
    lines
        .chain(holders.map(|holder| format!("held by {}/{}", holder.namespace, holder.pod)))
        .chain(processes)
        .collect()
}
