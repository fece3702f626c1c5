//! The rules of Janus's two kinds of baseline: one defined by a query, and one made from a window's block.

use std::mem::take;

use spargebra::algebra::GraphPattern;
use spargebra::term::{TermPattern, Variable};

use crate::clauses::{Clauses, DEFINE_SHAPE};
use crate::query::{Extent, Mode};
use crate::rewrite::{Outline, Scope, Template};
use crate::token::{Kind, Token};
use crate::walk::children;
use bifrons_diagnostic::Result;

/// The variables that Janus takes for the anchor, best first.
const ANCHORS: [&str; 4] = ["sensor", "subject", "entity", "s"];

/// Refuses a baseline over a window that is unknown or live.
pub(crate) fn check_window(clauses: &Clauses, name: &Token) -> Result<()> {
    if let Extent::Live { .. } = clauses.windows[clauses.window(name)?].extent {
        return Err(name
            .error(format!("a baseline needs a window on the past, and {} is live", clauses.quote(name)))
            .with_help("use a window with OFFSET, or with START and END"));
    }
    Ok(())
}

/// Checks each `USING BASELINE`, and returns the one that names a window.
pub(crate) fn window_usage<'a>(clauses: &'a Clauses) -> Result<Option<(&'a Token, Mode)>> {
    let mut found = None;
    for usage in &clauses.usages {
        let name = &usage.name;
        match (usage.mode, clauses.definition(name)) {
            (None, Some(_)) => {}
            (Some(_), Some(_)) => {
                return Err(name
                    .error("a defined baseline has no mode")
                    .with_help("remove LAST or AGGREGATE"));
            }
            (None, None) => {
                let help = match clauses.window(name) {
                    Ok(_) => "it is a window; add LAST or AGGREGATE".to_owned(),
                    Err(_) => format!("add {DEFINE_SHAPE}"),
                };
                return Err(name
                    .error(format!("the baseline {} is not defined", clauses.quote(name)))
                    .with_help(help));
            }
            (Some(mode), None) => {
                check_window(clauses, name)?;
                if found.replace((name, mode)).is_some() {
                    return Err(name
                        .error("only one USING BASELINE can have LAST or AGGREGATE")
                        .with_help("use a subquery or DEFINE BASELINE for the others"));
                }
            }
        }
    }
    Ok(found)
}

/// Checks templates against the variables that each definition selects.
pub(crate) fn check_templates(clauses: &Clauses, templates: &[Template], selected: &[Scope]) -> Result<()> {
    for Template { definition, name, variables } in templates {
        let Some(selected) = selected.get(*definition) else {
            return Err(name.error("a baseline can use only those defined before it"));
        };
        let names = selected.0.iter().map(|variable| variable.text.as_str()).collect::<Vec<_>>().join(" ");
        let help = format!("the definition of {} selects {names}", clauses.quote(name));
        if variables.0.is_empty() {
            return Err(name.error("this template has no variable").with_help(help));
        }
        if let Some(variable) = variables.0.iter().find(|variable| !selected.has(variable)) {
            return Err(variable
                .error(format!("the baseline does not select {}", variable.text))
                .with_help(help));
        }
    }
    let has_template = |index| templates.iter().any(|template| template.definition == index);
    for name in clauses.usages.iter().map(|usage| &usage.name) {
        if clauses.definition(name).is_some_and(|index| !has_template(index)) {
            return Err(name
                .error(format!("the baseline {} has no template", clauses.quote(name)))
                .with_help(format!(
                    "match it in the WHERE clause: GRAPH {} {{ ?sensor ex:mean ?mean }}",
                    &clauses.text[name.span.clone()]
                )));
        }
    }
    Ok(())
}

/// Takes the blocks of `window` out of the top of a query's `WHERE` clause, and returns them as a query.
pub(crate) fn lift_blocks(clauses: &Clauses, query: &mut [Token], window: &Token) -> Result<Vec<Token>> {
    let token = |kind, text: &str, children| Token {
        kind,
        text: text.to_owned(),
        span: window.span.clone(),
        children,
    };
    let mut blocks = Vec::new();
    let body_index = Outline::of(query).head.len();
    if let Some(body) = query.get_mut(body_index) {
        let mut rest = take(&mut body.children).into_iter();
        while let Some(next) = rest.next() {
            if next.is("WINDOW") && rest.as_slice().first().is_some_and(|name| name.text == window.text) {
                blocks.extend([next].into_iter().chain(rest.by_ref().take(2)));
                body.children.push(token(Kind::Braces, "{", Vec::new()));
            } else {
                body.children.push(next);
            }
        }
    }
    if blocks.is_empty() {
        return Err(window
            .error(format!("no block of {} feeds this baseline", clauses.quote(window)))
            .with_help("add WINDOW … { … } for it, directly in the WHERE clause"));
    }
    Ok(vec![
        token(Kind::Word, "SELECT", vec![]),
        token(Kind::Symbol, "*", vec![]),
        token(Kind::Braces, "{", blocks),
    ])
}

/// The variable whose values are the subjects of a baseline's triples.
pub(crate) fn anchor(block: &mut GraphPattern, variables: &[Variable], window: &Token) -> Result<Variable> {
    let mut subjects = Vec::new();
    collect_subjects(block, &mut subjects);
    let customary =
        ANCHORS.iter().find_map(|name| variables.iter().find(|variable| variable.as_str() == *name));
    customary
        .or_else(|| variables.iter().filter(|variable| subjects.contains(variable)).min())
        .cloned()
        .ok_or_else(|| {
            window
                .error("the baseline's block has no variable to hang its values on")
                .with_help("give it a pattern with a variable subject, such as ?sensor ex:speed ?v")
        })
}

fn collect_subjects(pattern: &mut GraphPattern, subjects: &mut Vec<Variable>) {
    let terms = match &*pattern {
        GraphPattern::Bgp { patterns } => patterns.iter().map(|triple| &triple.subject).collect(),
        GraphPattern::Path { subject, .. } => vec![subject],
        _ => vec![],
    };
    for term in terms {
        if let TermPattern::Variable(variable) = term {
            subjects.push(variable.clone());
        }
    }
    children(pattern).0.into_iter().for_each(|child| collect_subjects(child, subjects));
}
