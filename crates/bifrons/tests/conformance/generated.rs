//! Generated queries over generated streams must give the oracle's rows at every instant, whatever the plan.

use std::env;

use anyhow::{Context, Result, anyhow};
use bifrons::cluster::Grain;
use bifrons_oracle::compare;
use bifrons_oracle::generate::Case;
use libtest_mimic::Trial;

use crate::{engine, trial};

const CASES: u64 = 400;
/// Each case also runs under one of these.
const PLANS: [&str; 3] = ["kept", "kept+steps", "rebuilt"];

pub fn trials() -> Result<Vec<Trial>> {
    let setting = |name, default| match env::var(name) {
        Ok(text) => text.parse().with_context(|| format!("{name} must be a whole number")),
        Err(_) => Ok(default),
    };
    let seeds = (setting("BIFRONS_SEED", 0)?..).take(setting("BIFRONS_CASES", CASES)? as usize);
    Ok(seeds.map(|seed| trial(format!("generated::{seed}"), move || run(seed))).collect())
}

fn run(seed: u64) -> Result<()> {
    let case = Case::new(seed);
    let plan = PLANS[seed as usize % PLANS.len()];
    let grain = Grain { events: Some(6.0), repeats: [0.0, 4.0][seed as usize % 2] };
    let check = || {
        let (Case { query, data, options, order, .. }, expected) = (&case, case.expected()?);
        compare(&expected, &engine::evaluate(query, data, *options)?, *order)?;
        let planned = engine::evaluate_by(plan, query, data, *options)?;
        planned.iter().try_for_each(|rows| compare(&expected, rows, *order)).context(plan)?;
        compare(&expected, &engine::evaluate_divided(query, data, *options, grain)?, *order)
            .context("divided")
    };
    check().map_err(|error| anyhow!("BIFRONS_SEED={seed} BIFRONS_CASES=1\n{error:#}\n{case}"))
}
