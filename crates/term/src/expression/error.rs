//! Why an expression cannot be compiled.

use bifrons_janusql::FUNCTION_NAMESPACE;
use oxrdf::NamedNode;

use super::{cast, janus};
use crate::datatype::XSD;

/// Janus-QL's functions that need a window, and so are no part of an expression here.
const WINDOW_FUNCTIONS: [&str; 5] = ["stddev", "variance", "quantile", "slope", "time"];

/// Below this Jaro-Winkler similarity, a suggestion would mislead.
const SIMILARITY_MIN: f64 = 0.7;

/// A call that matches no function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownFunction {
    /// The query names a function that does not exist.
    #[error("unknown function {iri}{}", nearest.as_ref().map(|it| format!("; did you mean {it}?")).unwrap_or_default())]
    Name {
        /// The name in the query.
        iri: NamedNode,
        /// The known name that is most like it, unless none is near.
        nearest: Option<NamedNode>,
    },
    /// The query gives a function too few or too many arguments.
    #[error(
        "{iri} takes {} argument{} ({}), not {given}",
        parameters.len(), if parameters.len() == 1 { "" } else { "s" }, parameters.join(", ")
    )]
    Arity {
        /// The function.
        iri: NamedNode,
        /// The names of its parameters.
        parameters: &'static [&'static str],
        /// The number of arguments in the query.
        given: usize,
    },
    /// The caller left in a form that it should have replaced by a variable.
    #[error("{name} cannot be evaluated apart from its query")]
    NeedsQuery {
        /// The form's keyword.
        name: &'static str,
    },
}

impl UnknownFunction {
    /// Compares local names only, so that a wrong namespace is put right too.
    pub(super) fn named(iri: &NamedNode) -> Self {
        let wanted = iri.as_str().rsplit(['#', '/', ':']).next().unwrap_or_default().to_lowercase();
        let functions = janus::FUNCTIONS.iter().map(|function| function.name).chain(WINDOW_FUNCTIONS);
        let nearest = (functions.map(|name| (FUNCTION_NAMESPACE, name)))
            .chain(cast::TARGETS.map(|name| (XSD, name)))
            .map(|(namespace, name)| {
                let similarity = strsim::jaro_winkler(&wanted, &name.to_lowercase());
                ((similarity, iri.as_str().starts_with(namespace)), format!("{namespace}{name}"))
            })
            .filter(|((similarity, _), known)| *similarity >= SIMILARITY_MIN && known != iri.as_str())
            .reduce(|best, other| if other.0 > best.0 { other } else { best });
        Self::Name { iri: iri.clone(), nearest: nearest.map(|(_, known)| NamedNode::new_unchecked(known)) }
    }

    /// The function's IRI, by which a caller finds the place in the query.
    pub fn iri(&self) -> Option<&NamedNode> {
        match self {
            Self::Name { iri, .. } | Self::Arity { iri, .. } => Some(iri),
            Self::NeedsQuery { .. } => None,
        }
    }
}
