//! What DataFusion's SQL planner is told: the functions, the tables, and our few differences from its defaults.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, TableReference, plan_datafusion_err};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use super::windows::WindowPlanner;

/// All functions, with the options under which queries are planned.
pub(crate) static LIBRARY: LazyLock<SessionState> = LazyLock::new(|| {
    let mut options = ConfigOptions::new();
    // Letter case is settled on the tokens.
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.default_null_ordering = "nulls_last".into();
    options.sql_parser.collect_spans = true;
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    options.execution.time_zone = Some("UTC".into());
    let scalars = SessionStateDefaults::default_scalar_functions()
        .into_iter()
        .map(super::sizes::limited)
        .chain(crate::functions::all().map(Arc::new));
    let fields = Arc::new(Dialect) as Arc<dyn ExprPlanner>;
    SessionStateBuilder::new()
        .with_config(SessionConfig::from(options))
        .with_scalar_functions(scalars.collect())
        .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
        .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_expr_planners(
            [fields].into_iter().chain(SessionStateDefaults::default_expr_planners()).collect(),
        )
        .with_relation_planners(vec![Arc::new(WindowPlanner)])
        .build()
});

#[derive(Debug)]
struct Dialect;

impl ExprPlanner for Dialect {
    /// Finds nested fields in any letter case.
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut value, mut data_type) = (Expr::Column(Column::from((qualifier, field))), field.data_type());
        for name in names {
            let DataType::Struct(fields) = data_type else {
                value = get_field(value, name.as_str());
                continue;
            };
            let alike = || {
                fields
                    .iter()
                    .filter(|field| field.name().to_lowercase() == name.to_lowercase())
                    .exactly_one()
                    .ok()
            };
            let field = fields.find(name).map(|(_, field)| field).or_else(alike).ok_or_else(|| {
                let known = fields.iter().map(|field| field.name()).join(", ");
                plan_datafusion_err!("there is no field {name} here; the fields are {known}")
            })?;
            (value, data_type) = (get_field(value, field.name().as_str()), field.data_type());
        }
        Ok(PlannerResult::Planned(value))
    }
}

impl TypePlanner for Dialect {
    /// There is one type of time, and `FLOAT` loses no digits.
    fn plan_type_field(&self, data_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let own = match data_type {
            ast::DataType::Timestamp(..) | ast::DataType::Datetime(_) => bifrons_formats::time::data_type(),
            ast::DataType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ltz") => {
                bifrons_formats::time::data_type()
            }
            ast::DataType::Float(_) => DataType::Float64,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", own, true))))
    }
}

/// The tables of one query.
pub(super) struct Context(HashMap<String, Arc<dyn TableSource>>);

impl Context {
    pub(super) fn new(tables: HashMap<String, Arc<dyn TableSource>>) -> Self {
        Self(tables)
    }

    pub(super) fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new(self)
    }
}

impl ContextProvider for Context {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.0.get(name.table()).filter(|_| name.schema().is_none()).cloned();
        table.ok_or_else(|| {
            plan_datafusion_err!("there is no table {name}; put a name with a dot in double quotes")
        })
    }

    fn get_table_function_source(&self, name: &str, _: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        Err(plan_datafusion_err!(
            "there is no table function {name}, only TUMBLE, HOP and SESSION; a file becomes a table with `--input NAME=PATH`"
        ))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        LIBRARY.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        LIBRARY.relation_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Dialect))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        LIBRARY.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        LIBRARY.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        LIBRARY.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        LIBRARY.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        LIBRARY.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        LIBRARY.scalar_functions().keys().filter(|name| !name.starts_with('$')).cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        LIBRARY.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        LIBRARY.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        LIBRARY.window_functions().keys().cloned().collect()
    }
}
