//! The parser of Janus-QL, RSP-QL and plain SPARQL 1.1.
//!
//! ```
//! use bifrons_janusql::{Extent, parse};
//!
//! let query = parse(
//!     "PREFIX ex: <https://example.org/>
//!      SELECT ?road (AVG(?v) AS ?mean)
//!      FROM NAMED WINDOW ex:live ON STREAM ex:traffic [RANGE PT30M STEP PT5M]
//!      WHERE { WINDOW ex:live { ?road ex:speed ?v } } GROUP BY ?road",
//!     None,
//! )?;
//! assert_eq!(query.windows[0].extent, Extent::Live { range_ms: 1_800_000, step_ms: 300_000, origin_ms: 0 });
//! # Ok::<_, bifrons_janusql::QueryError>(())
//! ```
//!
//! The text goes through six steps, and an error from any of them points into it:
//!
//! 1. `token` splits it into tokens, nested by brackets.
//! 2. `names` applies `PREFIX` and `BASE`.
//! 3. `clauses` lifts out the windows, `REGISTER` and the baselines.
//! 4. `rewrite` writes the rest as plain SPARQL.
//! 5. `grammar` hands that to [`spargebra`].
//! 6. `restore` puts the windows and baselines into the algebra.
//!
//! Whatever [`parse`] returns is within the [`limits`].

mod baseline;
mod clauses;
mod extent;
mod grammar;
pub mod limits;
mod names;
mod paths;
mod query;
mod restore;
mod rewrite;
mod token;
mod vocabulary;
pub mod walk;

use spargebra::algebra::GraphPattern;

use crate::clauses::Clauses;
use crate::limits::QUERY_BYTES_MAX;
use crate::names::Names;
pub use crate::query::{Baseline, Extent, Mode, Operator, Query, Window};
use crate::restore::Restorer;
use crate::rewrite::{Rewriter, Scope};
use crate::token::Token;
pub use crate::vocabulary::{BASELINE_NAMESPACE, FUNCTION_NAMESPACE, quantile_of};
pub use bifrons_diagnostic::QueryError;

/// Unoptimised, `spargebra` needs more stack for a query at the limits than a thread has by default.
/// Only the pages that it touches cost memory.
const STACK_BYTES: usize = 64 << 20;

/// Parses a query. Relative IRIs resolve against its `BASE`, else against `base_iri`.
pub fn parse(text: &str, base_iri: Option<&str>) -> Result<Query, QueryError> {
    if text.len() > QUERY_BYTES_MAX {
        let message = format!("the query is longer than {} MiB", QUERY_BYTES_MAX >> 20);
        return Err(
            QueryError::new(&(0..0), message).with_help("load long lists of values as a static graph")
        );
    }
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || read(text, base_iri))
        .map_err(|error| error.in_text(text))
}

fn read(text: &str, base_iri: Option<&str>) -> Result<Query, QueryError> {
    let mut names = Names::new(base_iri)?;
    let (clauses, mut main) = Clauses::lift(text, names.resolve(token::tokenise(text)?)?)?;
    if main.is_empty() {
        return Err(QueryError::new(&(text.len()..text.len()), "there is no query")
            .with_help("write one such as SELECT * WHERE { ?s ?p ?o }"));
    }
    let usage = baseline::window_usage(&clauses)?;
    let blocks = usage.map(|(window, _)| baseline::lift_blocks(&clauses, &mut main, window)).transpose()?;

    let mut compiler =
        Compiler { names: &names, clauses: &clauses, rewriter: Rewriter::new(&clauses), definitions: vec![] };
    let mut selected = Vec::new();
    for definition in &clauses.definitions {
        baseline::check_window(&clauses, &definition.window)?;
        let (mut query, scope) = compiler.compile(&definition.select, Some(&definition.window))?;
        compiler.definitions.push(std::mem::take(walk::root(&mut query)));
        selected.push(scope);
    }
    let (sparql, _) = compiler.compile(&main, None)?;
    let baseline =
        usage.zip(blocks.as_ref()).map(|((window, mode), blocks)| compiler.baseline(window, mode, blocks));
    let baseline = baseline.transpose()?;
    baseline::check_templates(&clauses, &compiler.rewriter.templates, &selected)?;

    let Clauses { name, operator, windows, .. } = clauses;
    Ok(Query {
        name,
        operator: operator.unwrap_or_default(),
        windows,
        sparql,
        baseline,
        mentions: names.mentions,
    })
}

/// Takes the main query, and each query that a baseline holds, from tokens to algebra.
struct Compiler<'a> {
    names: &'a Names,
    clauses: &'a Clauses<'a>,
    rewriter: Rewriter<'a>,
    definitions: Vec<GraphPattern>,
}

impl<'a> Compiler<'a> {
    fn compile(
        &mut self,
        tokens: &'a [Token],
        window: Option<&Token>,
    ) -> Result<(spargebra::Query, Scope<'a>), QueryError> {
        let selected = self.rewriter.query(tokens, window)?;
        let pieces = std::mem::take(&mut self.rewriter.pieces);
        let mut query = grammar::parse(self.clauses.text, &pieces, self.names.base.as_ref())?;
        let span = tokens.first().map_or(0..0, Token::start);
        Restorer::restore(walk::root(&mut query), &self.clauses.windows, &self.definitions, span)?;
        Ok((query, selected))
    }

    fn baseline(&mut self, window: &Token, mode: Mode, blocks: &'a [Token]) -> Result<Baseline, QueryError> {
        let (mut query, _) = self.compile(blocks, None)?;
        let (mut block, variables) = match std::mem::take(walk::root(&mut query)) {
            GraphPattern::Project { inner, variables } => (*inner, variables),
            other => (other, Vec::new()),
        };
        let anchor = baseline::anchor(&mut block, &variables, window)?;
        Ok(Baseline {
            window: self.clauses.windows[self.clauses.window(window)?].name.clone(),
            mode,
            block,
            anchor,
        })
    }
}
