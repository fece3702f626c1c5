//! Names match in any letter case. They are folded to lower case for planning, and get their spelling back in the
//! result. Names that a table has in several spellings are not folded, and so must be written exactly.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use bifrons_engine::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Query, SelectItem, SetExpr, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use super::table::Origin;
use crate::Select;

#[derive(Clone, Default)]
pub(super) struct Spellings {
    /// In lower case.
    ambiguous: HashSet<String>,
    /// By the folded name.
    shown: HashMap<String, String>,
}

impl Spellings {
    pub(super) fn new(select: &Select, tables: &[(&str, Origin)]) -> Self {
        let mut spellings = Self::default();
        let streams = tables.iter().filter_map(|(_, origin)| origin.stream_name()).unique();
        spellings.ambiguous.extend(streams.map(str::to_lowercase).duplicates());
        for (_, origin) in tables {
            spellings.note(&origin.fields());
        }
        let words = select.tokens.iter().filter_map(|token| match &token.token {
            Token::Word(word) => Some(word.value.clone()),
            _ => None,
        });
        let columns =
            tables.iter().flat_map(|(_, origin)| origin.fields().to_vec()).map(|field| field.name().clone());
        let ours = ["window_start", "window_end", "window_time"].map(str::to_owned);
        spellings.shown =
            words.chain(ours).chain(columns).map(|name| (spellings.fold(&name), name)).collect();
        spellings
    }

    fn note(&mut self, fields: &Fields) {
        self.ambiguous.extend(fields.iter().map(|field| field.name().to_lowercase()).duplicates());
        for field in fields {
            if let DataType::Struct(nested) = field.data_type() {
                self.note(nested);
            }
        }
    }

    pub(super) fn fold(&self, name: &str) -> String {
        Some(name.to_lowercase())
            .filter(|folded| !self.ambiguous.contains(folded))
            .unwrap_or_else(|| name.to_owned())
    }

    pub(super) fn fold_tokens(&self, tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
        let mut tokens = tokens.to_vec();
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token {
                word.value = self.fold(&word.value);
            }
        }
        tokens
    }

    /// Notes how the query spells its aliases, and names each computed column of its result by its text.
    pub(super) fn with_aliases(&self, query: &mut Query, select: &Select) -> Self {
        let mut aliases = Aliases { spellings: self.clone(), select };
        let _ = query.visit(&mut aliases);
        if let Some(first) = first_select(&mut query.body) {
            let mut taken = HashSet::new();
            for item in &mut first.projection {
                if let SelectItem::UnnamedExpr(value) = item
                    && !matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                    && !matches!(value, Expr::Function(call) if call.name.to_string() == "unnest")
                {
                    let alias = Ident::with_quote('"', unique(&value.to_string(), &mut taken));
                    aliases.spellings.shown.insert(alias.value.clone(), alias.value.clone());
                    *item = SelectItem::ExprWithAlias { expr: value.clone(), alias };
                }
            }
        }
        aliases.spellings
    }

    /// The plan with columns that are spelt as their user knows them, and differ from each other.
    pub(super) fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut taken = HashSet::new();
        let shown = |name: &str| {
            // DataFusion names a nested field `table.column[field]`.
            let nested =
                name.strip_suffix(']').filter(|_| !self.shown.contains_key(name) && !name.contains('('));
            let name = nested.and_then(|name| name.rsplit_once('[')).map_or(name, |(_, field)| field);
            self.shown.get(name).map_or(name, String::as_str).to_owned()
        };
        let names =
            plan.schema().fields().iter().map(|field| unique(&shown(field.name()), &mut taken)).collect_vec();
        super::renamed(plan, names)
    }
}

fn first_select(body: &mut SetExpr) -> Option<&mut ast::Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

/// `name`, or the first of `name_1`, `name_2` and so on that is not taken.
pub(crate) fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((1..).map(|number| format!("{name}_{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

struct Aliases<'a> {
    spellings: Spellings,
    select: &'a Select,
}

impl Aliases<'_> {
    fn written(&self, name: &Ident) -> String {
        let tokens = &self.select.tokens;
        let at = tokens.partition_point(|token| token.span.start < name.span.start);
        let mut words = tokens[at..].iter().take_while(|token| token.span == name.span);
        let word = words.find_map(|token| match &token.token {
            Token::Word(word) if word.value.to_lowercase() == name.value.to_lowercase() => Some(&word.value),
            _ => None,
        });
        word.unwrap_or(&name.value).clone()
    }
}

impl VisitorMut for Aliases<'_> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.spellings.shown.insert(alias.value.clone(), self.written(alias));
            }
        }
        ControlFlow::Continue(())
    }

    /// The fields of a struct that the query makes keep their spelling throughout.
    fn post_visit_expr(&mut self, value: &mut Expr) -> ControlFlow<()> {
        match value {
            Expr::Dictionary(fields) => {
                fields.iter_mut().for_each(|field| field.key.value = self.written(&field.key))
            }
            Expr::Named { name, .. } => name.value = self.written(name),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
