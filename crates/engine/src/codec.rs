//! Plans as bytes, for another process to evaluate. This is a wire format within one version, and never stored.
//!
//! Protocol Buffers refuse to nest deeply. So a plan is a list of its nodes, each after its inputs, and so is an
//! expression. DataFusion encodes its own nodes one at a time, with stand-ins for what is below them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, TableReference, not_impl_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, Extension, Filter, HigherOrderUDF, LogicalPlan, Projection, ScalarUDF, Union,
};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::{LogicalExtensionCodec, from_proto, to_proto};
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::language::Language;
use crate::node::{Node, Step};
use crate::physical::SESSION;
use crate::plan::{Emission, Plan, Schedule};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Encoded {
    schedule: Schedule,
    sparse: Option<Emission>,
    /// The [given tables](Language::given), as Arrow IPC.
    given: Vec<Vec<u8>>,
    nodes: Listed<EncodedNode>,
}

/// The nodes of a tree, each after its children and with their number.
type Listed<T> = Vec<(T, usize)>;
type EncodedExpr = Listed<Vec<u8>>;

#[derive(Serialize, Deserialize)]
enum EncodedNode {
    Own {
        step: Step,
        schema: Vec<u8>,
        condition: Option<EncodedExpr>,
    },
    Filter(EncodedExpr),
    Projection(Vec<EncodedExpr>),
    /// DataFusion would read it back as unions of two.
    Union,
    Other(Vec<u8>),
}

impl Plan {
    /// The plan as bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let codec = Codec::new(&self.language, Vec::new());
        let table = |rows: &RecordBatch| {
            let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            writer.write(rows)?;
            Ok(writer.into_inner()?)
        };
        let encoded = Encoded {
            schedule: self.schedule().clone(),
            sparse: self.is_sparse().then(|| self.emission()),
            given: self.language.given().iter().map(table).collect::<Result<_>>()?,
            nodes: listed(&self.logical, &|plan| codec.encode_node(plan))?,
        };
        postcard::to_allocvec(&encoded).map_err(bad_plan)
    }

    /// The plan of [`to_bytes`](Self::to_bytes). `language` makes a new one that has these given tables.
    pub fn from_bytes(
        bytes: &[u8],
        language: impl FnOnce(Vec<RecordBatch>) -> Arc<dyn Language>,
    ) -> Result<Self> {
        let Encoded { schedule, sparse, given, nodes } = postcard::from_bytes(bytes).map_err(bad_plan)?;
        let table =
            |bytes: &Vec<u8>| Ok(StreamReader::try_new(&bytes[..], None)?.next().ok_or_else(cut_short)??);
        let language = language(given.iter().map(table).collect::<Result<_>>()?);
        let logical = built(nodes, |node, inputs| Codec::new(&language, inputs).decode_node(node))?;
        Ok(sparse.into_iter().fold(Self::new(logical, schedule, language)?, Self::sparse))
    }
}

fn listed<N: TreeNode, T>(root: &N, encode: &impl Fn(&N) -> Result<T>) -> Result<Listed<T>> {
    let (mut nodes, mut children) = (Vec::new(), 0);
    root.apply_children(|child| {
        children += 1;
        nodes.extend(listed(child, encode)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    nodes.push((encode(root)?, children));
    Ok(nodes)
}

fn built<N, T>(nodes: Listed<T>, decode: impl Fn(T, Vec<N>) -> Result<N>) -> Result<N> {
    let mut stack = Vec::new();
    for (node, children) in nodes {
        let children = stack.split_off(stack.len().checked_sub(children).ok_or_else(cut_short)?);
        stack.push(decode(node, children)?);
    }
    stack.pop().ok_or_else(cut_short)
}

#[derive(Debug)]
struct Codec {
    language: Arc<dyn Language>,
    /// The inputs of the node that is being decoded.
    inputs: Vec<LogicalPlan>,
}

impl Codec {
    fn new(language: &Arc<dyn Language>, inputs: Vec<LogicalPlan>) -> Self {
        Self { language: Arc::clone(language), inputs }
    }

    fn encode_node(&self, plan: &LogicalPlan) -> Result<EncodedNode> {
        let encode = |value| self.encode_expr(value);
        Ok(match (plan, Node::of(plan)) {
            (_, Some(node)) => EncodedNode::Own {
                step: node.step.clone(),
                schema: protobuf::Schema::try_from(node.schema.as_arrow())?.encode_to_vec(),
                condition: node.condition.as_ref().map(encode).transpose()?,
            },
            (LogicalPlan::Filter(filter), _) => EncodedNode::Filter(encode(&filter.predicate)?),
            (LogicalPlan::Projection(projection), _) => {
                EncodedNode::Projection(projection.expr.iter().map(encode).collect::<Result<_>>()?)
            }
            (LogicalPlan::Union(_), _) => EncodedNode::Union,
            _ => {
                let mut next = 0;
                let alone = plan.clone().map_children(|input| {
                    next += 1;
                    Ok(Transformed::yes(LogicalPlan::Extension(stand_in(next - 1, &input))))
                })?;
                EncodedNode::Other(logical_plan_to_bytes_with_extension_codec(&alone.data, self)?.into())
            }
        })
    }

    fn decode_node(mut self, node: EncodedNode) -> Result<LogicalPlan> {
        Ok(match node {
            EncodedNode::Own { step, schema, condition } => {
                let schema = Schema::try_from(&protobuf::Schema::decode(&schema[..]).map_err(bad_plan)?)?;
                let condition = condition.map(|condition| self.decode_expr(condition)).transpose()?;
                let node = Node {
                    step,
                    inputs: self.inputs,
                    condition,
                    schema: Arc::new(DFSchema::try_from(schema)?),
                };
                LogicalPlan::Extension(Extension { node: Arc::new(node) })
            }
            EncodedNode::Filter(predicate) => {
                LogicalPlan::Filter(Filter::try_new(self.decode_expr(predicate)?, self.only_input()?)?)
            }
            EncodedNode::Projection(values) => {
                let values =
                    values.into_iter().map(|value| self.decode_expr(value)).collect::<Result<_>>()?;
                LogicalPlan::Projection(Projection::try_new(values, self.only_input()?)?)
            }
            EncodedNode::Union => {
                LogicalPlan::Union(Union::try_new(self.inputs.into_iter().map(Arc::new).collect())?)
            }
            EncodedNode::Other(bytes) => {
                let alone = logical_plan_from_bytes_with_extension_codec(&bytes, &SESSION.task_ctx(), &self)?;
                let restore = |plan| match Node::of(&plan) {
                    Some(node) => Ok(Transformed::yes(self.input(stood_for(node)?)?.1.clone())),
                    None => Ok(Transformed::no(plan)),
                };
                alone.transform_up(restore)?.data
            }
        })
    }

    fn encode_expr(&self, value: &Expr) -> Result<EncodedExpr> {
        listed(value, &|value: &Expr| {
            let alone = value.clone().map_children(|_| Ok(Transformed::yes(Expr::default())))?;
            Ok(to_proto::serialize_expr(&alone.data, self)?.encode_to_vec())
        })
    }

    fn decode_expr(&self, value: EncodedExpr) -> Result<Expr> {
        let context = SESSION.task_ctx();
        built(value, |bytes, children| {
            let alone = protobuf::LogicalExprNode::decode(&bytes[..]).map_err(bad_plan)?;
            let mut children = children.into_iter();
            let restore = |_| children.next().map(Transformed::yes).ok_or_else(cut_short);
            Ok(from_proto::parse_expr(&alone, &context, self)?.map_children(restore)?.data)
        })
    }

    fn only_input(&mut self) -> Result<Arc<LogicalPlan>> {
        self.inputs.pop().map(Arc::new).ok_or_else(cut_short)
    }

    /// The input that a stand-in names, with its index.
    fn input(&self, name: &str) -> Result<(usize, &LogicalPlan)> {
        let index: usize = name.parse().map_err(bad_plan)?;
        Ok((index, self.inputs.get(index).ok_or_else(cut_short)?))
    }
}

/// A leaf with the columns of the input of this index.
fn stand_in(index: usize, input: &LogicalPlan) -> Extension {
    let (step, schema) = (Step::Table(index.to_string()), Arc::clone(input.schema()));
    Extension { node: Arc::new(Node { step, inputs: Vec::new(), condition: None, schema }) }
}

fn stood_for(node: &Node) -> Result<&str> {
    if let Step::Table(name) = &node.step {
        Ok(name)
    } else {
        Err(bad_plan("an expression has a plan in it"))
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_encode(&self, extension: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        let node = extension.node.as_any().downcast_ref().ok_or_else(|| bad_plan("a foreign node"))?;
        bytes.extend(stood_for(node)?.as_bytes());
        Ok(())
    }

    fn try_decode(&self, bytes: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        self.input(&String::from_utf8_lossy(bytes)).map(|(index, input)| stand_in(index, input))
    }

    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.language.scalar(name)
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.language.accumulator(name)
    }

    fn try_decode_higher_order_function(&self, name: &str, _: &[u8]) -> Result<Arc<HigherOrderUDF>> {
        self.language.higher_order(name)
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        not_impl_err!("plans read streams through scans, but this one names the table {name}")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        name: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("plans read streams through scans, but this one names the table {name}")
    }
}

fn cut_short() -> Error {
    bad_plan("it ends early")
}

fn bad_plan(cause: impl std::fmt::Display) -> Error {
    not_impl_datafusion_err!("the plan cannot be sent to another process: {cause}")
}
