//! Reads the chip and the vNPU template from the name of an Ascend resource.

use super::labels;

/// A name such as `huawei.com/Ascend310P-4c.3cpu`.
pub(super) struct AscendName<'a> {
    pub chip: &'a str,
    pub template: Option<VnpuTemplate<'a>>,
}

/// A size of virtual NPU, such as `4c.3cpu`.
pub(super) struct VnpuTemplate<'a> {
    pub name: &'a str,
    pub ai_cores: u64,
}

impl AscendName<'_> {
    pub fn parse(resource: &str) -> Option<AscendName<'_>> {
        let name =
            resource.strip_prefix("huawei.com/").filter(|name| name.starts_with("Ascend"))?;
        // Prometheus has `_` for all punctuation.
        let Some((chip, suffix)) = name.split_once(['-', '_']) else {
            return Some(AscendName { chip: name, template: None });
        };
        if let Some(ai_cores) =
            suffix.split_once('c').and_then(|(cores, _)| labels::positive(cores))
        {
            return Some(AscendName {
                chip,
                template: Some(VnpuTemplate { name: suffix, ai_cores }),
            });
        }
        // `Ascend910B4-1` is a chip, and `Ascend310P-VPro` a kind of board.
        let is_chip_revision = suffix.starts_with(|first: char| first.is_ascii_digit());
        Some(AscendName { chip: if is_chip_revision { name } else { chip }, template: None })
    }
}
