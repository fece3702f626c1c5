//! What `CREATE ALERT` says.

use std::ops::Range;
use std::sync::Arc;

use bifrons_sql::{AlertDeclaration, Select, Watched};

use super::Pipeline;
use super::connection::Connection;
use super::script::Script;
use crate::alerts::{ALL, Rule};
use crate::error::Result;

#[derive(Clone)]
pub(super) struct DeclaredAlert {
    pub name: String,
    pub span: Range<usize>,
    pub rule: Rule,
    pub select: Select,
    /// The view whose query that is, unless it is the alert's own.
    pub view: Option<String>,
}

impl Pipeline {
    pub(super) fn declare_alert(&mut self, declaration: AlertDeclaration) -> Result<()> {
        let AlertDeclaration { name, span, options, watched } = declaration;
        let rule = rule(&name, &span, options, &self.script)?;
        let (select, view) = match watched {
            Watched::Query(select) => (*select, None),
            Watched::View(view, place) => {
                let view = self.running_view(&view, &place, "an alert is on")?;
                (view.select.clone(), Some(view.name.clone()))
            }
        };
        self.alerts.push(DeclaredAlert { name, span, rule, select, view });
        Ok(())
    }

    /// Whether this is the name of one of its alerts, or of them all. A backtest sends nothing to the sinks of one.
    pub fn is_alert(&self, name: &str) -> bool {
        name == ALL || self.alerts.iter().any(|alert| alert.name == name)
    }

    /// The rule of its last alert, if [`Self::query_text`] is the condition of that.
    pub fn episodes(&self) -> Option<&Rule> {
        self.final_alert().map(|alert| &alert.rule)
    }

    pub(super) fn final_alert(&self) -> Option<&DeclaredAlert> {
        let is_final =
            |alert: &&DeclaredAlert| self.views.iter().all(|view| view.span.start < alert.span.start);
        self.alerts.last().filter(is_final).filter(|_| self.query.is_none())
    }
}

fn rule(
    name: &str,
    span: &Range<usize>,
    options: Vec<bifrons_sql::Setting>,
    script: &Arc<Script>,
) -> Result<Rule> {
    let (options, mut rule) =
        (Connection::new(name, name, span.clone(), "", options, script), Rule::default());
    options.check_options(&Rule::KEYS)?;
    for key in options.keys() {
        let value = options.option(key)?.unwrap_or_default();
        rule.set(key, &value).map_err(|error| options.error(key, error.to_string()))?;
    }
    Ok(rule)
}
