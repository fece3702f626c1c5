use anyhow::{Result, bail};
use bifrons_load::osp::Job;

pub fn of(_: Job, _: bool, _: &str, _: &[(String, String)]) -> Result<String> {
    bail!("the pipelines are not in this build")
}
