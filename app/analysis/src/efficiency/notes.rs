//! The note that explains missing measurements, and how to get them.

use super::heatmap::Heatmap;
use super::sums::EfficiencyRow;

/// Names the largest gap in the measurements, with its remedy.
pub fn missing_metrics_note(total: &EfficiencyRow, heatmap: &Heatmap) -> Option<String> {
    if total.gpu_hours == 0.0 {
        return None;
    }
    let memory_coverage = total.memory.coverage;
    let utilization_coverage = total.kernel.coverage;
    let profiling_coverage = total.tensor.coverage.min(total.bandwidth.coverage);
    let nothing_is_attributed = memory_coverage.max(utilization_coverage) == 0.0;
    let missing = format!("{:.0}%", (1.0 - utilization_coverage) * 100.0);

    let note = if nothing_is_attributed && heatmap.has_devices() {
        "Devices were sampled, but it is not known which pods they were allocated to. \
         Give the node collector the kubelet's socket, or turn on dcgm-exporter's pod labels."
            .into()
    } else if nothing_is_attributed {
        "Nothing was measured in this period, so utilization is unknown, which is not waste. \
         Run the node collector, backfill from Prometheus, or import usage as CSV."
            .into()
    } else if memory_coverage - utilization_coverage > (1.0 - memory_coverage).max(0.01) {
        format!(
            "Utilization is unknown for {missing} of the allocated GPU-hours, which are \
             not counted as waste. Under MIG, GPUs before Hopper report it only through \
             dcgm-exporter."
        )
    } else if utilization_coverage < 0.99 {
        format!(
            "Nothing was measured for {missing} of the allocated GPU-hours, which are \
             not counted as waste. Choose later dates, or see which nodes lack a collector."
        )
    } else if utilization_coverage - profiling_coverage > 0.01 {
        "Some GPUs report only that a kernel ran. On GPUs before Hopper, tensor and bandwidth \
         activity need dcgm-exporter's profiling fields."
            .into()
    } else {
        return None;
    };
    Some(note)
}
